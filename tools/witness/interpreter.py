"""The interpreter works out which paths a call would change, has the tracker save each, and asks the diversion."""

import ctypes
import errno
import os
import socket
import stat
import struct
from functools import partial

from tools.fs.paths import MAX_PATH_LENGTH
from tools.git import repository
from tools.witness import git_config
from tools.witness.calls import WRITING_FLAGS, Action, PathArguments
from tools.witness.coverage import Coverage
from tools.witness.diversion import Deed, Diversion, Move, Refusal
from tools.witness.drafts import Drafts
from tools.witness.listener import Call, Listener
from tools.witness.sandbox_view import AT_CWD, DELETED, SandboxView
from tools.witness.tracker import NoRoom, Tracker

MAX_PATH_BYTES = MAX_PATH_LENGTH - 100
"""Undo needs room for a hidden name beside each file."""

_AT_NO_FOLLOW, _AT_FOLDER, _AT_FOLLOW = 0x100, 0x200, 0x400
_NO_REPLACE, _EXCHANGE = 1, 2
_RESOLVE_IN_ROOT = 0x10
_HOW = struct.Struct("QQQ")
_MAX_ADDRESS_BYTES = 110


class CannotSave(Exception):
    """A call must not go on, because undo could not take it back."""

    def __init__(self, path: str, cause: OSError | NoRoom) -> None:
        self.path, self.cause = path, cause


class Interpreter:
    def __init__(
        self, listener: Listener, view: SandboxView, coverage: Coverage, tracker: Tracker, drafts: Drafts
    ) -> None:
        self._listener, self._view, self._coverage, self._tracker = listener, view, coverage, tracker
        self._drafts, self._diversion = drafts, Diversion(listener, view, coverage, drafts)
        self.calls = 0
        """How many calls could write. One on a device counts, since its path can be swapped for another."""
        self._is_first_call = True
        self.touches = 0
        self._refused: tuple[str, ...] = ()

    def refuse(self, paths: list[str]) -> None:
        """Make every write at or below these paths fail from now on."""
        self._refused = tuple({*self._refused, *(f"{path}/" for path in paths)})

    def prepare_for(self, call: Call) -> Deed | None:
        """Save what a call would change, and give what must be done in its place, if anything.

        An OSError is the call's own, as for a bad address.
        """
        kind = call.kind
        flags = call.arguments[kind.flags] if kind.flags is not None else 0
        match kind.action:
            case Action.OPEN:
                return self._open(call, flags, call.arguments[(kind.flags or 0) + 1])
            case Action.OPEN_HOW:
                self.calls += 1  # Its flags can be swapped as its path can.
                how = self._listener.read(call, flags, _HOW.size).ljust(_HOW.size, b"\0")
                flags, mode, resolve = _HOW.unpack(how)
                return self._open(call, flags, mode, in_root=bool(resolve & _RESOLVE_IN_ROOT))
            case Action.CREATE:
                return self._open(call, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, call.arguments[1])
            case Action.TRUNCATE | Action.SET_MODE | Action.SET_ATTRIBUTE:
                return self._change(call, self._path(call, 0, follows=kind.follows and not flags & _AT_NO_FOLLOW))
            case Action.SET_TIMES:
                self._tracker.touch_again(self._path(call, 0, follows=not flags & _AT_NO_FOLLOW), call)
            case Action.MAKE_FOLDER:
                self._make(call, self._path(call, 0), is_folder=True)
            case Action.MAKE:
                self._make_a_node(call, self._path(call, 0))
            case Action.MAKE_SYMLINK:
                self._make(call, path := self._path(call, 0))
                return self._diversion.make_symlink(call, path)
            case Action.LINK:
                self._link(call, self._path(call, 0, follows=bool(flags & _AT_FOLLOW)), self._path(call, 1))
            case Action.REMOVE | Action.REMOVE_FOLDER:
                self._remove(call, path := self._path(call, 0))
                if kind.action is Action.REMOVE and not flags & _AT_FOLDER:
                    return self._diversion.remove(path)
            case Action.RENAME:
                return self._rename(call, self._path(call, 0), self._path(call, 1), flags)
            case Action.BIND:
                self._bind(call)
            case Action.CHROOT:
                self._view.has_other_roots = True
        return None

    def _path(self, call: Call, number: int, *, follows: bool = False, in_root: bool = False) -> str:
        arguments: PathArguments = call.kind.paths[number]
        descriptor, given = AT_CWD, ""
        if arguments.descriptor is not None:
            descriptor = ctypes.c_int(call.arguments[arguments.descriptor]).value
        if arguments.path is not None and call.arguments[arguments.path]:
            given = self._listener.read_path(call, call.arguments[arguments.path])
        path = self._view.resolve(call.thread, descriptor, given, follows=follows, in_root=in_root)
        if not (self._is_first_call and path == "/dev/tty"):  # So bash begins, before it runs anything.
            self.calls += 1
        self._is_first_call = False
        return path

    def _open(self, call: Call, flags: int, mode: int, *, in_root: bool = False) -> Deed | None:
        if not flags & WRITING_FLAGS or flags & os.O_PATH or flags & os.O_TMPFILE == os.O_TMPFILE:
            return None
        is_new = bool(flags & os.O_CREAT and flags & os.O_EXCL)
        path = self._path(call, 0, follows=not (is_new or flags & os.O_NOFOLLOW), in_root=in_root)
        if path.endswith(DELETED) and self._drafts.at(path.removesuffix(DELETED)) is not None:  # As by /dev/stdout.
            path = path.removesuffix(DELETED)
        if is_new:
            self._make(call, path)
        else:
            self._write(call, path, must_exist=not flags & os.O_CREAT)
        return self._diversion.open(call, path, flags, mode)

    def _change(self, call: Call, path: str) -> Deed | None:
        [named] = call.kind.paths
        self._write(call, path, must_exist=named.path is not None)
        if call.kind.action is Action.SET_MODE:
            return self._diversion.set_mode(path, call.arguments[(named.path or 0) + 1])
        return self._diversion.change(path, by_descriptor=named.path is None)

    def _write(self, call: Call, path: str, *, must_exist: bool) -> None:
        """A write in place changes the file under each of its names."""
        top = self._coverage.top_of(path)
        if top is None:
            return
        self._require_allowed(path)
        if path.endswith(DELETED) and self._tracker.has_linked(path.removesuffix(DELETED)):
            raise CannotSave(path, PermissionError(errno.EPERM, "It is undo's only copy of a deleted file"))
        status = self._status_of_existing(path) if must_exist and not path.endswith(DELETED) else self._status_of(path)
        if status and not self._view.shows(path, status):  # A mask is read-only.
            return
        if status and stat.S_ISDIR(status.st_mode):
            self._tracker.settle(until=float("inf"))  # What lies in it may be out of reach afterwards.
        self._touch(call, path, status)
        if status and status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
            for name in self._coverage.names_of(top, status.st_ino) - {path}:
                other = self._status_of(name) if self._coverage.covers(name) else None
                if other and os.path.samestat(other, status):
                    if self._drafts.guards(name) or self._drafts.guards(path):
                        self._drafts.note_lost(path, f"It is a hard link of {name}. Replace the file instead.")
                        raise Refusal(errno.EPERM)
                    self._touch(call, name, other)

    def _make(self, call: Call, path: str, *, is_folder: bool = False) -> None:
        if not self._coverage.covers(path, is_folder=is_folder):
            self._require_allowed(path)
        elif self._status_of(path) is None:  # Or else the call fails.
            self._require_allowed(path)
            self._touch(call, path, None)

    def _make_a_node(self, call: Call, path: str) -> None:
        if self._drafts.guards(path):  # A pipe has no content to show the owner.
            raise Refusal(errno.EPERM)
        self._make(call, path)

    def _link(self, call: Call, source: str, target: str) -> None:
        self._require_allowed(source)
        if self._diversion.concerns(source) or self._diversion.concerns(target):
            raise Refusal(errno.EXDEV)  # Programs then copy it.
        self._make(call, target)
        if self._coverage.top_of(source) and (status := self._status_of(source)):
            self._coverage.note_names(status.st_ino, source, target)

    def _remove(self, call: Call, path: str) -> None:
        self._require_allowed(path, with_all_below=True)
        status = self._status_of_existing(path) if self._coverage.covers(path) else None
        if status and self._view.shows(path, status):
            self._touch(call, path, status, removes=True)

    def _rename(self, call: Call, source: str, target: str, flags: int) -> Deed | None:
        self._require_allowed(source, with_all_below=True)
        if f"{target}/" in self._refused and not flags and git_config.is_being_saved(source, target):
            return self._save_settings(call, source, target)
        self._require_allowed(target, with_all_below=True)
        if not (self._coverage.top_of(source) and self._coverage.top_of(target)):  # No rename crosses a mount.
            return None
        moved, replaced = self._status_of_existing(source), self._status_of(target)
        if moved is None or not self._view.shows(source, moved):
            return None
        if replaced and (flags & _NO_REPLACE or not self._view.shows(target, replaced)):
            return None
        moves = self._move(call, source, target, moved, replaces=not flags & _EXCHANGE)
        if replaced and flags & _EXCHANGE:
            moves += self._move(call, target, source, replaced, replaces=False)
        return self._diversion.rename(call, moves, exchanges=bool(flags & _EXCHANGE))

    def _save_settings(self, call: Call, lock: str, path: str) -> Deed:
        """Let git save a configuration that is sealed, if it changes only what everyday work does."""
        status = self._status_of(path)
        saved = git_config.to_save(lock, path) if status and self._view.shows(path, status) else None
        if saved is None:
            raise Refusal(errno.EROFS)
        self._touch(call, path, status)
        return partial(git_config.save, lock, path, saved)

    def _move(self, call: Call, source: str, target: str, status: os.stat_result, *, replaces: bool) -> list[Move]:
        moved, is_folder = [(source, status)], stat.S_ISDIR(status.st_mode)
        if is_folder and any(self._coverage.covers(path, is_folder=True) for path in (source, target)):
            try:
                moved += self._coverage.below(source)
            except OSError as error:
                raise CannotSave(source, error) from None
        moves = [Move(path, target + path[len(source) :], its_status) for path, its_status in moved]
        for path, new_path, its_status in moves:
            if self._coverage.covers(new_path, is_folder=stat.S_ISDIR(its_status.st_mode)):
                if not repository.is_lock(path):  # Undo removes the new name, so it must bring back any old one.
                    self._save(call, path, its_status)
                self._touch(call, new_path, self._status_of(new_path), removes=replaces)
            else:
                self._touch(call, path, its_status)
            if its_status.st_nlink > 1:
                self._coverage.note_names(its_status.st_ino, new_path)
            if is_folder:
                self._listener.receive_all()
        return moves

    def _bind(self, call: Call) -> None:
        address = self._listener.read(call, call.arguments[1], min(call.arguments[2], _MAX_ADDRESS_BYTES))
        name = os.fsdecode(address[2:].partition(b"\0")[0])
        if name and address[:2] == struct.pack("H", socket.AF_UNIX):
            self._make(call, self._view.resolve(call.thread, AT_CWD, name, follows=False))

    def _require_allowed(self, path: str, *, with_all_below: bool = False) -> None:
        if not self._refused:
            return
        folder = f"{path}/"
        holds_one = with_all_below and any(refused.startswith(folder) for refused in self._refused)
        if holds_one or folder.startswith(self._refused):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def _status_of(self, path: str) -> os.stat_result | None:
        try:
            return self._coverage.status_of(path)
        except OSError as error:
            # The command could still get there, from a folder that it has open.
            if error.errno in (errno.EACCES, errno.ENAMETOOLONG) and not self._coverage.covers(path):
                return None
            raise CannotSave(path, error) from None

    def _status_of_existing(self, path: str) -> os.stat_result | None:
        """Make a call fail here if its path is empty. If it went on, it could meet a file that has come since."""
        if status := self._status_of(path):
            return status
        try:
            self._view.status_of(path)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise Refusal(error.errno or errno.ENOENT) from None
        except OSError:
            return None
        return self._status_of(path)

    def _touch(self, call: Call, path: str, status: os.stat_result | None, *, removes: bool = False) -> None:
        if self._coverage.covers(path, is_folder=status is not None and stat.S_ISDIR(status.st_mode)):
            self._save(call, path, status, removes=removes)

    def _save(self, call: Call, path: str, status: os.stat_result | None, *, removes: bool = False) -> None:
        try:
            if len(os.fsencode(path)) > MAX_PATH_BYTES:
                raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
            self._tracker.touch(path, call, removes=removes, is_new=status is None)
            self.touches += 1
            if status and not stat.S_ISDIR(status.st_mode):
                self._drafts.note_the_owners(path)
        except (OSError, NoRoom) as cause:
            raise CannotSave(path, cause) from None
