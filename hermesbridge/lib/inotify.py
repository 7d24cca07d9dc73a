"""Linux's inotify tells which folders have changed, so that the others need not be looked at."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

# These are from <sys/inotify.h>.
MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
DELETE_SELF, MOVE_SELF, OVERFLOW, IGNORED, IS_FOLDER = 0x400, 0x800, 0x4000, 0x8000, 0x40000000
_ONLY_A_FOLDER, _FOLLOW_NO_LINK = 0x1000000, 0x2000000

_HEAD = struct.Struct("iIII")


class Event(NamedTuple):
    watch: int
    mask: int
    name: str
    """This is the entry that changed. It is empty for the watched folder itself."""


class Inotify:
    """This is one queue of events. Making it, and adding to it, raise OSError at the system's limits."""

    def __init__(self) -> None:
        self._system = ctypes.CDLL(None, use_errno=True)
        self._descriptor = _checked(self._system.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, folder: str, mask: int) -> int:
        """Watch a folder's entries. A folder has the same number by whichever path it is added."""
        mask |= _ONLY_A_FOLDER | _FOLLOW_NO_LINK
        return _checked(self._system.inotify_add_watch(self._descriptor, os.fsencode(folder), mask))

    def remove(self, watch: int) -> None:
        self._system.inotify_rm_watch(self._descriptor, watch)

    def drain(self) -> Iterator[Event]:
        """Give the events that wait. One with `OVERFLOW` means that some were lost."""
        with suppress(BlockingIOError):
            while data := os.read(self._descriptor, 1024 * 1024):
                at = 0
                while at < len(data):
                    watch, mask, _, length = _HEAD.unpack_from(data, at)
                    at += _HEAD.size + length
                    yield Event(watch, mask, os.fsdecode(data[at - length : at].rstrip(b"\0")))
                if len(data) < 512 * 1024:  # Or a program that never rests would keep this from ending.
                    return

    def close(self) -> None:
        os.close(self._descriptor)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
