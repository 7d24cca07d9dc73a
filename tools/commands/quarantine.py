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
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from hermesbridge.errors import BridgeError
from tools.access import known_content
from tools.access.paths import PathAccess
from tools.changes import approval, flags, journal, states
from tools.changes.approval import ChangeAttempt, ChangeReply
from tools.fs import disk
from tools.fs.disk import DiskNode, FileContent, FileWrite, Folder, Symlink
from tools.fs.paths import deepest_holder, folders_above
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


class Quarantine:
    """One command's. Its methods block."""

    def __init__(self, witness: Witness) -> None:
        self.witness = witness
        self._judged: set[str] = set()
        self._guarded: set[str] = set()
        self._passed: dict[str, object] = {}
        """The version in which each guarded file was last let stay."""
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

    def take_out(self, *, has_ended: bool) -> list[FileWrite]:
        """Put the earlier content back where the command's is unknown. Give the writes that a yes would make.

        A command that still runs is paused first, since its later work may rest on those files.
        """
        with _lock:
            runs = self._runs(has_ended=has_ended)
            if not runs:
                return []
            earlier = {path: witness.node_of(touch.before) for path, ((witness, touch), *_) in runs.items()}
            moved = {_named(path, node) for path, node in earlier.items()}
            unknown = []
            for path, run in runs.items():
                known_content.add(path, earlier[path])
                if _is_shared(run) or not _may_stay(path, moved):
                    unknown.append(path)
                else:
                    self._passed[path] = _version(path)
            if unknown and not has_ended:
                if not any(_is_due(runs[path]) for path in unknown):
                    return []
                self.witness.pause(True)
            writes = [_take_out(path, earlier[path], runs[path]) for path in unknown]
            writes = [write for write in writes if write.after not in (write.before, _UNREADABLE)]
            if unknown and not writes:
                self.witness.pause(False)
            return writes

    def _runs(self, *, has_ended: bool) -> dict[str, list[tuple[Witness, Touch]]]:
        """Give the guarded paths that are as commands left them, with the touches since anyone else last wrote."""
        written = self.witness.written()
        if has_ended:  # What it wrote may have made further paths guarded.
            self._judged.clear()
        if new := written - self._judged:
            self._judged |= new
            self._guarded.update(flags.run_unasked(new))
        runs = {}
        for path in sorted(self._guarded & written):
            if path in self._passed and self._passed[path] == _version(path):
                continue
            touches = [(each.witness, touch) for each in _every for touch in each.witness.touches_of(path)]
            run = _last_run(sorted(touches, key=lambda pair: pair[1].at))
            if run and _is_as_left(path, run[-1][1]):
                runs[path] = run
        return runs

    def attempt_for(self, writes: list[FileWrite]) -> ChangeAttempt:
        """Give what asks the owner about these writes, and makes them after a yes."""
        return partial(_put_in, self.witness.token, writes)

    def close(self) -> None:
        with _lock:
            _every.discard(self)


def _last_run(touches: list[tuple[Witness, Touch]]) -> list[tuple[Witness, Touch]]:
    run: list[tuple[Witness, Touch]] = []
    for witness, touch in touches:
        if run and not run[-1][1].is_open and not _follows(touch, run[-1][1]):
            run.clear()
        run.append((witness, touch))
    return run


def _follows(touch: Touch, earlier: Touch) -> bool:
    """A large content has no digest yet, and so is taken to be what the earlier touch left."""
    is_large = touch.before is not None and touch.before.size > approval.MAX_FILE_BYTES
    return is_large or states.same_content(earlier.after, touch.before)


def _is_as_left(path: str, touch: Touch) -> bool:
    if touch.is_open or (touch.after and touch.after.reason):
        return True
    digest = disk.digest_of(path)
    return digest in ("", touch.after.digest if touch.after else None)


def _is_shared(run: list[tuple[Witness, Touch]]) -> bool:
    """Tell whether one command found there what another had written, and nobody has approved."""
    found = (witness.node_of(touch.before) for witness, touch in run if witness is not run[0][0])
    return any(not known_content.has(run[0][1].path, node) for node in found)


def _may_stay(path: str, moved: set[tuple[str, str]]) -> bool:
    node = _load(path)
    return known_content.has(path, node) or _named(path, node) in moved


def _named(path: str, node: DiskNode | None) -> tuple[str, str]:
    return os.path.basename(path), known_content.describe(node)


def _is_due(run: list[tuple[Witness, Touch]]) -> bool:
    seconds = (time.time_ns() - run[0][1].at) / 1e9
    return abs(seconds) > (OPEN_SECONDS if run[-1][1].is_open else SETTLED_SECONDS)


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


def _take_out(path: str, earlier: DiskNode | None, run: list[tuple[Witness, Touch]]) -> FileWrite:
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
    for witness in {witness for witness, _ in run} - {run[0][0]}:
        witness.forget([path])  # Its "before" is the other's content, which must never pass for the owner's.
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
    return {}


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
