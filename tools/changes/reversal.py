"""What an undo must write, found by walking each path back from what it holds now. Nothing is written here.

A client's undo must not plant what the owner's git would run. What git obeys is checked at the end of each command, so
a repository is safe in any state that it had between commands. An undo out of order, or of a change that overlapped
another, could put together a state that was never checked, and is refused.
"""

import json
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.changes import states, summary, timeline
from tools.changes.states import PathState, Step
from tools.changes.store import Store
from tools.fs import disk, safe_open
from tools.fs.paths import fold, folders_above, is_inside
from tools.git import config, repository
from tools.models import Change

_LEAD_ELSEWHERE = {"include.path", "includeif.*.path", "core.hookspath", "core.fsmonitor"}


class UndoConflict(Exception):
    """A path does not hold what a step left there."""

    def __init__(self, step: Step, path: str = "") -> None:
        self.step, self.path = step, path or step.path


@dataclass
class Reversal:
    steps: list[Step] = field(default_factory=list)
    """Each goes from the present state to the earlier one."""
    left: list[str] = field(default_factory=list)
    """New files and folders that stay, because something else has used them since."""
    keeps_objects: bool = False


def reverse(steps: Sequence[Step], store: Store) -> Reversal:
    """Reverse these steps, or raise Conflict."""
    chains, reversal = states.by_path(steps), Reversal()
    wanted = {fold(path): path for path, chain in chains.items() if chain[-1].after}
    restored = {chain[0].before.digest for chain in chains.values() if chain[0].before and not chain[-1].after}
    for path, chain in chains.items():
        last = chain[-1].after
        is_removal = chain[0].before is None
        moves_back = last is not None and last.digest in restored
        if is_removal and repository.is_object(path) and not moves_back:
            reversal.keeps_objects = True  # Only an object that moves back to its old place may leave this one.
            continue
        # Where letter case is ignored, a name that was given up answers for the new spelling.
        twin = wanted.get(fold(path), path)
        if last is None and twin != path and disk.are_one(path, twin):
            now = None
        else:
            now = _present(path)
        try:
            earlier = _walk_back(chain, now)
        except UndoConflict:
            if not is_removal or not _is_disposable(path, store):
                raise
            reversal.left.append(path)
            continue
        if not states.same(now, earlier):
            reversal.steps.append(Step((0, 0), path, now, earlier))
    _settle_folders(reversal, chains)
    return reversal


def _present(path: str) -> PathState | None:
    digest = disk.digest_of(path)
    if digest is None:
        return None
    try:
        status = disk.status_of(path)
        if status is None:
            return None
        state = PathState(digest, None if stat.S_ISLNK(status.st_mode) else stat.S_IMODE(status.st_mode))
        if state.is_file and repository.is_index(path):
            with safe_open.open_file(path) as file:
                state = state._replace(staged=repository.staged(file.read()))
    except OSError:
        return PathState("")
    return state._replace(size=status.st_size) if state.is_file else state


def _walk_back(chain: list[Step], state: PathState | None) -> PathState | None:
    for step in reversed(chain):
        before, after = step.before, step.after
        sets_mode = before is not None and after is not None and before.mode != after.mode
        is_as_left = states.same_content(state, after)
        if state and after:
            has_another_mode = after.mode not in (None, state.mode)
            if sets_mode and has_another_mode:
                is_as_left = False
        if not is_as_left:
            if not _is_as_before(step, state):
                raise UndoConflict(step)
        elif before and state and not sets_mode:
            state = before._replace(mode=state.mode)  # A mode that the step left alone may have been set since.
        else:
            state = before
    return state


def _is_as_before(step: Step, state: PathState | None) -> bool:
    """Tell whether a step needs no undoing, as when an overlapping change that shares it has been undone."""
    if step.before is None and state is None and summary.is_folder(step.after):
        return True
    return step.was_scanned and states.same(state, step.before)


def _is_disposable(path: str, store: Store) -> bool:
    """Tell whether a path lies in a cache, or in a folder that has been ignored since, where changes go unrecorded."""
    if f"{os.sep}__pycache__{os.sep}" in path:
        return True
    query = "SELECT fields FROM entries WHERE tree IN (SELECT id FROM trees) AND path = ?"
    for folder in folders_above(path):
        known = (PathState(*json.loads(fields)[1]) for (fields,) in store.sql(query, [os.fsencode(folder)]))
        if any(state.reason == states.IGNORED for state in known):
            return True
    return False


def _settle_folders(reversal: Reversal, chains: dict[str, list[Step]]) -> None:
    """Keep each folder that holds something which stays, and require a folder above all that is written."""
    steps = {step.path: step for step in reversal.steps}
    for step in reversed(reversal.steps):
        if summary.is_folder(step.before) and not summary.is_folder(step.after):
            staying = [path for path in _listed(step.path) if path not in steps or steps[path].after]
            if staying and step.after:
                raise UndoConflict(chains[step.path][-1], staying[0])
            if staying:
                del steps[step.path]
                reversal.left += [path for path in staying if path not in chains]
    for step in steps.values():
        if step.after is None:
            continue
        folder = os.path.dirname(step.path)
        while folder not in steps and not os.path.lexists(folder):
            folder = os.path.dirname(folder)
        state = steps[folder].after if folder in steps else _present(folder)
        if not summary.is_folder(state):
            raise UndoConflict(chains[step.path][-1], folder)
    reversal.steps = list(steps.values())


def _listed(folder: str) -> list[str]:
    try:
        with safe_open.scan_folder(folder) as entries:
            return sorted(os.path.join(folder, entry.name) for entry in entries)
    except OSError:
        return []


def require_a_checked_state(steps: Sequence[Step], undoing: Sequence[Change], store: Store) -> None:
    """Refuse steps that restore something which git obeys, unless they simply rewind its repository."""
    places = dict(_places(steps, store))
    if not places:
        return
    ids = {change.pk for change in undoing}
    for change in timeline.since(undoing[-1], None):
        if change.pk in ids and not change.overlapped:
            continue
        paths = [fold(step.path) for step in timeline.steps_of(change)]
        for place, restored in places.items():
            if any(is_inside(path, place) for path in paths):
                why = "overlapped another" if change.pk in ids else "has changed that repository since"
                cause = f"Git would obey {clip(restored, 300)} again, and {change} {why}. Nothing was undone."
                remedy = "Take back your later changes with it, by since. If that is refused too, ask the owner."
                raise BridgeError("protected_path", cause, remedy, status=403)


def _places(steps: Sequence[Step], store: Store) -> Iterator[tuple[str, str]]:
    """Give each place that must be as it was, with the restored path that makes a repository of it or steers one."""
    stays = {fold(step.path): step.after is not None for step in steps}

    @cache
    def is_git_folder(folder: str) -> bool:
        return repository.is_git_folder(folder, lambda path: stays.get(fold(path), os.path.lexists(path)))

    @cache
    def controls(folder: str) -> list[str]:
        return [fold(path) for path, _ in config.controls(folder) if not is_inside(folder, path)]

    for step in filter(lambda step: step.after, steps):
        path = fold(step.path)
        above, name = os.path.split(path)
        if name == ".git" and not summary.is_folder(step.after):
            yield path, step.path
        completes = step.before is None and name in ("head", "objects", "refs")
        for folder in _git_folders_above(step.path, is_git_folder):
            makes_it = completes and fold(folder) == above
            if makes_it or any(is_inside(path, each) for each in controls(folder)):
                yield from ((place, step.path) for place in (fold(folder), *controls(folder)))
                if _leads_elsewhere(step, store):
                    yield fold(os.path.dirname(repository.dot_git_of(folder) or folder)), step.path


def _git_folders_above(path: str, is_git_folder: Callable[[str], bool]) -> Iterator[str]:
    for folder in folders_above(path):
        yield from filter(is_git_folder, (folder, os.path.join(folder, ".git")))


def _leads_elsewhere(step: Step, store: Store) -> bool:
    """Tell whether what is restored could send git to further files, which the disk does not show yet."""
    if step.after is None or summary.is_folder(step.after):
        return False
    if not step.after.is_file or step.after.size > safe_open.START_BYTES:
        return True
    settings = config.settings(b"".join(store.chunks(step.after.digest)))
    return any(setting.name in _LEAD_ELSEWHERE for setting in settings)
