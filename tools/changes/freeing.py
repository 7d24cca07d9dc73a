"""Deleting many files without waiting for the disk to take their room back, which is nine tenths of the time.

Linux frees a file only when its last descriptor is closed. So each is held while its name goes, and is then closed in
another thread.
"""

import logging
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from hermesbridge.background import pools
from hermesbridge.lib import descriptors

logger = logging.getLogger(__name__)

pool = pools.Pool("freeing", 1)

_turn = threading.Lock()
"""Only one set of files is held at a time, in at most a quarter of the descriptors."""


@contextmanager
def later(paths: Sequence[str]) -> Iterator[None]:
    """Wrap the deleting of these files. Any that cannot be held is freed at once, as usual."""
    with ExitStack() as held:
        if _turn.acquire(blocking=False):
            held.callback(_turn.release)
            _hold(paths[: descriptors.budget() // 4], held)
        yield
        _close_elsewhere(held.pop_all())


def _hold(paths: Sequence[str], held: ExitStack) -> None:
    if sys.platform != "linux":
        return
    try:
        for path in paths:
            with suppress(FileNotFoundError):
                if os.major(os.lstat(path).st_dev):  # Only on a disk: NFS would give a held file a visible name.
                    held.callback(os.close, os.open(path, os.O_PATH | os.O_NOFOLLOW))
    except OSError as error:  # The deleting itself may need the last descriptor.
        logger.info("Deleted files are freed at once, since they could not be held: %s", error)
        held.close()


def _close_elsewhere(held: ExitStack) -> None:
    try:
        pool.submit(held.close)
    except RuntimeError:  # No thread could be started.
        held.close()
