"""Linux's inotify tells which folders have changed, so that the others need not be looked at.

On Linux, the system tells which paths of a tree were written, so that a command need not wait for a whole scan.

It does not tell of a write through a hard link from elsewhere, so the scan after a command never relies on it.
"""

import ctypes
import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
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


_ENTRIES = MOVED_FROM | MOVED_TO | CREATE | DELETE
_WANTED = _ENTRIES | MODIFY | ATTRIB | CLOSE_WRITE
_CALL_FOR_A_SCAN = IS_FOLDER | OVERFLOW | IGNORED
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs", "overlay"}
"""Other file systems may be written by another machine or program, unannounced."""
_SHARE_OF_WATCHES = 0.25
"""The rest is left for the owner's editors."""

_open: set["Watch"] = set()


class Watch:
    """This watches the folders of one tree. After any failure it is closed, and knows nothing from then on."""

    def __init__(self, top: str) -> None:
        self._top, self._most = top, 0
        self._folders: dict[int, str] = {}
        self._mounts: list[tuple[str, str]] = []
        self._queue: Inotify | None = None
        if sys.platform == "linux":
            with suppress(OSError):
                self._most = int(int(Path("/proc/sys/fs/inotify/max_user_watches").read_bytes()) * _SHARE_OF_WATCHES)
                self._queue = Inotify()
                _open.add(self)

    def add(self, folder: str) -> None:
        """Watch a folder. This must come before it is listed."""
        if self._queue:
            try:
                self._folders[self._queue.add(folder, _WANTED)] = folder
            except (FileNotFoundError, NotADirectoryError, PermissionError):  # The scan cannot list it either.
                return
            except OSError:
                return self.close()
            if sum(len(watch._folders) for watch in _open) > self._most:
                self.close()

    def written(self) -> set[str] | None:
        """Give the paths that were written since this was last asked, with their folders, or None if it is unsure."""
        if not self._queue:
            return None
        earlier, self._mounts = self._mounts, _mounts_of(self._top)
        paths: set[str] = set()
        is_sure = earlier == self._mounts
        for event in self._queue.drain():
            is_sure = is_sure and not event.mask & _CALL_FOR_A_SCAN
            if event.mask & IGNORED:
                self._folders.pop(event.watch, None)
            elif folder := self._folders.get(event.watch):
                paths.update((folder, os.path.join(folder, event.name)))
        if any(kind not in _LOCAL for _, kind in self._mounts):
            self.close()
        return paths if is_sure and self._queue else None

    def close(self) -> None:
        if self._queue:
            self._queue.close()
        self._queue, self._folders = None, {}
        _open.discard(self)


def _mounts_of(top: str) -> list[tuple[str, str]]:
    """List the place and kind of the file system that holds a tree, and of those that are mounted in it."""
    holder, inside = ("", ""), []
    with suppress(OSError):
        for line in Path("/proc/self/mounts").read_bytes().splitlines():
            _, escaped, kind, _ = line.split(b" ", 3)
            place = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), escaped))
            if f"{top}/".startswith(place.rstrip("/") + "/") and len(place) >= len(holder[0]):
                holder = place, os.fsdecode(kind)
            elif place.startswith(top.rstrip("/") + "/"):
                inside.append((place, os.fsdecode(kind)))
    return [holder, *inside]
