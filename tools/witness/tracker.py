"""The tracker saves what a path holds before the command touches it, and notes what it holds once the command is done.

A path is *open* from a touch until that call has returned and the command no longer has the file open for writing.
It is then *settled*. If its stamp has changed by the next touch, someone else has written it, and a new record begins.
"""

import errno
import fcntl
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tools.changes import states
from tools.changes.states import SKIPPED, PathState
from tools.fs import disk, leases
from tools.git import repository
from tools.witness.calls import Action
from tools.witness.coverage import Coverage
from tools.witness.listener import Call
from tools.witness.sandbox_view import SandboxView
from tools.witness.testimony import IN_A_FILE, Entry, TestimonyWriter

MAX_PATHS = 300_000
MAX_LOG_BYTES = 1024**3
"""That is some five million writes."""
SMALL_BYTES = 1024**2
"""An earlier content that is larger gets a file of its own."""
MAX_RESULT_BYTES = 10 * 1024**2
"""Of a larger result only the digest is noted, since no diff would show it."""
MAX_RESULTS_BYTES = 128 * 1024**2
SPARE_BYTES = 64 * 1024**2
"""This much of the disk is left free."""
MAX_HELD_FILES = 200
MOMENT_SECONDS = 1
"""What happens to a file that another program is writing too is the command's only if it is done within this time."""

_FICLONE = 0x40049409
_COPY_BYTES = 4 * 1024**2
_OVERWRITTEN = PathState(SKIPPED, reason=states.OVERWRITTEN, identity=states.OVERWRITTEN)

Stamp = tuple[int, int, int, int, int] | None


class NoRoom(Exception):
    """A path's content is more than undo may keep."""


@dataclass(eq=False, slots=True)
class TrackedPath:
    number: int
    path: str
    before: PathState | None
    stamp_before: Stamp
    is_linked: bool = False
    """Whether its earlier content is saved as a second name of the file itself."""
    had_a_writer: bool | None = False
    """Whether another program had it open for writing when the command opened it. None if that is not known."""
    was_renamed: bool = False
    opened_at: float = 0
    seen_open_at: float = 0
    """When the command was last seen to have it open. A busy witness may settle it much later."""
    after: PathState | None = None
    stamp: Stamp = None
    """What it was like when it was settled."""
    result: bytes = b""
    calls: list[Call] = field(default_factory=list)
    held: int | None = None
    """A descriptor of the file that the command has open, by which it is found if someone else replaces it."""


class Tracker:
    def __init__(
        self, coverage: Coverage, view: SandboxView, writer: TestimonyWriter, room: int, pause: Callable[[], None]
    ) -> None:
        """`room` is how many bytes may be saved. `pause` is called now and then during long work."""
        self._coverage, self._view, self._writer, self._room, self._pause = coverage, view, writer, room, pause
        self.may_lose = False
        """Whether the owner has said that what does not fit may go unsaved."""
        self.open: dict[str, TrackedPath] = {}
        self._newest: dict[str, TrackedPath] = {}
        self._every: dict[int, TrackedPath] = {}
        self._next_number = self._file_bytes = self._result_bytes = self._held_files = 0
        self._open_inodes: set[int] | None = None
        self._has_looked_for_writers = False

    def touch(self, path: str, call: Call | None, *, removes: bool = False, is_new: bool = False) -> None:
        """Make sure that what a covered path holds is saved. `is_new` means that it has just been seen to be empty.

        With no call, the witness itself is about to write there.
        """
        if self._writer.log_bytes > MAX_LOG_BYTES:
            raise OSError(errno.EDQUOT, "It has made too many writes for one command")
        tracked = self.open.get(path)
        if tracked and self._was_replaced(tracked):
            self._settle(tracked, is_last=True)
            tracked = None
        if tracked and tracked.is_linked and not removes:
            self._unshare(tracked)
        if tracked is None:
            try:
                with self._opened(None if is_new else path) as (descriptor, status):
                    tracked = self._reopen(path, descriptor, status)
                    tracked = tracked or self._begin(path, descriptor, status, removes=removes)
            except NoRoom:
                self._withdraw(call)
                raise
            self.open[path], tracked.opened_at = tracked, time.monotonic()
        self._let_go(tracked)
        if call:
            tracked.was_renamed |= call.kind.action is Action.RENAME
            tracked.calls = [*(each for each in tracked.calls if each.thread != call.thread), call]

    def touch_again(self, path: str, call: Call) -> None:
        """Open a path once more if it is as the command left it, for a call that changes no content."""
        tracked = self._newest.get(path)
        if tracked is None or self._was_replaced(tracked):
            return
        if path in self.open or is_as_stamped(self._coverage.status_of(path), tracked.stamp):
            self.touch(path, call)

    def earlier(self, path: str, limit: int) -> disk.FileContent | disk.Symlink | disk.Folder | None:
        """Give what a path held before the command touched it, unless that is more bytes than `limit`."""
        tracked = self._newest.get(path)
        before = tracked.before if tracked else None
        if tracked is None or before is None or before.reason or before.size > limit:
            return None
        if before.digest.startswith(IN_A_FILE):
            return states.as_node(before, Path(self._writer.folder, str(tracked.number)).read_bytes())
        return states.as_node(before, self._writer.content(before))

    def has_linked(self, path: str) -> bool:
        return path in self._newest and self._newest[path].is_linked

    def _withdraw(self, call: Call | None) -> None:
        """Let a call's other paths settle, since the owner may edit them while it waits. It touches them anew."""
        for tracked in self.open.values():
            tracked.calls = [each for each in tracked.calls if each is not call]

    def _reopen(self, path: str, descriptor: int, status: os.stat_result | None) -> TrackedPath | None:
        tracked = self._newest.get(path)
        if tracked is None:
            return None
        if is_as_stamped(status, tracked.stamp):
            tracked.had_a_writer = False
            if status and stat.S_ISREG(status.st_mode):
                with _reading(descriptor, status) as file:
                    tracked.had_a_writer = leases.has_a_writer(file)
            self._writer.add(Entry.AGAIN, tracked.number)
            return tracked
        if states.are_identical(tracked.before, tracked.after):
            self._drop(tracked)
        return None

    def _begin(self, path: str, descriptor: int, status: os.stat_result | None, *, removes: bool) -> TrackedPath:
        if len(self._every) >= MAX_PATHS:
            raise OSError(errno.EDQUOT, f"One command may change at most {MAX_PATHS:,} paths")
        self._next_number += 1
        tracked = TrackedPath(self._next_number, path, None, stamp_of(status))
        if status and not self._view.shows(path, status):
            tracked.before = _not_saved(status, states.PROTECTED)
        elif status and stat.S_ISREG(status.st_mode):
            tracked.before = self._save(tracked, descriptor, status, removes=removes)
        elif status:
            tracked.before = _state_of_other(descriptor, status)
        inode = status.st_ino if status else 0
        self._writer.add(Entry.BEFORE, tracked.number, path, time.time_ns(), states.to_json(tracked.before), inode)
        self._newest[path] = self._every[tracked.number] = tracked
        return tracked

    def _save(self, tracked: TrackedPath, descriptor: int, status: os.stat_result, *, removes: bool) -> PathState:
        if self._writer.size + self._file_bytes + status.st_size > self._room:
            if self.may_lose:
                return _not_saved(status, states.TOO_LARGE)
            raise NoRoom
        with _reading(descriptor, status) as file:
            tracked.had_a_writer = leases.has_a_writer(file)
            if status.st_size <= SMALL_BYTES or repository.is_index(tracked.path):
                state, data = _read(tracked.path, file, status)
                self._writer.add_content(state.digest, data)
                return state
            saved = os.path.join(self._writer.folder, str(tracked.number))
            # A link costs neither time nor room, but is right only while nothing else can reach the file.
            if removes and status.st_nlink == 1 and tracked.had_a_writer is False and status.st_mode & stat.S_IRUSR:
                with suppress(OSError):  # It lies on another file system.
                    os.link(f"/proc/self/fd/{descriptor}", saved, src_dir_fd=descriptor, follow_symlinks=True)
                    tracked.is_linked, tracked.stamp_before = True, stamp_of(os.fstat(file))
            if not tracked.is_linked:
                self._copy(file, saved, status.st_size)
            self._file_bytes += status.st_size
            return _file_state(f"{IN_A_FILE}{tracked.number}", file, status)

    def _copy(self, file: int, path: str, size: int) -> None:
        copy = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with suppress(OSError):  # Only some file systems let two files share their blocks.
                fcntl.ioctl(copy, _FICLONE, file)
                return
            free = os.fstatvfs(copy)
            if free.f_bavail * free.f_frsize < size + SPARE_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            copied = 0
            while copied < size and (count := os.sendfile(copy, file, copied, min(_COPY_BYTES, size - copied))):
                copied += count
                self._pause()
        except OSError:
            os.unlink(path)
            raise
        finally:
            os.close(copy)

    def _unshare(self, tracked: TrackedPath) -> None:
        """Turn a saved link into a copy if its removal has failed, and the file may now be written."""
        saved = os.path.join(self._writer.folder, str(tracked.number))
        with open(saved, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_nlink > 1:
                self._copy(file.fileno(), f"{saved}.copy", status.st_size)
                os.replace(f"{saved}.copy", saved)
                tracked.is_linked = False

    def settle(self, until: float) -> None:
        """Settle the open paths that the command is done with, until a time on the monotonic clock."""
        self._has_looked_for_writers = False
        for tracked in list(self.open.values()):
            if tracked.calls:
                tracked.calls = [call for call in tracked.calls if not call.has_returned()]
                self._has_looked_for_writers = False  # The file may have been opened since that look.
            if not tracked.calls:
                with suppress(OSError):  # A folder above it is shut just now.
                    self._settle(tracked, is_last=False)
            if time.monotonic() > until:
                return
            self._pause()

    def _settle(self, tracked: TrackedPath, *, is_last: bool) -> None:
        with ExitStack() as stack:
            status: os.stat_result | None
            if tracked.held is not None and self._was_replaced(tracked):
                descriptor, status, is_last = tracked.held, os.fstat(tracked.held), True
            else:
                descriptor, status = stack.enter_context(self._opened(tracked.path))
            if status is None:
                self._note_result(tracked, None, None)
            elif not stat.S_ISREG(status.st_mode):
                self._note_result(tracked, _state_of_other(descriptor, status), status)
            else:
                file = stack.enter_context(_reading(descriptor, status))
                if is_last or not self._is_being_written(tracked, file, status):
                    self._note_file(tracked, file)
                else:
                    self._hold(tracked, descriptor)

    def _is_being_written(self, tracked: TrackedPath, file: int, status: os.stat_result) -> bool:
        has_a_writer = leases.has_a_writer(file)
        if has_a_writer is False:
            return False
        if has_a_writer and tracked.had_a_writer is False:
            return True
        if not self._has_looked_for_writers:  # The writer may be one of the owner's programs.
            self._open_inodes, self._has_looked_for_writers = self._view.open_for_writing(), True
        return self._open_inodes is None or status.st_ino in self._open_inodes

    def _note_file(self, tracked: TrackedPath, file: int) -> None:
        status, data = os.fstat(file), b""
        is_unread = tracked.before is not None and (status.st_size > SMALL_BYTES or bool(tracked.before.reason))
        if is_unread and stamp_of(status) == tracked.stamp_before:
            state = tracked.before
        elif status.st_size <= MAX_RESULT_BYTES or repository.is_index(tracked.path):
            state, data = _read(tracked.path, file, status)
        else:
            state = _file_state("", file, status)  # It is hashed once, at the end.
        if repository.is_object(tracked.path) or self._result_bytes + len(data) > MAX_RESULTS_BYTES:
            data = b""
        self._note_result(tracked, state, status, data)

    def _note_result(
        self, tracked: TrackedPath, state: PathState | None, status: os.stat_result | None, data: bytes = b""
    ) -> None:
        self._result_bytes += len(data) - len(tracked.result)
        tracked.after, tracked.stamp, tracked.result, tracked.calls = state, stamp_of(status), data, []
        self._let_go(tracked)
        self.open.pop(tracked.path, None)
        if _was_shared(tracked):
            self._writer.add(Entry.SHARED, tracked.number)
        is_unchanged = states.are_identical(tracked.before, state)
        if is_unchanged and (state is None or tracked.is_linked):
            self._drop(tracked)
            return
        if state and not state.digest:
            state = _OVERWRITTEN
        inode = status.st_ino if status else 0
        self._writer.add(Entry.AFTER, tracked.number, states.to_json(state), inode, time.time_ns(), tracked.was_renamed)

    def _hold(self, tracked: TrackedPath, descriptor: int) -> None:
        tracked.seen_open_at = time.monotonic()
        if tracked.held is None and self._held_files < MAX_HELD_FILES:
            tracked.held = os.dup(descriptor)
            self._held_files += 1
        self.open[tracked.path] = self.open.pop(tracked.path)  # The others come first next time.

    def _let_go(self, tracked: TrackedPath) -> None:
        if tracked.held is not None:
            os.close(tracked.held)
            tracked.held = None
            self._held_files -= 1

    def _was_replaced(self, tracked: TrackedPath) -> bool:
        if tracked.held is None:
            return False
        status = self._coverage.status_of(tracked.path)
        return status is None or not os.path.samestat(status, os.fstat(tracked.held))

    def forget(self, paths: Iterable[str]) -> None:
        wanted = set(paths)
        if wanted:
            self._writer.add(Entry.FORGOTTEN, sorted(wanted))
        for tracked in [each for each in self._every.values() if each.path in wanted]:
            self._drop(tracked)

    def _drop(self, tracked: TrackedPath) -> None:
        self._let_go(tracked)
        del self._every[tracked.number]
        if self._newest.get(tracked.path) is tracked:
            del self._newest[tracked.path]
            self.open.pop(tracked.path, None)
        self._result_bytes -= len(tracked.result)
        self._writer.add(Entry.DROP, tracked.number)
        if tracked.before and tracked.before.digest.startswith(IN_A_FILE):
            os.unlink(os.path.join(self._writer.folder, str(tracked.number)))
            self._file_bytes -= tracked.before.size

    def finish(self) -> None:
        """Settle everything, now that the command has gone, and save its results."""
        for tracked in list(self.open.values()):
            try:
                self._settle(tracked, is_last=True)
            except OSError:
                self._note_result(tracked, PathState(SKIPPED, reason=states.UNREADABLE), None)
        for tracked in list(self._every.values()):
            if tracked.after is None or not tracked.after.is_file:
                continue
            with suppress(OSError):  # Undo needs neither, unless the file is changed again.
                if not tracked.after.digest:
                    self._hash(tracked, tracked.after)
                elif len(tracked.result) == tracked.after.size:
                    self._writer.add_content(tracked.after.digest, tracked.result)

    def _hash(self, tracked: TrackedPath, state: PathState) -> None:
        with self._opened(tracked.path) as (descriptor, status):
            if status is None or not is_as_stamped(status, tracked.stamp):
                return
            with _reading(descriptor, status) as file, open(file, "rb", closefd=False) as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
                if is_as_stamped(os.fstat(file), tracked.stamp):
                    self._note_result(tracked, state._replace(digest=digest), status)

    @contextmanager
    def _opened(self, path: str | None) -> Iterator[tuple[int, os.stat_result | None]]:
        descriptor = self._coverage.open(path) if path else None
        if descriptor is None:
            yield -1, None
            return
        try:
            yield descriptor, os.fstat(descriptor)
        finally:
            os.close(descriptor)


def _was_shared(tracked: TrackedPath) -> bool:
    """Tell whether another program may have written a file while the command had it open.

    Only the last to close a database removes its log, so the other program has been at work if that is gone.
    """
    if not tracked.had_a_writer:
        return False
    open_for = tracked.seen_open_at - tracked.opened_at
    closed_last = open_for > 0 and tracked.after is None and tracked.path.endswith("-wal")
    return closed_last or open_for > MOMENT_SECONDS


def stamp_of(status: os.stat_result | None) -> Stamp:
    if status is None:
        return None
    if stat.S_ISDIR(status.st_mode):  # Its times follow its entries, which have records of their own.
        return status.st_ino, status.st_mode, 0, 0, 0
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_as_stamped(status: os.stat_result | None, stamp: Stamp) -> bool:
    """Compare all but the last time of a stamp, which a new link or owner changes too."""
    now = stamp_of(status)
    if now is None or stamp is None:
        return now is stamp
    return now[:-1] == stamp[:-1]


@contextmanager
def _reading(descriptor: int, status: os.stat_result) -> Iterator[int]:
    """Open the file that an O_PATH descriptor holds. One that its owner may not read is made readable for a moment."""
    link, flags = f"/proc/self/fd/{descriptor}", os.O_RDONLY | os.O_NONBLOCK
    try:
        file = os.open(link, flags)
    except PermissionError:
        os.chmod(link, stat.S_IMODE(status.st_mode) | stat.S_IRUSR)
        try:
            file = os.open(link, flags)
        finally:
            os.chmod(link, stat.S_IMODE(status.st_mode))
    try:
        yield file
    finally:
        os.close(file)


def _read(path: str, file: int, status: os.stat_result) -> tuple[PathState, bytes]:
    with open(file, "rb", closefd=False) as stream:
        data = stream.read(status.st_size)
    state = _file_state(hashlib.sha256(data).hexdigest(), file, status)._replace(size=len(data))
    if repository.is_index(path):
        state = state._replace(staged=repository.staged(data))
    return state, data


def _file_state(digest: str, file: int, status: os.stat_result) -> PathState:
    return PathState(digest, stat.S_IMODE(status.st_mode), status.st_size, attributes=disk.attributes_of(file))


def _state_of_other(descriptor: int, status: os.stat_result) -> PathState:
    if stat.S_ISLNK(status.st_mode):
        return PathState(disk.LINK + os.readlink("", dir_fd=descriptor))
    mode = stat.S_IMODE(status.st_mode)
    if stat.S_ISDIR(status.st_mode):
        return PathState(disk.FOLDER, mode, attributes=disk.attributes_of(f"/proc/self/fd/{descriptor}"))
    return PathState(disk.PIPE if stat.S_ISFIFO(status.st_mode) else disk.SOCKET, mode)


def _not_saved(status: os.stat_result, reason: str) -> PathState:
    return PathState(SKIPPED, stat.S_IMODE(status.st_mode), reason=reason, identity=str(status.st_ino))
