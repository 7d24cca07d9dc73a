"""The watcher tells which folders have changed, so that the others need not be looked at. It rests on Linux's inotify.

Scans and surveys share its one queue, and its watch on a folder. Each holds a `Subscription`, in which its own events
wait until it asks for them. No event tells of a write through a hard link from elsewhere.
"""

import errno
import logging
import os
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tools.fs.paths import is_inside, mount_table_path

if sys.platform == "linux":
    from inotify_simple import INotify, flags

    _ENTRIES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
    _WRITES = flags.CREATE | flags.MOVED_TO | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
    _ALWAYS = _ENTRIES | flags.ATTRIB | flags.MOVE_SELF | flags.ONLYDIR | flags.DONT_FOLLOW | flags.MASK_ADD

logger = logging.getLogger(__name__)

MOUNTS = Path("/proc/self/mounts")
MAX_WAITING_EVENTS = 16_384
SHARE_OF_WATCHES = 0.25
"""Scans may take this much of the user's watches, and so may surveys. The rest is left for the owner's editors."""

_MAX_WATCHES = Path("/proc/sys/fs/inotify/max_user_watches")
_NO_ROOM = "There is no room for another watch. The sysctl fs.inotify.max_user_watches allows more"
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs", "overlay"}
"""A file system of another kind is foreign: another machine or program may change it, with no event."""


class FolderEvent(NamedTuple):
    folder: str
    name: str
    """The entry that changed. It is empty for the folder itself."""
    is_about_a_folder: bool
    is_write: bool
    """The entry may hold something else now."""
    changes_entries: bool
    """The entry came or went."""


class MountTable:
    """Where the file systems are mounted, and of which of them every change is told."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self._mounts: list[tuple[str, bool]] = []
        for line in text.splitlines():
            _, escaped, kind, _ = line.split(b" ", 3)
            self._mounts.append((mount_table_path(escaped), os.fsdecode(kind) in _LOCAL))
        self._foreign = tuple(place for place, is_local in dict(self._mounts).items() if not is_local)

    def is_local(self, folder: str) -> bool:
        if not folder.startswith(self._foreign):  # This is asked for every folder, so the cheap test comes first.
            return bool(self._mounts)
        holder, answer = "", False
        for place, is_local in self._mounts:
            if not is_inside(folder, place):
                continue
            if len(place) >= len(holder):
                holder, answer = place, is_local
            elif not is_local:  # It was mounted later and further up, so it may cover the holder.
                answer = False
        return answer

    def has_foreign_in(self, top: str) -> bool:
        return any(is_inside(place, top) for place in self._foreign)


class Watcher:
    """Any thread may use it, through subscriptions of its own. Where there is no inotify, it watches nothing."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.mounts = MountTable(b"")
        self.subscriptions: list[Subscription] = []
        self.room = 0
        """How many folders each consumer may have watched."""
        self._holders: Counter[int] = Counter()
        self._queue: INotify | None = None
        if sys.platform != "linux":
            return
        try:
            most = int(_MAX_WATCHES.read_bytes())
            self._queue = INotify()
        except OSError as error:
            logger.warning("Folders cannot be watched, so each command waits for a walk of the roots: %s", error)
            return
        self.room = int(most * SHARE_OF_WATCHES)
        self._read_mounts()

    def close(self) -> None:
        if self._queue:
            self._queue.close()

    def hold(self, folder: str, *, with_writes: bool) -> int:
        """Watch a folder until it is released. It has the same number by whichever path it is held."""
        if not self._queue or not self.mounts.is_local(folder):
            raise OSError(errno.ENOTSUP, "Not every change to it would be told")
        try:
            number: int = self._queue.add_watch(folder, _ALWAYS | _WRITES if with_writes else _ALWAYS)
        except OSError as error:
            if error.errno == errno.ENOSPC:  # The system's own words would blame the disk.
                raise OSError(errno.ENOSPC, _NO_ROOM) from None
            raise
        self._holders[number] += 1
        return number

    def release(self, number: int) -> None:
        self._holders[number] -= 1
        if self._queue and not self._holders[number]:
            del self._holders[number]
            with suppress(OSError):  # A folder's watch goes when it does.
                self._queue.rm_watch(number)

    def hand_out(self) -> None:
        """Pass the events that wait in the queue to the subscriptions that they concern."""
        if not self._queue:
            return
        are_lost = self._read_mounts()  # No event tells of a disk that is mounted.
        for number, mask, _, name in self._queue.read(timeout=0):
            if mask & flags.Q_OVERFLOW:
                are_lost = True
            is_about_a_folder = bool(mask & flags.ISDIR) or not name
            for subscription in self.subscriptions:
                for folder in subscription.folders.get(number, ()):
                    event = FolderEvent(folder, name, is_about_a_folder, bool(mask & _WRITES), bool(mask & _ENTRIES))
                    subscription.note(event)
        if are_lost:
            for subscription in self.subscriptions:
                subscription.lose_events()

    def _read_mounts(self) -> bool:
        """Read the table of mounts, and tell whether it has changed."""
        try:
            text = MOUNTS.read_bytes()
        except OSError:  # No folder then counts as local.
            text = b""
        if text == self.mounts.text:
            return False
        self.mounts = MountTable(text)
        return True


class Subscription:
    """The folders that one reader has watched, and the events that it has not taken yet."""

    def __init__(self, watcher: Watcher, consumer: str) -> None:
        self.watcher = watcher
        self.folders: dict[int, tuple[str, ...]] = {}
        """The paths by which each watch was added."""
        self._consumer = consumer
        self._numbers: dict[str, int] = {}
        self._events: dict[FolderEvent, None] | None = None
        """None means that some are lost, as is all that happened before the subscription began."""
        with watcher.lock:
            watcher.subscriptions.append(self)

    def __contains__(self, folder: str) -> bool:
        return folder in self._numbers

    def add(self, folder: str, *, with_writes: bool) -> None:
        """Watch a folder, which must come before it is listed. Raise OSError if not every change would be told."""
        with self.watcher.lock:
            alike = [each for each in self.watcher.subscriptions if each._consumer == self._consumer]
            if folder not in self and sum(len(each._numbers) for each in alike) >= self.watcher.room:
                raise OSError(errno.ENOSPC, _NO_ROOM)
            number = self.watcher.hold(folder, with_writes=with_writes)
            self.remove(folder)
            self._numbers[folder] = number
            self.folders[number] = (*self.folders.get(number, ()), folder)

    def remove(self, folder: str) -> None:
        if folder not in self:
            return
        with self.watcher.lock:
            number = self._numbers.pop(folder)
            others = tuple(each for each in self.folders.pop(number) if each != folder)
            if others:
                self.folders[number] = others
            self.watcher.release(number)

    def take(self) -> list[FolderEvent] | None:
        """Give what has happened since this was last asked, or None if anything may have."""
        with self.watcher.lock:
            self.watcher.hand_out()
            events, self._events = self._events, {}
        return None if events is None else list(events)

    def note(self, event: FolderEvent) -> None:
        if self._events is None:
            return
        self._events[event] = None
        if len(self._events) > MAX_WAITING_EVENTS:
            self.lose_events()

    def lose_events(self) -> None:
        self._events = None

    def close(self) -> None:
        for folder in list(self._numbers):
            self.remove(folder)
        with self.watcher.lock:
            self.watcher.subscriptions.remove(self)
