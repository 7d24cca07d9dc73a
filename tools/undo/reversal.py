"""What an undo must write, found by walking each path back from what it holds now. No file is written here."""

import hashlib
import io
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, groupby, pairwise, takewhile
from typing import NamedTuple

from tools.changes import rebuildable, states, summary
from tools.changes.states import PathState, Step, present
from tools.changes.store import MissingContent, Store
from tools.fs import disk, safe_open
from tools.fs.paths import folders_above, is_inside
from tools.git import repository
from tools.undo import merging


class Conflict(NamedTuple):
    """Why a step cannot be taken back."""

    step: Step
    path: str
    """What stands in the way."""
    reason: str
    """What is wrong with that path, or nothing if it has simply changed since."""
    remedy: str


class _NotAsLeft(Exception):
    def __init__(self, step: Step) -> None:
        self.step = step


@dataclass
class Reversal:
    store: Store
    may_merge: Callable[[str, bytes], bool] = lambda _path, _content: False
    steps: dict[str, Step] = field(default_factory=dict)
    """Each goes from the present state of its path to the earlier one."""
    conflicts: dict[str, Conflict] = field(default_factory=dict)
    merged: list[str] = field(default_factory=list)
    """The files that keep later edits."""
    left: list[str] = field(default_factory=list)
    """New files and folders that stay, because something else has used them since."""
    rebuildable: list[str] = field(default_factory=list)
    """The caches that go with the folder that holds them."""
    carried: dict[str, str] = field(default_factory=dict)
    """The folders that no change records and that went along with a move, each with the place to go back to."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """The new folders in which only the dependencies or output of their time remain, each with the name that it gets.

    Undo has no copy of those and cannot tell who wrote them, so it frees the folder's name and deletes nothing.
    """
    git_locks: list[str] = field(default_factory=list)
    relied_on: dict[str, str | None] = field(default_factory=dict)
    """The digests of files that are not written, but must stay as they are until the locks are taken."""

    def take_back(self, chain: list[Step], *, or_leave: bool = False, is_absent: bool = False) -> None:
        """Reverse the steps of one path. With `or_leave`, one that has changed since stays, and is no conflict."""
        path = chain[0].path
        now = None if is_absent else present(path)
        is_unbroken = all(states.same_content(one.after, other.before) for one, other in pairwise(chain))
        if is_unbroken and not states.differ(now, chain[0].before):
            return
        try:
            earlier, is_merged = self._walk_back(chain if is_unbroken else self._with_appends_joined(chain), now)
        except _NotAsLeft as error:
            if or_leave:
                return
            if chain[0].before is None and any(map(rebuildable.is_rebuildable, folders_above(path))):
                self.left.append(path)
            else:
                self.refuse(error.step)
            return
        if now and summary.is_folder(now) and chain[-1].after:
            now = now._replace(identity=chain[-1].after.identity)
        if states.differ(now, earlier):
            self.steps[path] = Step((0, 0), path, now, earlier)
            if is_merged:
                self.merged.append(path)

    def write(self, now: PathState | None, path: str, data: bytes | None, like: PathState | None = None) -> None:
        """Give a path a content that was worked out, or with none remove it. A new file gets the mode of `like`."""
        after = None
        if data is not None:
            model = next((state for state in (now, like) if state and state.is_file), PathState("", 0o644))
            after = self._stored(path, data, model)
        if states.differ(now, after):
            self.steps[path] = Step((0, 0), path, now, after)

    def refuse(self, step: Step, reason: str = "", path: str = "", remedy: str = "Reverse that part by hand.") -> None:
        self.conflicts[step.path] = Conflict(step, path or step.path, reason, remedy)

    def settle_folders(self, chains: dict[str, list[Step]], roots: list[str], until: float) -> None:
        """Keep each folder that holds something which stays, and require a folder above all that is written.

        `until` is the time of the newest change that goes back.
        """
        origins = {step.after.identity: path for path, step in self.steps.items() if step.after and step.after.identity}
        kept: dict[str, Step] = {}
        for path in sorted(self.steps, reverse=True):
            step = self.steps[path]
            if step.before and summary.is_folder(step.before) and not summary.is_folder(step.after):
                self._empty_or_keep(step, chains, origins.get(step.before.identity))
                if path not in self.steps:
                    kept[path] = step
        self._set_aside_leftovers(kept, roots, until)
        self.rebuildable = [folder for folder in self.rebuildable if not _holds_one_of(folder, roots)]
        usable: set[str] = set()
        for path, step in self.steps.items():
            folder = os.path.dirname(path)
            if step.after is None or folder in usable:
                continue
            while folder not in self.steps and not os.path.lexists(folder):
                folder = os.path.dirname(folder)
            if summary.is_folder(self.steps[folder].after if folder in self.steps else present(folder)):
                usable.add(folder)
            else:
                self.refuse(chains.get(path, [step])[-1], path=folder)

    def _empty_or_keep(self, step: Step, chains: dict[str, list[Step]], origin: str | None) -> None:
        staying = self._staying_in(step.path)
        if not staying:
            return
        if step.after:
            self.refuse(chains.get(step.path, [step])[-1], path=staying[0])
            return
        folders = [path for path in staying if path not in chains and disk.digest_of(path) == disk.FOLDER]
        for path in folders:
            if origin and rebuildable.is_rebuildable(path):
                self.carried[path] = os.path.join(origin, os.path.basename(path))
                staying.remove(path)
        if all(path in folders and rebuildable.is_a_cache(path) for path in staying):
            self.rebuildable += staying
        else:
            del self.steps[step.path]
            self.left += [path for path in staying if path not in chains and not repository.dot_git_of(path)]

    def _set_aside_leftovers(self, kept: dict[str, Step], roots: list[str], until: float) -> None:
        """Of the new folders that cannot be emptied, free each outermost one that only rebuildable folders keep."""
        written = [path for path, step in self.steps.items() if step.after]
        for top in (folder for folder in kept if os.path.dirname(folder) not in kept):
            inside = {folder: step for folder, step in kept.items() if is_inside(folder, top)}
            staying = [path for folder in inside for path in self._staying_in(folder) if path not in inside]
            if _holds_one_of(top, [*roots, *written]) or not all(_is_leftover(path, top) for path in staying):
                continue
            if not _has_later_work(staying, until):
                self.steps |= inside
                self.left = [path for path in self.left if not is_inside(path, top)]
                self.set_aside[top] = self._free_name(top)

    def _staying_in(self, folder: str) -> list[str]:
        paths = (path for path in listed(folder) if path not in self.carried)
        return [path for path in paths if path not in self.steps or self.steps[path].after]

    def _free_name(self, folder: str) -> str:
        names = (f"{folder}.undone{f'-{number}' if number > 1 else ''}" for number in count(1))
        return next(name for name in names if not os.path.lexists(name) and name not in self.steps)

    def _walk_back(self, chain: list[Step], state: PathState | None) -> tuple[PathState | None, bool]:
        is_merged = False
        for step in reversed(chain):
            before, after = step.before, step.after
            if not states.differ(state, before) or (before is None and state is None):
                continue
            if before is None and summary.is_folder(after) and summary.is_folder(state):
                state = None
            elif summary.is_folder(before) and after is None and summary.is_folder(state):
                continue
            elif states.same_content(state, after):
                state = _with_its_marks(step, state, before)
            elif before and after and state:
                state = _with_its_marks(step, state, self._merge(step, state, before, after))
                is_merged = True
            else:
                raise _NotAsLeft(step)
        return state, is_merged

    def _with_appends_joined(self, chain: list[Step]) -> list[Step]:
        """Join the steps of commands that appended to one file at once, since each holds some of the others' lines."""
        joined: list[Step] = []
        for grows, group in groupby(chain, key=_grows):
            steps = list(group)
            if not (grows and self._are_starts_of_one(steps)):
                joined += steps
                continue
            first, *rest = sorted(steps, key=lambda step: _size(step.before))
            joined.append(first)
            for step in rest:
                if _size(step.before) > _size(joined[-1].after):  # Someone else wrote between.
                    joined.append(step)
                elif _size(step.after) > _size(joined[-1].after):
                    joined[-1] = joined[-1]._replace(after=step.after)
        return joined

    def _are_starts_of_one(self, steps: list[Step]) -> bool:
        """Tell whether the longest content of these steps starts with each of the others."""
        *shorter, longest = sorted((state for step in steps for state in step[2:] if state), key=_size)
        try:
            data = b"".join(self.store.chunks(longest.digest))
        except MissingContent:
            return False
        digest, reached = hashlib.sha256(), 0
        for state in shorter:
            digest.update(data[reached : state.size])
            reached = state.size
            if digest.hexdigest() != state.digest or state.mode != longest.mode:
                return False
        return True

    def _merge(self, step: Step, state: PathState, before: PathState, after: PathState) -> PathState:
        if after.digest != states.SKIPPED and states.same_content(before, after):
            return state
        if states.same_content(state, before):
            return before
        if before.is_secret or not all(map(_can_be_merged, (state, before, after))):
            raise _NotAsLeft(step)
        try:
            base, old = (b"".join(self.store.chunks(each.digest)) for each in (after, before))
            now = self._content_now(step.path, state)
        except MissingContent:
            raise _NotAsLeft(step) from None
        merged = merging.merge(base, now, old) if self.may_merge(step.path, now) else None
        if merged is None:
            raise _NotAsLeft(step)
        return self._stored(step.path, merged, state)

    def _content_now(self, path: str, state: PathState) -> bytes:
        if self.store.has(state.digest):
            return b"".join(self.store.chunks(state.digest))
        content = disk.FileContent(safe_open.read_start(path, merging.MAX_BYTES), None)
        if content.digest != state.digest:
            raise MissingContent(state.digest)
        return content.data

    def _stored(self, path: str, data: bytes, like: PathState) -> PathState:
        digest, size = self.store.put(io.BytesIO(data))
        staged = repository.staged(data) if repository.is_index(path) else ""
        return PathState(digest, like.mode, size, staged, attributes=like.attributes)


def _is_leftover(path: str, top: str) -> bool:
    """Tell whether a path is a rebuildable folder below `top`, or lies in one."""
    places = takewhile(lambda place: place != top, (path, *folders_above(path)))
    return any(rebuildable.is_rebuildable(place) and summary.is_folder(present(place)) for place in places)


def _has_later_work(paths: list[str], until: float) -> bool:
    """Tell whether a file at or below these paths, other than in a cache, was written after a time."""
    waiting = list(paths)
    while waiting:
        path = waiting.pop()
        try:
            status = os.lstat(path)
        except OSError:
            return True
        if not stat.S_ISDIR(status.st_mode):
            if status.st_mtime > until:
                return True
        elif not rebuildable.is_a_cache(path):
            waiting += listed(path)
    return False


def _holds_one_of(folder: str, paths: list[str]) -> bool:
    return any(is_inside(path, folder) for path in paths)


def _size(state: PathState | None) -> int:
    return state.size if state else -1


def _grows(step: Step) -> bool:
    return _size(step.after) > _size(step.before) and all(_can_be_merged(state) for state in step[2:] if state)


def _can_be_merged(state: PathState) -> bool:
    return state.is_file and not state.reason and state.size <= merging.MAX_BYTES


def _with_its_marks(step: Step, state: PathState | None, earlier: PathState | None) -> PathState | None:
    """Keep the present mode and attributes where a step left them alone, since they may have been set later."""
    before, after = step.before, step.after
    if not (state and earlier and before and after):
        return earlier
    if before.is_file != after.is_file:
        return earlier
    mode, attributes = state.mode, state.attributes
    if before.mode != after.mode:
        if after.mode is not None and mode not in (before.mode, after.mode):
            raise _NotAsLeft(step)
        mode = before.mode
    if before.attributes != after.attributes:
        attributes = disk.attributes_without(state.attributes, before.attributes, after.attributes)
    return earlier._replace(mode=mode, attributes=attributes)


def listed(folder: str) -> list[str]:
    try:
        with safe_open.scan_folder(folder) as entries:
            return sorted(os.path.join(folder, entry.name) for entry in entries)
    except OSError:
        return []
