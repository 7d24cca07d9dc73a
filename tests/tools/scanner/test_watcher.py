"""Before a command, the scanner may look only where the system says that something was written."""

import errno
import os
import sys
import time
from contextlib import closing

import pytest

from tests.support.files import put
from tests.support.processes import eventually
from tests.tools.changes.trees import exactly
from tools.scanner import scanner, watcher
from tools.scanner.index import TreeWatch, stamp_of
from tools.scanner.watcher import MountTable, Subscription

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has inotify.")


@pytest.fixture
def settled(root, command):
    """A tree whose files are all old enough for their times to be trusted, and are watched."""
    for name in ("src/a/one", "src/b/one", "src/.venv/lib"):
        put(root / name, name)
    put(root / ".gitignore", ".venv\n")
    eventually(lambda: all(stamp_of(path.lstat(), time.time_ns()) for path in (root, *root.rglob("*"))))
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


def test_a_survey_is_answered_in_the_middle_of_a_scan(root, command, monkeypatch):
    secret, found, decide = str(put(root / ".env")), [], scanner._not_to_copy

    def survey_first(*question):
        found.append(scanner.survey([str(root)], []).suspects)
        return decide(*question)

    monkeypatch.setattr(scanner, "_not_to_copy", survey_first)
    with command() as ran:
        put(root / "made")
    assert ran.files == [{"path": f"{root}/made", "action": "add"}]
    assert found and all(suspects == [secret] for suspects in found)


def test_a_witnessed_command_does_not_wait_out_the_scan_of_another_root(begin, finish, root):
    with scanner._turns["scans"]:
        assert finish(begin(project=str(root), witnessed=True)).note == ""


def test_a_scan_is_done_again_when_the_scanner_ends_in_the_middle_of_it(root, command, monkeypatch):
    decide = scanner._not_to_copy

    def end_once(*question):
        monkeypatch.setattr(scanner, "_not_to_copy", decide)
        scanner.stop()
        return decide(*question)

    with command() as ran:
        put(root / "made")
        monkeypatch.setattr(scanner, "_not_to_copy", end_once)
    assert (ran.files, scanner._not_to_copy) == ([{"path": f"{root}/made", "action": "add"}], decide)


@pytest.fixture
def shared(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(watcher, "MOUNTS", put(tmp_path_factory.mktemp("proc") / "mounts", "disk / ext4 rw 0 0\n"))
    with closing(watcher.Watcher()) as made:
        yield made


@pytest.mark.parametrize("trouble", [None, "another machine", "no watches", "too many events"])
def test_a_watch_is_sure_only_where_it_hears_everything(tmp_path, shared, monkeypatch, trouble):
    if trouble == "another machine":
        put(watcher.MOUNTS, f"disk / ext4 rw 0 0\nhost:/ {tmp_path}/share nfs4 rw 0 0\n")
    elif trouble == "no watches":
        shared.room = 1
    elif trouble:
        monkeypatch.setattr(watcher, "MAX_WAITING_EVENTS", 0)
    (tmp_path / "below").mkdir()
    watch = TreeWatch(shared, str(tmp_path))
    watch.add(str(tmp_path))
    watch.add(str(tmp_path / "below"))
    assert watch.written() is None
    put(tmp_path / "a")
    assert watch.written() == (None if trouble else {str(tmp_path), f"{tmp_path}/a"})


def test_watches_that_are_used_up_are_not_logged_as_a_full_disk(tmp_path, shared, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(watcher.INotify, "add_watch", refuse)
    TreeWatch(shared, str(tmp_path)).add(str(tmp_path))
    assert "fs.inotify.max_user_watches" in caplog.text
    assert os.strerror(errno.ENOSPC) not in caplog.text


def test_two_readers_of_one_folder_each_hear_everything_until_they_let_go(tmp_path, shared):
    scans, surveys = Subscription(shared, "scans"), Subscription(shared, "surveys")
    file = put(tmp_path / "old")
    scans.add(str(tmp_path), with_writes=True)
    surveys.add(str(tmp_path), with_writes=False)
    assert (scans.take(), surveys.take()) == (None, None)
    put(tmp_path / "new")
    assert [{event.name for event in reader.take()} for reader in (scans, surveys)] == [{"new"}, {"new"}]
    surveys.remove(str(tmp_path))
    file.write_bytes(b"in place")
    assert [{event.name for event in reader.take()} for reader in (surveys, scans)] == [set(), {"old"}]


def test_the_mount_that_holds_a_folder_decides_whether_it_is_local():
    rows = ["/ ext4", "/home autofs", "/home xfs", r"/mnt/my\040share cifs", "/srv/a ext4", "/srv fuse"]
    table = MountTable("".join(f"device {row} rw 0 0\n" for row in rows).encode())
    folders = ["/tmp", "/home/me", "/mnt/my share/a", "/mnt/my shares", "/srv/a/b"]
    assert [table.is_local(folder) for folder in folders] == [True, True, False, True, False]
