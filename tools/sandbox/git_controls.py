"""A repository's controls, the files that decide what git runs, as they are on the disk.

Every command needs those of every repository, so they are read again only once one of them has changed.
"""

import os
import stat
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from tools.fs import disk, safe_open
from tools.git import config
from tools.git.config import ControlKind

MAX_CACHED = 2000
MAX_CACHED_BYTES = 32 * 1024
"""A repository whose controls are larger is read for each command."""
_CLOCK_TICK_NANOSECONDS = 2_000_000_000
"""What changed more lately than this could change again without its times showing it."""

Version = tuple[int, ...]
_MISSING: Version = ()
_UNSETTLED: Version = (0,)


class SavedFile(NamedTuple):
    mode: int
    data: bytes
    """A file's content or a link's target. Of a large file, this is only the start."""
    size: int
    changed_at: int = 0
    """It tells two large files with the same start apart."""

    @property
    def is_whole(self) -> bool:
        return self.size == len(self.data)

    def as_json(self) -> list[Any]:
        return [self.mode, self.data.decode("latin-1"), self.size, self.changed_at]

    @classmethod
    def from_json(cls, fields: list[Any]) -> "SavedFile":
        return cls(fields[0], fields[1].encode("latin-1"), *fields[2:])


class Controls(NamedTuple):
    files: dict[str, SavedFile | None]
    """Each control, and what it held."""
    versions: dict[str, Version]

    def are_current(self) -> bool:
        """Tell whether none has changed since. A folder of hooks is among them, so a new hook counts."""
        if not self.versions:
            return False
        return all(was != _UNSETTLED and version(path) == was for path, was in self.versions.items())


_cache: dict[str, Controls] = {}
_lock = threading.Lock()


def of(git_folder: str) -> Controls:
    """Give a repository's controls. Do not change what this returns."""
    return _cached(git_folder, config.controls(git_folder))


def of_pointer(pointer: str) -> SavedFile | None:
    """Give what a file or link named `.git` holds."""
    return _cached(pointer, [(pointer, ControlKind.OTHER)]).files.get(pointer)


def _cached(key: str, controls: Iterable[tuple[str, ControlKind]]) -> Controls:
    known = _cache.get(key)
    if known and known.are_current():
        return known
    found = Controls({}, {})
    for path, kind in controls:
        found.versions[path] = version(path)
        found.files[path] = read(path, kind)
    if sum(len(file.data) for file in found.files.values() if file) <= MAX_CACHED_BYTES:
        with _lock:
            if len(_cache) >= MAX_CACHED:
                del _cache[next(iter(_cache))]
            _cache[key] = found
    return found


def version(path: str) -> Version:
    """Give numbers that any change to a path alters."""
    if not os.access(path, os.F_OK, follow_symlinks=False):  # Most are missing, and an exception is slow.
        return _MISSING
    try:
        status = os.lstat(path)
    except OSError:
        return _MISSING
    if time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NANOSECONDS:
        return _UNSETTLED
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def read(path: str, kind: ControlKind = ControlKind.OTHER) -> SavedFile | None:
    try:
        with safe_open.parent_of(path) as (parent, name):
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                target = os.fsencode(os.readlink(name, dir_fd=parent))
                return SavedFile(status.st_mode, target, len(target))
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return SavedFile(status.st_mode, b"", 0)
    data = safe_open.read_start(path, config.MAX_BYTES if kind is ControlKind.CONFIG else safe_open.START_BYTES)
    return SavedFile(status.st_mode, data, status.st_size, 0 if len(data) == status.st_size else status.st_ctime_ns)


def write(path: str, file: SavedFile | None) -> None:
    """Put a file or a link in place at one stroke. For anything else, or a part of a file, remove what is there."""
    with safe_open.parent_of(path) as (parent, name):
        draft = disk.hidden_name_beside(name)
        if file and stat.S_ISLNK(file.mode):
            os.symlink(file.data, draft, dir_fd=parent)
        elif file and stat.S_ISREG(file.mode) and file.is_whole:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as opened:
                opened.write(file.data)
                os.fchmod(opened.fileno(), stat.S_IMODE(file.mode))
        else:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=parent)
            return
        os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)


def open_up(folder: str) -> bool:
    """Give the owner their rights to a folder again. Say whether they lacked some, and have them now."""
    with suppress(OSError), safe_open.parent_of(os.path.join(folder, "entry")) as (descriptor, _):
        held = f"/proc/self/fd/{descriptor}"
        mode = stat.S_IMODE(os.stat(held).st_mode)
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(held, mode | stat.S_IRWXU)
            return True
    return False
