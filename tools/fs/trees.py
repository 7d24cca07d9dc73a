"""Measuring and removing a folder that a command could write, however deep it is nested. No link is followed."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

LEAST_BYTES = 4096
"""An entry counts for at least this much, since empty files use a disk up too."""


class _Level(NamedTuple):
    """A folder on the way down, with the names in it that are still to be visited."""

    name: str
    status: os.stat_result
    waiting: list[str]


def size(top: str) -> int:
    """Give the room that a folder takes on its disk. What cannot be opened is left out."""
    return sum(max(status.st_blocks * 512, LEAST_BYTES) for _, _, status in _walk(top, unlock=False))


def remove(top: str) -> None:
    """Remove as much of a folder as possible. This never fails."""
    if sys.platform == "win32":
        shutil.rmtree(top, onerror=_remove_read_only)
        return
    for folder, name, status in _walk(top, unlock=True):
        with suppress(OSError):
            if stat.S_ISDIR(status.st_mode):
                os.rmdir(name, dir_fd=folder)
            else:
                os.unlink(name, dir_fd=folder)
    with suppress(OSError):
        os.rmdir(top)


def _remove_read_only(_function: object, path: str, _error: object) -> None:
    with suppress(OSError):
        os.chmod(path, stat.S_IWRITE)
        os.unlink(path)


def _walk(top: str, *, unlock: bool) -> Iterator[tuple[int, str, os.stat_result]]:
    """Give each entry with a descriptor of the folder that holds it. A folder comes after what is in it.

    Only one folder is open at a time, and no whole path is used, so neither limit bounds the depth.
    """
    try:
        here, first = _enter(None, top, unlock=unlock)
    except OSError:
        return
    levels = [first]
    try:
        while levels[-1].waiting or len(levels) > 1:
            if levels[-1].waiting:
                name = levels[-1].waiting.pop()
                with suppress(OSError):
                    status = os.lstat(name, dir_fd=here)
                    if stat.S_ISDIR(status.st_mode):
                        below, level = _enter(here, name, unlock=unlock)
                        os.close(here)
                        here = below
                        levels.append(level)
                    else:
                        yield here, name, status
                continue
            done = levels.pop()
            above = os.open("..", os.O_RDONLY, dir_fd=here)
            os.close(here)
            here = above
            if not os.path.samestat(os.fstat(here), levels[-1].status):
                return  # A running command has moved the folder, so the way up may lead anywhere.
            yield here, done.name, done.status
    except OSError:
        return
    finally:
        os.close(here)


def _enter(above: int | None, name: str, *, unlock: bool) -> tuple[int, _Level]:
    mode = os.lstat(name, dir_fd=above).st_mode
    if unlock and stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:  # Some tools leave read-only folders.
        with suppress(NotImplementedError, ValueError):  # It has become a link.
            os.chmod(name, stat.S_IRWXU, dir_fd=above, follow_symlinks=False)
    # By way of its own ".", so that a folder which could not be left again is not entered.
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
    try:
        level = _Level(name, os.stat(".", dir_fd=folder), os.listdir(folder))
    except OSError:
        os.close(folder)
        raise
    return folder, level
