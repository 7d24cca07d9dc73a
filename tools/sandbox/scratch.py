"""A scratch holds a private home, /tmp and /dev/shm. A client's commands share one, unless they have more rights."""

import os
import tempfile
import threading
import time
from collections.abc import Iterable

from hermesbridge.lib import files, program
from hermesbridge.storage import data_folder
from tools.fs import trees
from tools.models import workbench_settings
from tools.sandbox.caps import KEPT_DISK_BYTES, MEGABYTE, DeletedFile

FOLDER = "sandbox"
_REST = 20
"""After measuring a scratch, the bridge waits this many times as long as that took before it measures again."""
_QUICK_SECONDS, _TRUSTED_SECONDS = 0.01, 60
"""A measurement that was not quick is trusted for a while, unless the disk has lost enough room to cast doubt on it."""


class Scratch:
    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="scratch-", dir=top())
        self.home, self.tmp, self.shm = (os.path.join(self.path, name) for name in ("home", "tmp", "shm"))
        self._device = os.stat(self.path).st_dev
        self.overflow = ""
        """Why it is too large, in a sentence or two, once it is. It is then never used again."""
        self._measure_at = self._trusted_until = 0.0
        self._bytes = self._free_bytes = 0

    def prepare(self) -> None:
        for folder in (self.home, self.tmp, self.shm):
            os.makedirs(folder, exist_ok=True)
            os.chmod(folder, 0o700)

    def measure(self, deleted: Iterable[DeletedFile] = ()) -> bool:
        """Tell whether it has outgrown `sandbox_megabytes` or its disk, with the deleted files that are still open."""
        if self.overflow:
            return True
        began, free = time.monotonic(), files.room(top())
        megabytes = workbench_settings().sandbox_megabytes
        most = megabytes * MEGABYTE
        is_tight = free < KEPT_DISK_BYTES
        if is_tight:
            most = min(most, max(free, MEGABYTE))
        is_in_doubt = self._bytes + max(self._free_bytes - free, 0) > most
        is_due = began >= self._measure_at and (is_in_doubt or began >= self._trusted_until)
        if is_due or (is_tight and is_in_doubt):
            self._count(began, free)
        size = self._bytes + sum(file.size for file in deleted if file.device == self._device)
        if size > megabytes * MEGABYTE:
            self.overflow = (
                f"The private home, /tmp and /dev/shm outgrew {megabytes:,} MB, and were emptied. The "
                f"owner can raise that with `{program.NAME} config set sandbox_megabytes {megabytes * 2}`."
            )
        elif size > most:
            self.overflow = (
                f"The private home, /tmp and /dev/shm were emptied, because the disk of {top()} is nearly full. "
                "The owner must free some space there."
            )
        return bool(self.overflow)

    def _count(self, began: float, free: int) -> None:
        worked = time.thread_time()
        self._bytes, self._free_bytes = trees.size(self.path), free
        slow_by = max(time.thread_time() - worked - _QUICK_SECONDS, 0)
        self._measure_at = time.monotonic() + _REST * slow_by
        self._trusted_until = began + _TRUSTED_SECONDS if slow_by else began


_shared: dict[tuple[str, int], Scratch] = {}
_lock = threading.Lock()


def top() -> str:
    return os.path.realpath(data_folder.folder(FOLDER))


def shared(client_id: int) -> Scratch:
    """Give the scratch that lasts from one of a client's commands to the next."""
    with _lock:
        key = (top(), client_id)
        if key not in _shared or _shared[key].overflow:
            _shared[key] = Scratch()
        return _shared[key]


def clear() -> None:
    """Remove what the last server left, without holding up this one's start."""
    folder = data_folder.path() / FOLDER
    left = [os.path.join(folder, name) for name in os.listdir(folder)] if folder.is_dir() else []
    threading.Thread(target=lambda: list(map(trees.remove, left)), name="clear", daemon=True).start()


def remove_all() -> None:
    """Remove the last server's scratches now, since their disk is full."""
    for folder in (data_folder.path() / FOLDER).glob("scratch-*"):
        trees.remove(str(folder))
