"""A survey that rests on inotify finds just what a fresh walk does, and looks only at what changed."""

import os
import random
import shutil
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support.files import put
from tests.support.processes import PATIENCE
from tools.scanner import scanner, surveyor, watcher
from tools.scanner.protocol import SurveyRequest
from tools.scanner.surveyor import ContentSearch, Surveyor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux.")

LOCAL, REMOTE = b"disk / ext4 rw 0 0\n", b"host:/ / nfs4 rw 0 0\n"


@pytest.fixture
def watching(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(watcher, "MOUNTS", put(tmp_path_factory.mktemp("proc") / "mounts", LOCAL))
    with closing(watcher.Watcher()) as shared:
        yield shared


def walk(walker, top):
    found = vars(walker.survey(SurveyRequest("", walker.patterns, [str(top)], stops=[], read_seconds=0)))
    return sorted((kind, path) for kind in found.keys() - {"seconds", "holders"} for path in found[kind])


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
def test_it_agrees_with_a_fresh_walk_after_any_change(tmp_path, watching, mounts, room):
    chance, top, most = random.Random(1), put(tmp_path / "top" / "file").parent, 0
    put(watcher.MOUNTS, mounts)
    watching.room = room
    with closing(Surveyor([".env"], watching, ContentSearch())) as lasting:
        for _ in range(150):
            for _ in range(chance.randint(1, 4)):
                change_something(top, chance)
            expected = sorted(str(path) for path in top.rglob(".env"))
            assert [path for kind, path in walk(lasting, top) if kind == "suspects"] == expected
            most = max(most, len(expected))
    assert most > 3


def test_only_a_changed_folder_is_looked_at_and_lost_events_are_made_up_for(tmp_path, watching, monkeypatch):
    for name in ("a/b/file", "c/file"):
        put(tmp_path / name)
    looked, look = [], Surveyor._list
    monkeypatch.setattr(Surveyor, "_list", lambda *given: looked.append(given[1]) or look(*given))
    with closing(Surveyor([".env"], watching, ContentSearch())) as lasting:
        assert walk(lasting, tmp_path) == walk(lasting, tmp_path) == []
        first = str(put(tmp_path / "a/b/.env"))
        assert walk(lasting, tmp_path) == [("suspects", first)]
        assert looked[4:] == [str(tmp_path / "a/b")]
        for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_bytes()) // 4 + 1):
            os.rename(tmp_path / "c/file", tmp_path / "c/other")
            os.rename(tmp_path / "c/other", tmp_path / "c/file")
        second = str(put(tmp_path / "a/.env"))
        assert walk(lasting, tmp_path) == [("suspects", second), ("suspects", first)]


def test_a_walk_says_when_it_is_cut_short(tmp_path, watching, monkeypatch):
    put(tmp_path / "a/b/file")
    monkeypatch.setattr(surveyor, "MAX_SURVEYED_FOLDERS", 2)
    with closing(Surveyor([], watching, ContentSearch())) as lasting:
        assert walk(lasting, tmp_path) == [("too_large", str(tmp_path))]


def test_a_scanner_that_has_ended_is_started_again(db, tmp_path):
    secret = str(put(tmp_path / os.fsdecode(b"caf\xe9\n") / ".env"))
    assert scanner.survey([str(tmp_path)], []).suspects == [secret]
    scanner._process.popen.kill()
    assert scanner.survey([str(tmp_path)], []).suspects == [secret]
    scanner.stop()


def test_an_idle_scanner_ends_and_the_next_request_starts_another(db, tmp_path, monkeypatch):
    secret = str(put(tmp_path / ".env"))
    scanner.stop()
    assert scanner.survey([str(tmp_path)], []).suspects == [secret]
    first = scanner._process
    with monkeypatch.context() as hurry:
        hurry.setattr(scanner, "IDLE_SECONDS", 0)
        first._woken.set()
        assert first.popen.wait(PATIENCE) < 0
    assert scanner.survey([str(tmp_path)], []).suspects == [secret]
    scanner.stop()


def test_a_survey_that_is_stuck_fails_and_is_not_tried_again(db, tmp_path, monkeypatch):
    tries = []
    monkeypatch.setattr(scanner, "STUCK_SECONDS", 0)
    monkeypatch.setattr(scanner, "_see_survey_through", lambda request, channel: (tries.append(1), channel.receive()))
    with pytest.raises(OSError, match="too much time"):
        scanner.survey([str(tmp_path)], [])
    assert tries == [1]


def test_a_scanner_whose_server_was_killed_ends_in_silence(tmp_path, capfd):
    process = scanner.ScannerProcess()
    surveys = process.channels["surveys"]
    surveys.send(SurveyRequest(str(tmp_path), [], [], [], 0))
    surveys.incoming.close()
    surveys.outgoing.close()
    assert (process.popen.wait(PATIENCE), capfd.readouterr().err) == (0, "")
    process.end()
