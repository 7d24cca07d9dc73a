"""A new folder with dependencies in it: undo frees its name, and deletes nothing that it has no copy of."""

import os
import time

import pytest

from tests.support.files import put, tree
from tools.access import roots


@pytest.fixture
def made(root, command):
    with command() as made:
        for name in ("package.json", "node_modules/a/index.js", "packages/b/b.js", "packages/b/.venv/bin/tool"):
            put(root / "web" / name)
    return made.change_id


def put_later(path):
    os.utime(put(path), (time.time() + 60,) * 2)


def test_the_folder_is_moved_out_of_the_way_with_all_that_it_holds(root, client, made):
    put_later(root / "web/node_modules/a/__pycache__/x")
    preview = client("undo_patch", dry_run=True)
    assert os.listdir(root) == ["web"]
    undone = client("undo_patch")
    assert os.listdir(root) == ["web.undone"]
    files = {str(path.relative_to(root / "web.undone")) for path in root.rglob("*") if path.is_file()}
    assert files == {"node_modules/a/index.js", "node_modules/a/__pycache__/x", "packages/b/.venv/bin/tool"}
    assert (preview["note"], "stay" in undone["note"]) == (undone["note"], False)
    assert f"{root}/web.undone." in undone["note"]


def test_a_redo_brings_the_project_back_and_the_next_undo_takes_another_name(root, client, made):
    client("undo_patch", change_id=client("undo_patch")["undo_id"])
    assert set(tree(root / "web")) == {"package.json", "packages", "packages/b", "packages/b/b.js"}
    os.utime(put(root / "web/node_modules/c/index.js"), (0, 0))
    client("undo_patch", change_id=made)
    assert sorted(os.listdir(root)) == ["web.undone", "web.undone-2"]


@pytest.mark.parametrize("name", ["notes.md", "packages/b/notes.md", "node_modules/a/mine.js"])
def test_nothing_moves_where_the_folder_holds_other_work(root, client, made, name):
    put_later(root / "web" / name)
    client("undo_patch")
    assert [path for path in tree(root) if "undone" in path] == []
    assert (root / "web" / name).exists()


def test_output_that_the_change_holds_in_part_does_not_keep_the_folder(root, client, command):
    with command():
        put(root / "crate/Cargo.toml")
        put(root / "crate/target/debug/first")
    os.utime(put(root / "crate/target/debug/second"), (0, 0))
    put(root / ".gitignore", "target\n")
    client("undo_patch")
    assert sorted(os.listdir(root)) == [".gitignore", "crate.undone"]
    assert os.listdir(root / "crate.undone/target/debug") == ["second"]


def test_a_folder_that_has_become_a_root_is_not_moved(root, owner, made):
    roots.approve(str(root / "web/packages"), read_only=False)
    owner.run("undo")
    assert os.listdir(root) == ["web"]


def test_a_folder_that_cannot_be_renamed_is_said_to_stay(root, client, command):
    name = "n" * 255
    with command():
        put(root / name / "package.json")
        put(root / name / "node_modules/a/index.js")
    assert client("undo_patch")["note"].startswith("These stay")
    assert os.listdir(root / name) == ["node_modules"]
