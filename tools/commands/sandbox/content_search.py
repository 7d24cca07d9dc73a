"""The surveyor's search for files that hold a secret. It reads a file once, and again only after it has changed.

A folder in which nothing was found is remembered in a file, by a digest of its files' names and times. So the next
surveyor, as after a restart, need not read it again.
"""

import hashlib
import heapq
import os
import time
from contextlib import suppress
from pathlib import Path

from hermesbridge.lib import secret_shapes
from hermesbridge.lib.files import write_atomically
from tools.access import secret_content, settings_files

MAX_WAITING = 500_000
MAX_FOLDERS = 600_000
MAX_REMEMBERED = 100_000
_CLOCK_TICK_NANOSECONDS = 2_000_000_000


class ContentSearch:
    def __init__(self, memory: Path | None = None) -> None:
        self.holders: set[str] = set()
        """These paths held a secret when they were last read. They may be gone."""
        self._waiting: set[str] = set()
        self._newest_first: list[tuple[int, str]] = []
        self._noted: dict[str, tuple[int, int]] = {}
        """Each folder has its inode, and the time from which a change to a file in it is news."""
        self._memory, self._rules = memory, _digest_of_rules()
        self._clean: dict[str, None] = {}
        """These are the digests of folders that hold no secret, the oldest first."""
        self._unjudged: dict[str, str] = {}
        """These folders have such a digest, and files that wait."""
        if memory:
            with suppress(OSError, ValueError):
                self._clean = dict.fromkeys(memory.read_text(encoding="ascii").split())

    def has_work(self) -> bool:
        return bool(self._waiting)

    def note_folder(self, folder: str, inode: int, files: list[str]) -> None:
        """Queue those of a folder's files that have changed since it was last noted."""
        known_inode, since = self._noted.get(folder, (None, 0))
        if len(self._noted) > MAX_FOLDERS:
            self._noted.clear()
        settled_before = time.time_ns() - _CLOCK_TICK_NANOSECONDS
        self._noted[folder] = inode, settled_before
        statuses = {}
        for path in files:
            with suppress(OSError):
                statuses[path] = os.lstat(path)
        is_settled = all(status.st_ctime_ns < settled_before for status in statuses.values())
        if known_inode is None and statuses and is_settled:
            digest = self._digest(statuses)
            if digest in self._clean:
                return
            if len(self._waiting) + len(statuses) <= MAX_WAITING:
                self._unjudged[folder] = digest
        for path, status in statuses.items():
            is_news = known_inode != inode or status.st_ctime_ns >= since
            if is_news and 0 < status.st_size <= secret_content.MAX_BYTES:
                self.note_file(path, status.st_ctime_ns)

    def _digest(self, statuses: dict[str, os.stat_result]) -> str:
        versions = sorted((path, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in statuses.items())
        return hashlib.sha256(ascii((self._rules, versions)).encode()).hexdigest()[:32]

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
            if path in self.holders or not data:
                self._unjudged.pop(os.path.dirname(path), None)
        if self._unjudged and not self._waiting:
            self._remember()

    def _remember(self) -> None:
        self._clean |= dict.fromkeys(self._unjudged.values())
        self._unjudged.clear()
        if self._memory:
            with suppress(OSError):  # The next surveyor then reads those folders again.
                write_atomically(self._memory, "\n".join(list(self._clean)[-MAX_REMEMBERED:]).encode())


def _digest_of_rules() -> str:
    """What was remembered counts only while the code that tells a secret stays the same."""
    sources = (Path(str(module.__file__)).read_bytes() for module in (secret_shapes, secret_content, settings_files))
    return hashlib.sha256(b"".join(sources)).hexdigest()
