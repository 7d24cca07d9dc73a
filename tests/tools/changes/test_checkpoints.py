"""What changes while a command runs becomes a change, and can be taken back."""

import shutil

from tests.support.files import put, tree


def test_a_deleted_folder_comes_back(root, client, command):
    put(root / "src" / "a.py", "a")
    before = tree(root)
    with command() as ran:
        shutil.rmtree(root / "src")
    assert ran.files == [{"path": f"{root}/src/a.py", "action": "delete"}]
    client("undo_patch", change_id=ran.change_id)
    assert tree(root) == before
