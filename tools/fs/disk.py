"""Single operations on a checked path, none of which follows a link."""

import errno
import hashlib
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from tools.fs import safe_open

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL, errno.EMLINK)


@dataclass(frozen=True)
class Content:
    data: bytes = field(repr=False)
    mode: int | None
    """The file's mode, or None for a new file, which gets what the umask allows."""
    executable: bool = False
    """Whether a new file is to be executable."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def made_executable(self, executable: bool | None) -> "Content":
        if executable is None:
            return self
        if self.mode is None:
            return replace(self, executable=executable)
        return replace(self, mode=self.mode | (self.mode & 0o444) >> 2 if executable else self.mode & ~0o111)


def load(path: str, limit: int) -> Content | None:
    """None if there is no such file. Of a longer one, `limit` bytes and one more."""
    try:
        with safe_open.open_file(path) as file:
            status = os.fstat(file.fileno())
            return Content(file.read(min(limit, status.st_size) + 1), stat.S_IMODE(status.st_mode))
    except FileNotFoundError:
        return None


def digest_of(path: str) -> str | None:
    """None if there is no such file, and empty if something is there that cannot be read."""
    try:
        with safe_open.open_file(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[arg-type]
    except FileNotFoundError:
        return None
    except OSError:
        return ""


def create(path: str, content: Content, *, owned_like: str) -> None:
    """Write a new file through to the disk, with the owner of a neighbour if that exists and the system allows it."""
    mode = 0o600 if content.mode is not None else 0o777 if content.executable else 0o666
    with safe_open.parent_of(path) as (folder, name), open(os.open(name, _CREATE, mode, dir_fd=folder), "wb") as file:
        file.write(content.data)
        file.flush()
        if folder is not None:
            with suppress(OSError):
                old = os.stat(os.path.basename(owned_like), dir_fd=folder, follow_symlinks=False)
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
        if content.mode is not None:
            os.chmod(name if folder is None else file.fileno(), content.mode)
        os.fsync(file.fileno())


def link(path: str, neighbour: str) -> None:
    """Give a file a second name in its folder, never replacing one. Without hard links, it loses the first."""
    with safe_open.parent_of(path) as (folder, name):
        other = neighbour if folder is None else os.path.basename(neighbour)
        try:
            if folder is None:  # On Windows, each value of follow_symlinks is refused by some version of Python.
                os.link(name, other)
            else:
                os.link(name, other, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS or os.path.lexists(neighbour):
                raise
            os.rename(name, other, src_dir_fd=folder, dst_dir_fd=folder)


def rename(path: str, neighbour: str) -> None:
    with safe_open.parent_of(path) as (folder, name):
        other = neighbour if folder is None else os.path.basename(neighbour)
        os.replace(name, other, src_dir_fd=folder, dst_dir_fd=folder)


def remove(path: str) -> None:
    if os.path.lexists(path):
        with safe_open.parent_of(path) as (folder, name):
            if folder is None:  # Windows keeps a read-only file from being deleted.
                os.chmod(name, stat.S_IREAD | stat.S_IWRITE)
            os.unlink(name, dir_fd=folder)


def missing_folders(path: str) -> list[str]:
    """The folders that a file needs and lacks, outermost first."""
    missing: list[str] = []
    while (above := os.path.dirname(path)) != path and not os.path.lexists(above):
        missing.insert(0, path := above)
    return missing


def make_folder(path: str) -> None:
    with safe_open.parent_of(path) as (folder, name):
        os.mkdir(name, dir_fd=folder)


def remove_empty_folders(outermost_first: Sequence[str]) -> None:
    for path in reversed(outermost_first):
        with suppress(OSError), safe_open.parent_of(path) as (folder, name):
            os.rmdir(name, dir_fd=folder)


@dataclass(frozen=True)
class FileWrite:
    path: str
    before: Content | None
    after: Content | None
