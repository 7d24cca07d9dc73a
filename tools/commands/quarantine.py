"""The quarantine takes out what a command writes in a file that other programs run unasked, until the owner says yes.

Content that the owner has had at that path, or has approved, stays. The write remains a step of the command's change,
so that one undo takes back the whole command after a yes. Only a witness can tell such a write from the owner's own.
"""

import logging
import os
import secrets
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakSet

from hermesbridge.errors import BridgeError
from tools.access import committed_content, known_content
from tools.access.paths import PathAccess
from tools.changes import approval, flags, journal, states
from tools.changes.approval import ChangeAttempt, ChangeReply
from tools.fs import disk
from tools.fs.disk import DiskNode, FileContent, FileWrite, Folder, Symlink
from tools.fs.paths import deepest_holder, folders_above
from tools.git import repository
from tools.models import Change
from tools.models.changes import Checkpoint
from tools.witness.testimony import Touch
from tools.witness.witness import Witness

logger = logging.getLogger(__name__)

SETTLED_SECONDS, OPEN_SECONDS = 0.1, 1
"""While its command runs, a file stays this long, so that one question covers the writes that belong together."""

_UNREADABLE = FileContent(b"\0unreadable", None)
"""Stands for a pipe, or a file that may not be read. It is never known, and nobody is asked about it."""
_every: "WeakSet[Quarantine]" = WeakSet()
_lock = threading.Lock()
"""One command may write what another has just written, so their files are judged together."""


class GuardedTouch(NamedTuple):
    touch: Touch
    before: DiskNode | None


class Quarantine:
    """One command's. Its methods block."""

    def __init__(self, witness: Witness) -> None:
        self.witness = witness
        self._judged: set[str] = set()
        self._guarded: set[str] = set()
        self._passed: dict[str, object] = {}
        """The version in which each guarded file was last let stay."""
        self._inherited: defaultdict[str, list[GuardedTouch]] = defaultdict(list)
        """The touches of the commands that have ended while this one ran."""
        with _lock:
            _every.add(self)

    def note_what_is_there(self, project: str) -> None:
        """Note such files at the top of a project as the owner's, before the command starts."""
        with _lock:
            for path in known_content.unnoted_in(project):
                node = _load(path)
                # A touch is on record before its write, so it is looked for after the reading.
                if node is not _UNREADABLE and not any(each.witness.touches_of(path) for each in _every):
                    known_content.add(path, node)
            committed_content.note_the_owners(project, lambda: any(each._repositories() for each in _every))

    def take_out(self, *, has_ended: bool) -> list[FileWrite]:
        """Put the earlier content back where the command's is unknown. Give the writes that a yes would make.

        A command that still runs is paused first, since its later work may rest on those files.
        """
        with _lock:
            runs = self._runs(has_ended=has_ended)
            if has_ended:
                for folder in self._repositories():
                    committed_content.mark_a_commands(folder)
            for path, run in runs.items():
                known_content.add(path, run[0].before)
            unknown = []
            for path, run in runs.items():
                version, node = _version(path), _load(path)
                if known_content.has(path, node):
                    self._passed[path] = version
                elif _is_as_left(node, run):
                    unknown.append(path)
            if not has_ended:
                if not any(_is_due(runs[path]) for path in unknown):
                    return []
                self.witness.pause(True)
            writes = []
            for path in unknown:
                try:
                    writes.append(_take_out(path, runs[path][0].before))
                except OSError as error:  # As on a full disk. Removing it needs no room.
                    logger.warning("%s could not be put back as it was, so it is removed: %s", path, error)
                    with suppress(OSError):
                        disk.remove(path)
            writes = [write for write in writes if write.after not in (write.before, _UNREADABLE)]
            if not writes:
                self.witness.pause(False)
            return writes

    def _runs(self, *, has_ended: bool) -> dict[str, list[GuardedTouch]]:
        """Give each guarded path that it has written, with all commands' touches since the owner's content."""
        written = self.witness.written()
        if has_ended and self._guarded:  # A new link among those may have made further paths guarded.
            self._judged.clear()
        if new := written - self._judged:
            self._judged |= new
            self._guarded.update(flags.run_unasked(new))
        runs = {}
        for path in sorted(self._guarded & written):
            if path not in self._passed or self._passed[path] != _version(path):
                touches = [*self._inherited[path], *(touch for each in _every for touch in each._touches_of(path))]
                runs[path] = _last_run(touches)
        return {path: run for path, run in runs.items() if run}

    def _repositories(self) -> set[str]:
        """Give each `.git` in which it has changed more than the times that the index has cached."""
        touches = list(self.witness.testimony().touches.values())
        changed = (touch.path for touch in touches if touch.is_open or not states.same(touch.before, touch.after))
        return set(filter(None, map(repository.dot_git_of, changed)))

    def _touches_of(self, path: str) -> list[GuardedTouch]:
        return [GuardedTouch(touch, self.witness.node_of(touch.before)) for touch in self.witness.touches_of(path)]

    def attempt_for(self, writes: list[FileWrite]) -> ChangeAttempt:
        """Give what asks the owner about these writes, and makes them after a yes."""
        return partial(_put_in, self.witness.token, writes)

    def close(self) -> None:
        with _lock:
            _every.discard(self)
            for other in _every:
                for path in self._guarded:
                    other._inherited[path] += self._touches_of(path)


def _last_run(touches: list[GuardedTouch]) -> list[GuardedTouch]:
    """Keep the touches since the last one that found the owner's content, and no command's."""
    run: list[GuardedTouch] = []
    for each in sorted(touches, key=lambda each: each.touch.at):
        is_known = each.before is not None and known_content.has(each.touch.path, each.before)
        if is_known or not any(_may_have_left(earlier.touch, each.touch) for earlier in run):
            run.clear()
        run.append(each)
    return run


def _may_have_left(earlier: Touch, later: Touch) -> bool:
    """Tell whether one touch may have written what another found. A large content has no digest yet."""
    if earlier.is_open or earlier.settled_at > later.at:
        return True
    is_large = later.before is not None and later.before.size > approval.MAX_FILE_BYTES
    return is_large or states.same_content(earlier.after, later.before)


def _is_as_left(node: DiskNode | None, run: list[GuardedTouch]) -> bool:
    """Tell whether a path holds what commands wrote, and nothing that the owner has saved since."""
    if node is None or node is _UNREADABLE or any(each.touch.is_open for each in run):
        return True
    results = [each.touch.after for each in run if each.touch.after]
    return any(state.digest == node.digest or state.reason or state.size > approval.MAX_FILE_BYTES for state in results)


def _is_due(run: list[GuardedTouch]) -> bool:
    seconds = (time.time_ns() - run[0].touch.at) / 1e9
    return abs(seconds) > (OPEN_SECONDS if run[-1].touch.is_open else SETTLED_SECONDS)


def _version(path: str) -> object:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None


def _load(path: str) -> DiskNode | None:
    try:
        return disk.load_node(path, approval.MAX_FILE_BYTES)
    except OSError:
        return _UNREADABLE


def _take_out(path: str, earlier: DiskNode | None) -> FileWrite:
    _open_the_way_to(path)
    taken = _load(path)
    if isinstance(taken, Folder):  # The files in it are judged by themselves.
        earlier = taken
    elif isinstance(earlier, FileContent | Symlink) and os.path.isdir(os.path.dirname(path)):
        draft = os.path.join(os.path.dirname(path), f".hermesbridge-{secrets.token_hex(4)}.new")
        disk.create(draft, earlier, owned_like=path)
        disk.rename(draft, path)
    else:
        disk.remove(path)
        earlier = None
    return FileWrite(path, earlier, taken)


def _open_the_way_to(path: str) -> None:
    """A command may have shut a folder behind it."""
    root = deepest_holder(path, [root.real for root in PathAccess(None).every_root], path)
    for folder in reversed([each for each in folders_above(path) if len(each) >= len(root)]):
        if os.path.isdir(folder) and not os.access(folder, os.W_OK | os.X_OK):
            disk.set_folder_mode(folder, stat.S_IMODE(os.lstat(folder).st_mode) | stat.S_IRWXU)


def _put_in(token: str, taken: Iterable[FileWrite], *, approved: str) -> ChangeReply:
    with journal.locked():
        if Change.objects.filter(token=token, undone_at__isnull=False).exists():
            raise BridgeError("already_undone", "Its command has been undone.")
        writes = [FileWrite(write.path, _load(write.path), write.after) for write in taken]
        approval.require_approval(writes, approved)
        with journal.transaction(writes, needs_record=False):
            pass  # They are on record already, as steps of the command's own change.
    return {"files": [write.path for write in writes]}


def recover() -> None:
    """Take out what the last server's commands wrote, and it had no time to."""
    tokens = Checkpoint.objects.filter(witnessed=True).values_list("token", flat=True)
    left = [Quarantine(Witness(token)) for token in tokens]
    for each in left:
        each.witness.close()
    for each in left:
        try:
            for write in each.take_out(has_ended=True):
                logger.warning("%s was put back: a command wrote it, and the owner was never asked.", write.path)
        except Exception:
            logger.exception("What a command of the last server wrote for other programs could not be checked.")
    for each in left:
        each.close()
