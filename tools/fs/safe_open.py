"""Opening a path that has been checked, so that a link swapped in since the check cannot redirect it.

On POSIX the path is walked one name at a time, following no link. Windows cannot do that, so there the path is
resolved again after opening, which narrows the window without closing it.
"""

import ctypes
import errno
import os
import stat
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import BinaryIO

CAN_WALK = os.open in os.supports_dir_fd
START_BYTES = 1024 * 1024

_OPENAT2, _RESOLVE_NO_SYMLINKS, _AT_CWD = 437, 0x04, -100
_NO_LINK = getattr(os, "O_NOFOLLOW", 0)
# Passing through a folder needs no right to list it, where the system can express that.
_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | getattr(os, "O_DIRECTORY", 0) | _NO_LINK
# Without O_NONBLOCK, opening a FIFO waits for a writer.
_READ = os.O_RDONLY | _NO_LINK | sum(getattr(os, flag, 0) for flag in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))


@contextmanager
def parent_of(real: str) -> Iterator[tuple[int | None, str]]:
    """A `dir_fd` and the name to use with it, for a path that holds no link."""
    if not CAN_WALK:
        _require_unchanged(real)
        yield None, real
        return
    folder, _, name = real.rpartition("/")
    descriptor = _open_folder(folder)
    try:
        yield descriptor, name or "."
    finally:
        os.close(descriptor)


def _open_folder(real: str) -> int:
    if sys.platform == "linux":
        # After a failure the walk decides: it takes longer paths, and works where this call is missing or forbidden.
        with suppress(OSError):
            return open_without_links(_AT_CWD, real or "/", _THROUGH)
    descriptor = os.open("/", _THROUGH)
    try:
        for folder in real.split("/")[1:]:
            descriptor, above = os.open(folder, _THROUGH, dir_fd=descriptor), descriptor
            os.close(above)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def open_without_links(folder: int, path: str, flags: int) -> int:
    """Open a path from a folder's descriptor with one call of Linux's, which fails with ELOOP at any link."""
    name = os.fsencode(path)
    if b"\0" in name:
        raise ValueError("embedded null byte")
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    return system_call(_OPENAT2, folder, name, how, len(how))


def system_call(number: int, descriptor: int, second: int | bytes, third: int | bytes, fourth: int = 0) -> int:
    """Make a call of Linux's that Python lacks."""
    result = _syscall()(number, descriptor, second, third, fourth)
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))
    return result


@cache
def _syscall() -> Callable[..., int]:
    function = ctypes.CDLL(None, use_errno=True).syscall
    function.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long)
    return function


def open_file(real: str) -> BinaryIO:
    """Open a regular file to read. A folder raises IsADirectoryError; a FIFO or device is not even opened."""
    with parent_of(real) as (folder, name):
        return open(open_in(folder, name, os.stat(name, dir_fd=folder, follow_symlinks=False)), "rb")


def open_in(folder: int | None, name: str, status: os.stat_result) -> int:
    """Do as `open_file` with what `parent_of` gave and the status found there, and give a bare descriptor."""
    _require_regular(status)
    descriptor = os.open(name, _READ, dir_fd=folder)
    try:
        _require_regular(os.fstat(descriptor))
        if folder is None:
            _require_unchanged(name)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def read_start(real: str, limit: int = START_BYTES) -> bytes:
    """Read the start of a regular file. Anything else is empty."""
    try:
        with open_file(real) as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size))
    except OSError:
        return b""


@contextmanager
def scan_folder(real: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    with parent_of(real) as (folder, name):
        descriptor = None if folder is None else os.open(name, _READ | os.O_DIRECTORY, dir_fd=folder)
    try:
        with os.scandir(real) if descriptor is None else os.scandir(descriptor) as entries:
            yield entries
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "It is a folder")
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, "It is a link that loops, or that was put there just now")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "It is a pipe, socket or device, not a regular file")


def _require_unchanged(real: str) -> None:
    if os.path.normcase(os.path.realpath(real)) != os.path.normcase(real):
        raise OSError(errno.ELOOP, "A link was put into the path just now")
