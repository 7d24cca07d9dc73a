"""Undo keeps the edits that came later, where they lie elsewhere in a file."""

import hashlib
import io
import random

import pytest

from hermesbridge.errors import BridgeError
from hermesbridge.storage import data_folder
from tests.support.files import put, tree
from tools.changes import store
from tools.changes.states import PathState, Step
from tools.models import Change
from tools.undo import merging, undo
from tools.undo.reversal import Reversal
from tools.undo.undo_plan import UndoRequest

LINES = "".join(f"line {number}\n" for number in range(40))
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_scattered_edits_merge_to_the_byte(ending):
    chance = random.Random(1)
    for _ in range(200):
        base = [b"caf\xe9 %d" % number + ending for number in range(60)]
        one, other, both = list(base), list(base), list(base)
        for number in chance.sample(range(0, 60, 2), 8):
            side = chance.choice([one, other])
            side[number] = both[number] = chance.choice([b"", b"new %d" % number + ending, base[number] * 2])
        assert merging.merge(*map(b"".join, (base, one, other))) == b"".join(both)


@pytest.mark.parametrize(
    ("base", "one", "other"),
    [
        (b"a\nb\n", b"A\nb\n", b"a\nB\n"),
        (b"a\n", b"a\nb\n", b"a\nc\n"),
        (b"a\nb\nc\n", b"a\r\nb\r\nc\r\n", b"a\nb\nC\n"),
        (b"a\n\0\nc\n", b"A\n\0\nc\n", b"a\n\0\nC\n"),
        (b"a\nx\nx\nx\nb\n", b"a\nx\nx\nb\n", b"A\nx\nx\nb\n"),
    ],
)
def test_edits_that_may_touch_are_not_merged(base, one, other):
    assert merging.merge(base, one, other) is None


def test_an_undo_merges_says_so_and_is_redone_around_further_edits(root, client, patch):
    file = put(root / "a.txt", LINES)
    first = patch("a.txt", "line 2", "two")
    patch("a.txt", "line 35", "thirty-five")
    undone = client("undo_patch", change_id=first)
    assert undone["files"] == [{"path": "a.txt", "action": "merge"}]
    assert "Merged around later edits" in undone["note"]
    assert file.read_text(encoding="utf-8") == LINES.replace("line 35", "thirty-five")
    edit(file, "line 20\n", "the owner's\n")
    client("undo_patch", change_id=undone["undo_id"])
    assert all(words in file.read_text(encoding="utf-8") for words in ("two\n", "thirty-five", "the owner's"))
    client("undo_patch", change_id=first, since=True)
    assert file.read_text(encoding="utf-8") == LINES.replace("line 20\n", "the owner's\n")


def test_nobody_merges_a_file_that_now_holds_a_secret(root, client, command):
    file = put(root / "a.txt", LINES)
    with command() as ran:
        edit(file, "line 2\n", "two\n")
    edit(file, "line 35", TOKEN)
    before = tree(root)
    assert client.refusal("undo_patch").code == "file_changed"
    with pytest.raises(BridgeError, match="holds a secret"):
        undo.undo(UndoRequest())
    assert (tree(root), Change.objects.count()) == (before, 1)
    with store.opened(data_folder.folder()) as opened:
        for data in (file.read_bytes(), LINES.replace("line 35", TOKEN).encode()):
            assert not opened.has(hashlib.sha256(data).hexdigest())
    assert TOKEN not in str(client("changes", change_id=ran.change_id, since=True))


def test_an_edit_that_a_later_change_wiped_comes_back_though_the_file_looks_as_at_first(root, client, patch, command):
    file = put(root / "a.txt", LINES)
    first = patch("a.txt", "line 2", "two")
    edit(file, "line 35", "the owner's")
    with command():
        put(file, LINES)
    client("undo_patch", change_id=first, since=True)
    assert file.read_text(encoding="utf-8") == LINES.replace("line 35", "the owner's")


@pytest.mark.parametrize(("found", "is_undone"), [(b"a\n", True), (b"a\nthe owner's\n", False)])
def test_two_commands_that_appended_to_one_log_at_once_go_back_together(root, found, is_undone):
    log = put(root / "log", b"a\nb\nc\n")
    with store.opened(data_folder.folder()) as opened:

        def state(data):
            return PathState(opened.put(io.BytesIO(data))[0], 0o644, len(data))

        first = Step((0, 1), str(log), None, state(b"a\nb\n"))
        second = Step((0, 2), str(log), state(found), state(log.read_bytes()))
        reversal = Reversal(opened)
        reversal.take_back([first, second])
    assert [step.after for step in reversal.steps.values()] == ([None] if is_undone else [])
    assert bool(reversal.conflicts) != is_undone


@pytest.mark.parametrize(
    "spans", [[(None, 6), (6, 8), (7, 11), (9, 10), (11, 12)], [(None, 2), (3, 4), (2, 12)], [(None, 12), (None, 1)]]
)
def test_appends_that_overlap_in_any_way_go_back_together(root, spans):
    log = put(root / "log", b"more\n" * 12)
    with store.opened(data_folder.folder()) as opened:

        def state(lines):
            return lines and PathState(opened.put(io.BytesIO(b"more\n" * lines))[0], 0o644, 5 * lines)

        reversal = Reversal(opened)
        reversal.take_back([Step((0, 1 + n), str(log), *map(state, span)) for n, span in enumerate(spans)])
    assert ([step.after for step in reversal.steps.values()], reversal.conflicts) == ([None], {})
