"""How much more a disk takes."""

import os
import shutil
import sys

_BYTES_FOR_EACH_FILE = 64 * 1024
"""A disk that can hold few more files is as good as full. Each that it can still hold counts for this much."""


def room(path: str | os.PathLike[str]) -> int:
    """Give the bytes that are free on the disk that holds a path."""
    if sys.platform == "win32":
        return shutil.disk_usage(path).free
    disk = os.statvfs(path)
    free = disk.f_bavail * disk.f_frsize
    if not disk.f_files:  # It has no limit on files.
        return free
    return min(free, disk.f_favail * _BYTES_FOR_EACH_FILE)
