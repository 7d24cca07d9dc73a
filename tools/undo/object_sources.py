"""The files that tell git where its history ends, and where else its objects lie.

Git fetches and prunes by them, so an earlier version may promise objects that are not there.
"""

import os
import re
import time
from collections.abc import Iterable

from tools.changes.git_rescue import content
from tools.changes.states import Step, present
from tools.changes.store import MissingContent
from tools.git import config, history, refs
from tools.git.history import History
from tools.git.objects import ObjectFolder, UnreadableObject, lenders_in
from tools.undo.reversal import Reversal

_UNCHECKED = re.compile(r"info/grafts|(worktrees/[^/]+/)?reftable/.*")
_FORMATS = ("extensions.objectformat", "extensions.compatobjectformat", "extensions.refstorage")
_PROMISES = ("extensions.partialclone", "remote.*.promisor")
_CANNOT_CHECK = "decides which objects git needs, and undo cannot check that they are there"


def take_back_shallow(reversal: Reversal, chain: list[Step], objects: ObjectFolder, tips: Iterable[str]) -> None:
    """Reverse the list of commits at which history is cut off, line by line. `tips` are the refs after the undo.

    A line goes only if all that lies behind its commit is there. Otherwise it stays, which is always sound.
    """
    path = chain[0].path
    now = refs.shallow_in(refs.read(os.path.dirname(path), refs.SHALLOW))
    goal = set(now)
    try:
        for step in reversed(chain):
            before, after = (refs.shallow_in(content(state, reversal.store)) for state in (step.before, step.after))
            goal = (goal - (after - before)) | (before - after)
    except MissingContent:
        reversal.refuse(chain[-1], "is too large, or no longer kept")
        return
    goal = {each for each in goal if each in now or objects.has(each) or objects.borrows(each)}
    deadline = time.thread_time() + history.SECONDS
    known = History(objects, tips, shallow=now | goal)
    staying = {each for each in now - goal if not _can_go_behind(each, objects, known)}
    if time.thread_time() >= deadline:
        reversal.refuse(chain[-1], "cuts off more history than undo can check", remedy="Run git fetch --unshallow.")
    elif any(map(known.is_alive, staying)):
        reversal.refuse(chain[-1], "cuts off history that is not there", remedy="Run git fetch --unshallow.")
    elif staying:
        reversal.left.append(path)
    if goal | staying != now:
        lines = "".join(f"{each}\n" for each in sorted(goal | staying))
        reversal.write(present(path), path, lines.encode() or None, chain[0].before)


def _can_go_behind(commit: str, objects: ObjectFolder, known: History) -> bool:
    if not objects.has(commit):
        return not objects.borrows(commit)
    try:
        return all(map(known.is_whole, known.true_parents(commit)))
    except UnreadableObject:
        return False


def flaw(reversal: Reversal, name: str, step: Step, objects: ObjectFolder) -> str:
    """Say why a planned step of a repository's file could leave it without objects that it needs, if it could."""
    if _UNCHECKED.fullmatch(name):
        return _CANNOT_CHECK
    if name not in ("objects/info/alternates", "config"):
        return ""
    now = refs.read(os.path.dirname(objects.folder), name)
    try:
        goal = content(step.after, reversal.store)
    except MissingContent:
        return "is too large, or no longer kept"
    if name == "config":
        return _flaw_of_config(now, goal, objects)
    lending, wanted = set(lenders_in(objects.folder, now)), set(lenders_in(objects.folder, goal))
    if any(map(os.path.isdir, lending - wanted)):
        return _CANNOT_CHECK
    return "" if all(map(os.path.isdir, wanted - lending)) else "would name a repository that is gone"


def _flaw_of_config(now: bytes, goal: bytes, objects: ObjectFolder) -> str:
    if _settings(now, _FORMATS) - _settings(goal, _FORMATS):
        return _CANNOT_CHECK
    if objects.has_promises and _settings(now, _PROMISES) - _settings(goal, _PROMISES):
        return "names the remote that has the objects which a filtered fetch left out"
    return ""


def _settings(data: bytes, names: tuple[str, ...]) -> set[tuple[str, str, str]]:
    return {(each.header, each.name, each.value) for each in config.settings(data) if each.name in names}
