"""Working out what an undo must write, by walking each path back from what it holds now. Nothing is written here."""

import json
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field

from tools.changes import describing, git_files, states
from tools.changes.states import State, Step
from tools.changes.store import Store
from tools.fs import disk, safe_open
from tools.fs.paths import fold


class Conflict(Exception):
    """A path does not hold what a step left there."""

    def __init__(self, step: Step, path: str = "") -> None:
        self.step, self.path = step, path or step.path


@dataclass
class Reversal:
    steps: list[Step] = field(default_factory=list)
    """Each goes from the present state to the earlier one."""
    left: list[str] = field(default_factory=list)
    """These new files and folders stay, because something else has used them since."""
    keeps_objects: bool = False


def plan(steps: Sequence[Step], store: Store) -> Reversal:
    """Reverse these steps, or raise Conflict."""
    chains, reversal = states.by_path(steps), Reversal()
    wanted = {fold(path): path for path, chain in chains.items() if chain[-1].after}
    restored = {chain[0].before.digest for chain in chains.values() if chain[0].before and not chain[-1].after}
    for path, chain in chains.items():
        last = chain[-1].after
        is_removal = chain[0].before is None
        if is_removal and git_files.is_object(path) and not (last and last.digest in restored):
            reversal.keeps_objects = True  # Only an object that moves back to its old place may leave this one.
            continue
        # Where letter case is ignored, a name that was given up answers for the new spelling.
        twin = wanted.get(fold(path), path)
        now = None if last is None and twin != path and disk.are_one(path, twin) else _present(path)
        try:
            earlier = _walk_back(chain, now)
        except Conflict:
            if not is_removal or not _is_disposable(path, store):
                raise
            reversal.left.append(path)
            continue
        if not states.same(now, earlier):
            reversal.steps.append(Step((0, 0), path, now, earlier))
    _settle_folders(reversal, chains)
    return reversal


def _present(path: str) -> State | None:
    digest = disk.digest_of(path)
    try:
        if digest is None or (status := disk.status_of(path)) is None:
            return None
        state = State(digest, None if stat.S_ISLNK(status.st_mode) else stat.S_IMODE(status.st_mode))
        if state.is_file and git_files.is_index(path):
            with safe_open.open_file(path) as file:
                state = state._replace(staged=git_files.staged(file.read()))
    except OSError:
        return State("")
    return state._replace(size=status.st_size) if state.is_file else state


def _walk_back(chain: list[Step], state: State | None) -> State | None:
    for step in reversed(chain):
        before, after = step.before, step.after
        sets_mode = before is not None and after is not None and before.mode != after.mode
        has_its_mode = not sets_mode or after is None or state is None or after.mode in (None, state.mode)
        if states.same_content(state, after) and has_its_mode:
            # A mode that the step left alone may have been set since, and stays.
            state = before._replace(mode=state.mode) if before and state and not sets_mode else before
        elif not _is_as_before(step, state):
            raise Conflict(step)
    return state


def _is_as_before(step: Step, state: State | None) -> bool:
    """Tell whether a step needs no undoing, as when an overlapping change that shares it has been undone."""
    if step.before is None and state is None and describing.is_folder(step.after):
        return True
    return step.was_scanned and states.same(state, step.before)


def _is_disposable(path: str, store: Store) -> bool:
    """Tell whether a path lies in a cache, or in a folder that has been ignored since, where changes go unrecorded."""
    if f"{os.sep}__pycache__{os.sep}" in path:
        return True
    query = "SELECT fields FROM entries WHERE tree IN (SELECT id FROM trees) AND path = ?"
    while path != (path := os.path.dirname(path)):
        known = (State(*json.loads(fields)[1]) for (fields,) in store.sql(query, [os.fsencode(path)]))
        if any(state.reason == states.IGNORED for state in known):
            return True
    return False


def _settle_folders(reversal: Reversal, chains: dict[str, list[Step]]) -> None:
    """Keep each folder that holds something which stays, and require a folder above all that is written."""
    steps = {step.path: step for step in reversal.steps}
    for step in reversed(reversal.steps):
        if describing.is_folder(step.before) and not describing.is_folder(step.after):
            staying = [path for path in _listed(step.path) if path not in steps or steps[path].after]
            if staying and step.after:
                raise Conflict(chains[step.path][-1], staying[0])
            if staying:
                del steps[step.path]
                reversal.left += [path for path in staying if path not in chains]
    for step in steps.values():
        folder = os.path.dirname(step.path)
        while step.after and folder not in steps and not os.path.lexists(folder):
            folder = os.path.dirname(folder)
        is_folder = describing.is_folder(steps[folder].after if folder in steps else _present(folder))
        if step.after and not is_folder:
            raise Conflict(chains[step.path][-1], folder)
    reversal.steps = list(steps.values())


def _listed(folder: str) -> list[str]:
    try:
        with safe_open.scan_folder(folder) as entries:
            return sorted(os.path.join(folder, entry.name) for entry in entries)
    except OSError:
        return []
