"""After any mix of patches and commands on a random tree, one undo gives the same bytes, modes and links."""

import os
import random
import shutil
from contextlib import suppress
from itertools import count

import pytest

from tests.tools.changes.trees import dying_at, exactly
from tools.changes import journal
from tools.fs import disk
from tools.models import Change
from tools.scanner import scanner
from tools.undo import undo
from tools.undo.undo_plan import UndoRequest

pytestmark = pytest.mark.slow

NAMES = ["a", "b", "c.txt", "a b", "é", "a.b", os.fsdecode(b"\xff")]
SEEDS = range(int(os.environ.get("UNDO_SEEDS", "12")))


def entries(root):
    return [root / name for name in sorted(exactly(root))]


def is_folder(path):
    return path.is_dir() and not path.is_symlink()


def remove(path):
    if is_folder(path):
        for inner in [path, *entries(path)]:
            if is_folder(inner):
                inner.chmod(0o755)
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def meddle(root, chance):
    """Do one thing that a command might, at a place that may hold anything or nothing."""
    present = entries(root)
    place = chance.choice([root, *filter(is_folder, present)]) / chance.choice(NAMES)
    one = chance.choice(present) if present else place
    action = chance.choice(["text", "text", "bytes", "folder", "folder", "link", "mode", "move", "remove", "edit"])
    with suppress(PermissionError):
        if action in ("text", "bytes", "folder", "link"):
            remove(place)
        if action == "text":
            place.write_text(f"line {chance.randrange(4)}\n", encoding="utf-8")
        elif action == "bytes":
            place.write_bytes(chance.randbytes(chance.choice([0, 1, 300])))
        elif action == "folder":
            place.mkdir()
        elif action == "link":
            place.symlink_to(chance.choice([".", "..", "nowhere", one.name, str(one)]))
        elif action == "mode" and one.exists() and not one.is_symlink():
            one.chmod(chance.choice([0o755, 0o700, 0o555] if one.is_dir() else [0o644, 0o600, 0o755, 0o444]))
        elif action == "move" and present and not place.is_relative_to(one) and not one.is_relative_to(place):
            remove(place)
            one.rename(place)
        elif action == "remove":
            remove(one)
        elif action == "edit" and one.is_file() and not one.is_symlink():
            times = one.stat()
            one.write_bytes(one.read_bytes()[::-1])  # The same size and, below, the same time.
            os.utime(one, ns=(times.st_atime_ns, times.st_mtime_ns))


def send_a_patch(root, client, chance):
    texts = [
        path
        for path in entries(root)
        if str(path).isascii() and path.is_file() and not path.is_symlink() and os.access(path.parent, os.W_OK)
        if path.read_bytes().startswith(b"line") and path.stat().st_mode & 0o200
    ]
    new = f"{root}/made{chance.randrange(10**6)}/deep/file"
    bodies = [f"*** Add File: {new}\n+line 0"]
    if texts:
        edit = f"@@\n-{(path := chance.choice(texts)).read_text(encoding='utf-8')}+line {chance.randrange(9, 10**6)}"
        bodies += [f"*** Update File: {path}\n{edit}", f"*** Delete File: {path}"]
        bodies += [f"*** Update File: {path}\n*** Move to: {new}\n{edit}"]
    client("apply_patch", patch=f"*** Begin Patch\n{chance.choice(bodies)}\n*** End Patch", create_dirs=True)


@pytest.fixture
def story(root, client, begin, finish):
    """Grows a tree and changes it, with commands that may overlap. Gives the tree as it was, and the first change."""

    def story(seed, size):
        chance, running = random.Random(seed), []
        for _ in range(2 * size):
            meddle(root, chance)
        before = exactly(root)
        for _ in range(size):
            event = chance.choice(["patch", "command", "command", "start", "end", "restart"])
            if event == "patch":
                send_a_patch(root, client, chance)
            elif event == "restart" and seed % 4 == 0:
                scanner.stop()
            elif event != "end" or not running:
                running.append(begin())
            for _ in range(chance.randrange(4) if running else 0):
                meddle(root, chance)
            if running and event in ("command", "end"):
                finish(running.pop(chance.randrange(len(running))))
        for begun in running:
            finish(begun)
        send_a_patch(root, client, chance)
        Change.objects.update(witnessed=True)  # Nobody else has written here.
        return before, Change.objects.last().pk

    return story


@pytest.mark.parametrize("seed", SEEDS)
def test_undoing_since_the_first_gives_the_tree_back_and_undoing_that_gives_the_work_back(root, client, story, seed):
    before, first = story(seed, 14)
    after = exactly(root)
    undone = client("undo_patch", change_id=first, since=True)
    assert exactly(root) == before
    client("undo_patch", change_id=undone["undo_id"])
    assert exactly(root) == after
    client("undo_patch", change_id=first, since=True)
    assert exactly(root) == before


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_a_kill_at_each_step_of_the_undo_and_of_its_recovery_leaves_all_or_nothing(root, story, monkeypatch, seed):
    if seed % 3 == 2:
        monkeypatch.setattr(disk, "_system_exchange", lambda: None)
    before, first = story(seed, 6)
    after, chance, was_mixed, outcomes = exactly(root), random.Random(seed), False, set()
    for step in count(1):
        with dying_at(step) as died:
            undo.undo(UndoRequest(first, since=True))
        if not died:
            break
        was_mixed |= exactly(root) not in (before, after)
        with dying_at(chance.randrange(1, step + 1)):
            journal.recover()
        journal.recover()
        outcomes.add(is_undone := not Change.objects.get(pk=first).can_be_undone)
        assert exactly(root) == (before if is_undone else after), f"after a kill at step {step}"
        if is_undone:
            undo.undo(UndoRequest(Change.objects.first().pk))
    assert exactly(root) == before
    assert was_mixed
    assert outcomes == {False, True}
