"""The surveyor's search for files that hold a secret. It reads a file once, and again only after it has changed."""

import heapq
import os
import time
from contextlib import suppress

from tools.access import secret_content

MAX_WAITING = 500_000
MAX_FOLDERS = 600_000
_CLOCK_TICK_NANOSECONDS = 2_000_000_000


class ContentSearch:
    def __init__(self) -> None:
        self.holders: set[str] = set()
        """These paths held a secret when they were last read. They may be gone."""
        self._waiting: set[str] = set()
        self._newest_first: list[tuple[int, str]] = []
        self._noted: dict[str, tuple[int, int]] = {}
        """Each folder has its inode, and the time from which a change to a file in it is news."""

    def has_work(self) -> bool:
        return bool(self._waiting)

    def note_folder(self, folder: str, inode: int, files: list[str]) -> None:
        """Queue those of a folder's files that have changed since it was last noted."""
        known_inode, since = self._noted.get(folder, (None, 0))
        if len(self._noted) > MAX_FOLDERS:
            self._noted.clear()
        self._noted[folder] = inode, time.time_ns() - _CLOCK_TICK_NANOSECONDS
        for path in files:
            with suppress(OSError):
                status = os.lstat(path)
                is_news = known_inode != inode or status.st_ctime_ns >= since
                if is_news and 0 < status.st_size <= secret_content.MAX_BYTES:
                    self.note_file(path, status.st_ctime_ns)

    def note_file(self, path: str, changed_at: int) -> None:
        if path not in self._waiting and len(self._waiting) < MAX_WAITING:
            self._waiting.add(path)
            heapq.heappush(self._newest_first, (-changed_at, path))

    def read(self, seconds: float) -> None:
        """Read the files that wait, for at most this long."""
        deadline = time.monotonic() + seconds
        while self._waiting and time.monotonic() < deadline:
            path = heapq.heappop(self._newest_first)[1]
            self._waiting.remove(path)
            data = secret_content.read(path)
            if secret_content.in_data(path, data):
                self.holders.add(path)
            elif data:  # One that could not be read may come back unchanged, with its folder.
                self.holders.discard(path)
