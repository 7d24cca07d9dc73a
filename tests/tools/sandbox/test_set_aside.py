"""What the guard takes out of a repository is never lost, and a configuration keeps all else."""

import stat
import sys
from datetime import timedelta

import pytest
from django.utils import timezone

from hermesbridge.errors import BridgeError
from tests.support.files import put
from tools.git.config import ControlKind
from tools.sandbox import git_controls, set_aside
from tools.sandbox.git_controls import SavedFile
from tools.sandbox.git_settings import Edit, without_planted
from tools.sandbox.set_aside import SetAside

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux.")


def saved(text):
    return SavedFile(stat.S_IFREG | 0o644, text.encode(), len(text))


def take(path, left=None):
    set_aside.replace(7, SetAside(str(path), ControlKind.OTHER, git_controls.read(str(path)), left))


@pytest.mark.parametrize(
    ("before", "after", "now", "left"),
    [
        ("[a]\nok = 1\n", "[a]\nok = 1\nbad = 1\n", None, "[a]\nok = 1\n"),
        ("[a]\nok = 1\n", "", None, "[a]\nok = 1\n"),
        ("", "# Mine\n[a] bad = 1\nok = 1 \n", None, "# Mine\n[a]\nok = 1 \n"),
        ("", "[a]\nbad = 1 \\\n  on\nok = 1\n", None, "[a]\nok = 1\n"),
        ("", "[a]\nbad = 1\n", "[a]\nbad = 1\nowners = 1\n", "[a]\nowners = 1\n"),
        ("[a]\nbad = old\n", "[a]\nbad = new\nok = 1\n", None, "[a]\nok = 1\n[a]\nbad = old\n"),
        ("[a]\nbad = old\n", "[a]\nbad = new\n", "[a]\nbad = owners\n", "[a]\nbad = owners\n"),
    ],
)
def test_only_the_settings_of_an_edit_are_taken_out(before, after, now, left):
    edits = [Edit(saved(before), saved(after))]
    assert without_planted(saved(now or after), edits, lambda setting: setting.name == "a.ok") == saved(left)


def test_a_hook_is_not_restored_over_a_newer_one(owner):
    hook = put(owner.folder / "hook", "first")
    take(hook)
    put(hook, "newer")
    with pytest.raises(BridgeError, match="has changed since"):
        set_aside.restore(7, str(hook))
    hook.unlink()
    set_aside.restore(7, str(hook))
    assert (hook.read_bytes(), set_aside.paths(7)) == (b"first", [])


def test_what_the_data_folder_cannot_take_is_moved_beside_its_place(owner, monkeypatch):
    monkeypatch.setattr(set_aside, "MAX_FILES", 1)
    hooks = [put(owner.folder / "hooks" / name, name) for name in ("one", "two")]
    for hook in hooks:
        take(hook, saved("earlier"))
    [moved] = owner.folder.glob("hooks/set-aside-*.git/*")
    assert (set_aside.paths(7), moved.read_bytes(), hooks[1].read_bytes()) == ([str(hooks[0])], b"two", b"earlier")


def test_it_is_kept_for_as_long_as_other_records(owner):
    take(hook := put(owner.folder / "hook", "text"))
    set_aside.forget(timezone.now() - timedelta(days=1))
    assert set_aside.paths(7) == [str(hook)]
    set_aside.forget(timezone.now() + timedelta(days=1))
    assert set_aside.paths(7) == []
