"""Small operations on files: writing one so that it survives a crash, and how much more its disk takes."""

import os
import shutil
import sys
from pathlib import Path

_BYTES_FOR_EACH_FILE = 64 * 1024
"""A disk that can hold few more files is as good as full. Each that it can still hold counts for this much."""


class StartedAfresh(OSError):
    """A file proved damaged while it was in use, and has been set aside. The next use makes a new one."""


def absolute(typed: str | Path) -> Path:
    """Give a path as the owner typed it, with `~` spelled out. Links stay as they are."""
    return Path(os.path.abspath(os.path.expanduser(typed)))


def holds(path: Path, data: bytes) -> bool:
    try:
        return path.is_file() and path.read_bytes() == data
    except OSError:
        return False


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Write a file so that a crash leaves the old bytes or the new, never a part."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        write_through(temporary, data)
        temporary.chmod(mode)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_through(path: Path, data: bytes) -> None:
    """Write a new, private file, which is on the disk when this returns."""
    with open(path, "xb", opener=private_opener) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def private_opener(path: str, flags: int) -> int:
    """Serve `open` as an `opener` that creates files only their owner can read."""
    return os.open(path, flags, 0o600)


def sync_folder(folder: Path) -> None:
    """Make a rename in this folder survive a power cut. Windows cannot open a folder, and journals renames."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def room(path: str | os.PathLike[str]) -> int:
    """Give the bytes that are free on the disk that holds a path."""
    if sys.platform == "win32":
        return shutil.disk_usage(path).free
    disk = os.statvfs(path)
    free = disk.f_bavail * disk.f_frsize
    if not disk.f_files:  # It has no limit on files.
        return free
    return min(free, disk.f_favail * _BYTES_FOR_EACH_FILE)
