"""A survey that rests on inotify finds just what a fresh walk does, and looks only at what changed."""

import json
import os
import random
import shutil
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support.files import put
from tests.support.processes import CHECKOUT, PATIENCE
from tools.scanner import scanner, surveyor
from tools.scanner.surveyor import ContentSearch, Surveyor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux.")

LOCAL, REMOTE = b"disk / ext4 rw 0 0\n", b"host:/ / nfs4 rw 0 0\n"


def walk(walker, top):
    return sorted(walker.walk(str(top), frozenset()))


def change_something(top, chance):
    one, other = (top.joinpath(*chance.choices("abc", k=chance.randint(0, 3))) for _ in range(2))
    changes = [
        lambda: put(one / chance.choice([".env", ".git", ".envrc", "plain"])),
        lambda: put(one / ".env"),
        lambda: (one / ".env").unlink(),
        lambda: one.rename(other),
        lambda: (one.rename(top.with_name("away")), other.rename(one), top.with_name("away").rename(other)),
        lambda: (shutil.rmtree(one), put(one / "b" / ".env")),
        lambda: shutil.rmtree(top.with_name("away")),
    ]
    with suppress(OSError):
        chance.choice(changes)()
    top.mkdir(exist_ok=True)


@pytest.mark.parametrize(("mounts", "room"), [(LOCAL, 1000), (LOCAL, 3), (REMOTE, 1000)])
def test_it_agrees_with_a_fresh_walk_after_any_change(tmp_path, mounts, room):
    chance, top, most = random.Random(1), put(tmp_path / "top" / "file").parent, 0
    with closing(Surveyor([".env"], mounts, ContentSearch())) as lasting:
        lasting._room = room
        for _ in range(150):
            for _ in range(chance.randint(1, 4)):
                change_something(top, chance)
            expected = sorted(str(path) for path in top.rglob(".env"))
            assert [path for kind, path in walk(lasting, top) if kind == "suspects"] == expected
            most = max(most, len(expected))
    assert most > 3


def test_only_a_changed_folder_is_looked_at_and_lost_events_are_made_up_for(tmp_path, monkeypatch):
    for name in ("a/b/file", "c/file"):
        put(tmp_path / name)
    looked, look = [], Surveyor._list
    monkeypatch.setattr(Surveyor, "_list", lambda *given: looked.append(given[1]) or look(*given))
    with closing(Surveyor([".env"], LOCAL, ContentSearch())) as lasting:
        assert walk(lasting, tmp_path) == walk(lasting, tmp_path) == []
        first = str(put(tmp_path / "a/b/.env"))
        assert walk(lasting, tmp_path) == [("suspects", first)]
        assert looked[4:] == [str(tmp_path / "a/b")]
        for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_bytes()) // 4 + 1):
            os.rename(tmp_path / "c/file", tmp_path / "c/other")
            os.rename(tmp_path / "c/other", tmp_path / "c/file")
        second = str(put(tmp_path / "a/.env"))
        assert walk(lasting, tmp_path) == [("suspects", second), ("suspects", first)]


def test_a_walk_says_when_it_is_cut_short(tmp_path, monkeypatch):
    put(tmp_path / "a/b/file")
    monkeypatch.setattr(surveyor, "MAX_FOLDERS", 2)
    with closing(Surveyor([], LOCAL, ContentSearch())) as lasting:
        assert walk(lasting, tmp_path) == [("too_large", str(tmp_path))]


def test_a_surveyor_that_has_ended_is_started_again(db, tmp_path):
    secret = str(put(tmp_path / os.fsdecode(b"caf\xe9\n") / ".env"))
    assert scanner.survey([str(tmp_path)], []).suspects == [secret]
    scanner._surveyor.kill()
    assert scanner.survey([str(tmp_path)], []).suspects == [secret]
    scanner._stop()


def test_a_surveyor_whose_server_was_killed_ends_in_silence(capfd):
    process = scanner.start(surveyor.__name__, CHECKOUT)
    process.stdout.close()
    with process.stdin:
        process.stdin.write(json.dumps([[], [], [], 0]) + "\n")
    assert (process.wait(PATIENCE), capfd.readouterr().err) == (0, "")
