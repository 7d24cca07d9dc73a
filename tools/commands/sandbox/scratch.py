"""A scratch holds a private home, /tmp and /dev/shm. A client's commands share one, unless they have more rights."""

import os
import shutil
import tempfile
import threading
import time
from contextlib import suppress

from hermesbridge.storage import data_folder
from tools.commands import records
from tools.models import workbench_settings

FOLDER = "sandbox"
_REST = 20
"""After measuring a scratch, the bridge waits this many times as long as that took before it measures again."""
_QUICK_SECONDS, _TRUSTED_SECONDS = 0.01, 60
"""A measurement that was not quick is trusted for a while, unless the disk has lost enough room to cast doubt on it."""


class Scratch:
    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="scratch-", dir=top())
        self.home, self.tmp, self.shm = (os.path.join(self.path, name) for name in ("home", "tmp", "shm"))
        self.is_full = False
        self._measure_at = self._trusted_until = 0.0
        self._bytes = self._free_bytes = 0

    def prepare(self) -> None:
        for folder in (self.home, self.tmp, self.shm):
            os.makedirs(folder, exist_ok=True)
            os.chmod(folder, 0o700)

    def measure(self) -> bool:
        """Tell whether it has outgrown `sandbox_megabytes`. One that has is never used again."""
        if self.is_full or (began := time.monotonic()) < self._measure_at:
            return self.is_full
        most, free = workbench_settings().sandbox_megabytes * 1_000_000, shutil.disk_usage(top()).free
        if began >= self._trusted_until or self._bytes + max(self._free_bytes - free, 0) > most:
            worked = time.thread_time()
            self._bytes, self._free_bytes = _size(self.path), free
            self.is_full = self._bytes > most
            slow_by = max(time.thread_time() - worked - _QUICK_SECONDS, 0)
            self._measure_at = time.monotonic() + _REST * slow_by
            self._trusted_until = began + _TRUSTED_SECONDS * bool(slow_by)
        return self.is_full


_shared: dict[tuple[str, int], Scratch] = {}
_lock = threading.Lock()


def top() -> str:
    return os.path.realpath(data_folder.folder(FOLDER))


def shared(client_id: int) -> Scratch:
    """Give the scratch that lasts from one of a client's commands to the next."""
    with _lock:
        key = (top(), client_id)
        if key not in _shared or _shared[key].is_full:
            _shared[key] = Scratch()
        return _shared[key]


def clear() -> None:
    """Remove what the last server left, without holding up this one's start."""
    folder = data_folder.path() / FOLDER
    left = [os.path.join(folder, name) for name in os.listdir(folder)] if folder.is_dir() else []
    threading.Thread(target=lambda: list(map(records.remove_temporary, left)), name="clear", daemon=True).start()


def _size(folder: str) -> int:
    total, waiting = 0, [folder]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    total += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
    return total
