"""Before a command, the scanner may look only where the system says that something was written."""

import os
import sys
import time

import pytest

from tests.support.files import put
from tests.tools.changes.trees import exactly
from tools.scanner import watcher

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has inotify.")


@pytest.fixture
def settled(root, command):
    """A tree whose files are all old enough for their times to be trusted, and are watched."""
    for name in ("src/a/one", "src/b/one", "src/.venv/lib"):
        put(root / name, name)
    put(root / ".gitignore", ".venv\n")
    time.sleep(0.06)
    with command():
        pass
    return root / "src"


def swap(src):
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        (src / old).rename(src / new)


@pytest.mark.parametrize(
    "edit",
    [
        lambda src: put(src / "a/one", "saved in place"),
        lambda src: put(src / "a/new").replace(src / "a/one"),
        lambda src: put(src / "a/new"),
        lambda src: (src / "b/one").chmod(0o700),
        lambda src: (src / "b/one").unlink(),
        lambda src: put(src / "new/deep/file"),
        lambda src: put(src / ".venv/more"),
        swap,
    ],
)
def test_the_owners_edit_just_before_a_command_is_what_its_undo_gives_back(root, settled, client, command, edit):
    edit(settled)
    before = exactly(root)
    with command() as ran:
        put(settled / "a/one", "by the command")
    assert ran.files == [{"path": f"{settled}/a/one", "action": "update"}]
    client("undo_patch", change_id=ran.change_id)
    assert exactly(root) == before


def test_a_command_cannot_hide_a_write_behind_a_hard_link(settled, command):
    with command() as ran:
        os.link(settled / "a/one", settled / ".venv/link")
        put(settled / ".venv/link", "hidden")
    assert ran.files == [{"path": f"{settled}/a/one", "action": "update"}]


@pytest.mark.parametrize("trouble", [None, "another machine", "no watches"])
def test_a_watch_is_sure_only_where_it_hears_everything(tmp_path, monkeypatch, trouble):
    if trouble == "another machine":
        monkeypatch.setattr(watcher, "_mounts_of", lambda top: [("/", "ext4"), (f"{top}/share", "nfs4")])
    elif trouble:
        monkeypatch.setattr(watcher, "_SHARE_OF_WATCHES", 0)
    watch = watcher.Watch(str(tmp_path))
    watch.add(str(tmp_path))
    watch.written()
    put(tmp_path / "a")
    assert watch.written() == (None if trouble else {str(tmp_path), f"{tmp_path}/a"})
    watch.close()
