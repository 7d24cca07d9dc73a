"""The diversion turns a call that would write a file which other programs run unasked to that file's draft.

Each method gives what the witness must do in the call's place, or None if the call can go on as it is.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tools.access.known_content import MAX_BYTES
from tools.changes import sqlite_files
from tools.fs import disk, leases
from tools.fs.disk import FileContent, Symlink
from tools.witness.coverage import Coverage
from tools.witness.drafts import Drafts
from tools.witness.listener import Call, Listener
from tools.witness.sandbox_view import SandboxView

Deed = Callable[[], int | None]
"""It gives the call's result, or None to let the call go on afterwards. An OSError is the call's own."""


class Refusal(OSError):
    """A call fails as it would on some file system."""

    def __init__(self, number: int) -> None:
        super().__init__(number, os.strerror(number))


class Move(NamedTuple):
    """Something that a rename moves."""

    source: str
    target: str
    status: os.stat_result


class Diversion:
    def __init__(self, listener: Listener, view: SandboxView, coverage: Coverage, drafts: Drafts) -> None:
        self._listener, self._view, self._coverage, self._drafts = listener, view, coverage, drafts

    def concerns(self, path: str) -> bool:
        return self._drafts.at(path) is not None or self._drafts.guards(path)

    def _is_a_file(self, path: str) -> bool:
        status = self._coverage.status_of(path)
        return status is not None and stat.S_ISREG(status.st_mode) and self._view.shows(path, status)

    def open(self, call: Call, path: str, flags: int, mode: int) -> Deed | None:
        if not self.concerns(path):
            return None
        database = sqlite_files.main_file(path)
        if self._drafts.at(database) is None and sqlite_files.is_database(database):
            # A draft shares no locks with the owner's programs. SQLite goes on to open it for reading.
            self._drafts.note_lost(database, "A database that other programs obey can only be read.")
            raise Refusal(errno.EROFS)
        if self._coverage.status_of(path) is None:
            return partial(self._create, call, path, flags, mode)
        only_reads = not flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC)  # As `flock` opens its file.
        return partial(self._reopen, call, path, flags) if self._is_a_file(path) and not only_reads else None

    def _create(self, call: Call, path: str, flags: int, mode: int) -> int:
        if not flags & os.O_CREAT:
            raise Refusal(errno.ENOENT)
        umask = int(Path(f"/proc/{call.thread}/status").read_bytes().partition(b"\nUmask:")[2].split()[0], 8)
        draft = self._drafts.begin(path, FileContent(b"", 0o600))
        try:
            return self._hand_over(call, draft, flags)
        finally:
            os.chmod(draft, stat.S_IMODE(mode) & ~umask)

    def _reopen(self, call: Call, path: str, flags: int) -> int:
        if flags & os.O_CREAT and flags & os.O_EXCL:
            raise Refusal(errno.EEXIST)
        return self._hand_over(call, self._draft_of(path), flags)

    def _hand_over(self, call: Call, draft: int, flags: int) -> int:
        opened = os.open(f"/proc/self/fd/{draft}", flags & 0x7FFFFFFF & ~(os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW))
        try:
            return self._listener.hand_over(call, opened, flags)
        finally:
            os.close(opened)

    def _draft_of(self, path: str) -> int:
        if (draft := self._drafts.at(path)) is not None:
            return draft
        content = disk.load(path, MAX_BYTES)
        if content is None:
            raise Refusal(errno.ENOENT)
        if len(content.data) > MAX_BYTES:
            raise Refusal(errno.EFBIG)
        return self._drafts.begin(path, content)

    def change(self, path: str, *, by_descriptor: bool = False) -> Deed | None:
        """Have a file truncated, or given an attribute, since an ACL can make it executable."""
        if not (self.concerns(path) and self._is_a_file(path)):
            return None
        return partial(self._before_a_change, path, by_descriptor=by_descriptor)

    def _before_a_change(self, path: str, *, by_descriptor: bool) -> None:
        if by_descriptor:  # A draft's descriptor would name a deleted file, so this is one of the host's file.
            raise Refusal(errno.EOPNOTSUPP)
        self._draft_of(path)

    def set_mode(self, path: str, mode: int) -> Deed | None:
        if not (self.concerns(path) and self._is_a_file(path)):
            return None
        if self._drafts.at(path) is None and not mode & ~os.lstat(path).st_mode & stat.S_IXUSR:
            return None
        return partial(self._set_mode, path, mode)

    def _set_mode(self, path: str, mode: int) -> int:
        os.chmod(self._draft_of(path), stat.S_IMODE(mode))
        return 0

    def make_symlink(self, call: Call, path: str) -> Deed | None:
        if not self._drafts.guards(path) or self._coverage.status_of(path):
            return None
        return partial(self._make_symlink, path, Symlink(self._listener.read_path(call, call.arguments[0])))

    def _make_symlink(self, path: str, link: Symlink) -> int | None:
        if self._drafts.passes(path, link):
            self._drafts.read_anew()
            return None
        self._drafts.begin(path, link)
        return 0

    def remove(self, path: str) -> Deed | None:
        if self._drafts.at(path) is not None:
            return partial(self._remove, path)
        if self._drafts.guards(path) and os.path.islink(path):  # What it leads to is then no longer run.
            self._drafts.read_anew()
        return None

    def _remove(self, path: str) -> int:
        """In the sandbox, nothing that has a mount on it can be removed or renamed."""
        with ExitStack() as held:
            os.unlink(os.path.basename(path), dir_fd=self._folder_of(path, held))
        self._drafts.drop(path)
        return 0

    def rename(self, call: Call, moves: list[Move], *, exchanges: bool) -> Deed | None:
        """The first of `moves` is what the call names, and the others lie in it."""
        first, lifted = moves[0], [move.source for move in moves if self._must_be_lifted(move)]
        is_a_folder = stat.S_ISDIR(first.status.st_mode)
        if is_a_folder:  # Drafts may also lie in folders that undo passes over.
            lifted = list(dict.fromkeys([*lifted, *self._drafts.below(first.source)]))
        if is_a_folder or stat.S_ISLNK(first.status.st_mode) or self._drafts.guards(first.target):
            self._drafts.read_anew()
        if not lifted and self._drafts.at(first.target) is None:
            return None
        if exchanges:
            raise Refusal(errno.EINVAL)
        if is_a_folder:
            return partial(self._before_a_folder_moves, call, lifted)
        return partial(self._rename, call, first.source, first.target, is_lifted=bool(lifted))

    def _must_be_lifted(self, move: Move) -> bool:
        if stat.S_IFMT(move.status.st_mode) in (stat.S_IFDIR, stat.S_IFSOCK):
            return False
        if self._drafts.at(move.source) is not None:
            return True
        if not self._drafts.guards(move.target) or not self._view.shows(move.source, move.status):
            return False
        if not stat.S_ISLNK(move.status.st_mode) and self._drafts.is_the_same_place(move.source, move.target):
            return False
        if stat.S_ISFIFO(move.status.st_mode):
            raise Refusal(errno.EPERM)
        if move.status.st_size > MAX_BYTES:
            raise Refusal(errno.EFBIG)
        if not self._drafts.passes(move.target, disk.load_node(move.source, MAX_BYTES)):
            return True
        if stat.S_ISLNK(move.status.st_mode) or self._drafts.guards(move.source):
            return False
        return leases.is_being_written(move.source) or move.status.st_nlink > 1  # The command could write on.

    def _before_a_folder_moves(self, call: Call, lifted: list[str]) -> None:
        """The call itself moves the folder, since only the sandbox knows which ones must stay. The mounts go along."""
        for path in lifted:
            self._drafts.lift(path, call)
        self._drafts.read_anew()

    def _rename(self, call: Call, source: str, target: str, *, is_lifted: bool) -> int:
        if source == target:
            return 0
        replaced = self._drafts.beneath(target)
        with ExitStack() as held:
            folders = {"src_dir_fd": self._folder_of(source, held), "dst_dir_fd": self._folder_of(target, held)}
            if is_lifted:
                self._drafts.lift(source, call)
            try:
                os.rename(os.path.basename(source), os.path.basename(target), **folders)
            except OSError:
                if is_lifted:
                    self._drafts.set_down(source, source, None)
                raise
        if is_lifted:
            self._drafts.set_down(source, target, replaced)
        else:
            self._drafts.drop(target)
        return 0

    def _folder_of(self, path: str, held: ExitStack) -> int:
        """Open a path's folder as the command sees it, so that its mounts have their say."""
        folder = self._view.open(os.path.dirname(path), os.O_PATH)
        held.callback(os.close, folder)
        return folder
