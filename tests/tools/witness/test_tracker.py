"""The tracker, with the test in the command's place, so that it decides the order of each call, write and look."""

import math
import os
import stat
from types import SimpleNamespace

import pytest

from tests.support.files import put
from tools.witness import testimony
from tools.witness.calls import Action
from tools.witness.coverage import Coverage
from tools.witness.tracker import SMALL_BYTES, NoRoom, Tracker

ROOM = 2 * SMALL_BYTES


def call(action=Action.OPEN, has_returned=lambda: True):
    return SimpleNamespace(thread=1, kind=SimpleNamespace(action=action), has_returned=has_returned)


@pytest.fixture
def witness(tmp_path):
    """`open_inodes` has what the command has open for writing. `touches` settles, and reads the testimony."""
    root, folder, open_inodes = tmp_path / "root", tmp_path / "testimony", set()
    for each in (root, folder):
        each.mkdir()
    view = SimpleNamespace(shows=lambda *_: True, open_for_writing=open_inodes.copy)
    writer = testimony.TestimonyWriter(str(folder), hides_secrets=True)
    tracker = Tracker(Coverage({str(root): str(root)}), view, writer, ROOM, pause=lambda: None)

    def touches():
        tracker.settle(until=math.inf)
        writer.flush()
        return {os.path.basename(each.path): each for each in testimony.Testimony(folder).catch_up().touches.values()}

    def touch(path, by=None, **terms):
        tracker.touch(str(path), by or call(), **terms)

    return SimpleNamespace(
        root=root, folder=folder, open_inodes=open_inodes, tracker=tracker, touch=touch, touches=touches
    )


def test_a_call_that_waits_for_the_owner_keeps_no_path_open(witness):
    waiting = call(Action.RENAME, has_returned=lambda: False)
    witness.touch(put(witness.root / "notes"), waiting)
    with pytest.raises(NoRoom):
        witness.touch(put(witness.root / "film", bytes(ROOM)), waiting)
    assert not witness.touches()["notes"].may_be_a_change


def test_a_program_that_opens_a_file_between_two_touches_is_not_taken_for_the_command(witness):
    witness.touch(path := witness.root / "app.db")
    put(path, "made")
    witness.touches()
    with path.open("ab"):
        witness.touch(path)
        assert not witness.touches()["app.db"].is_open


def test_a_file_is_not_settled_by_a_look_that_came_before_the_command_opened_it(witness):
    main, log = put(witness.root / "app.db"), put(witness.root / "app.db-wal")

    def returns_just_now():
        witness.open_inodes.add(log.stat().st_ino)
        return True

    with main.open("ab"), log.open("ab"):
        witness.touch(main)
        witness.touch(log, call(has_returned=returns_just_now))
        assert witness.touches()["app.db-wal"].is_open


def test_setting_the_times_of_what_the_owner_put_in_an_open_files_place_needs_no_room(witness):
    witness.touch(path := witness.root / "log")
    with path.open("ab"):
        witness.touches()
        put(witness.root / "film", bytes(ROOM)).rename(path)
        witness.tracker.touch_again(str(path), call(Action.SET_TIMES))
        assert witness.touches()["log"].after.size == 0


def test_what_is_saved_of_a_large_file_that_nobody_may_read_can_be_read(witness):
    put(path := witness.root / "film", bytes(SMALL_BYTES + 1)).chmod(0)
    witness.touch(path, call(Action.REMOVE), removes=True)
    path.unlink()
    saved = testimony.Testimony(witness.folder).file_of(witness.touches()["film"].before.digest)
    assert saved.stat().st_mode & stat.S_IRUSR
