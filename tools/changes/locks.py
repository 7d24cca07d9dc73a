"""The lock of a root, which keeps a scan from seeing a patch or an undo half written.

Roots that nest share one. Whoever also needs the journal's lock takes that first.
"""

import hashlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from hermesbridge.errors import BridgeError
from hermesbridge.storage import data_folder
from tools.access.paths import PathAccess
from tools.fs.paths import is_inside

WAIT_SECONDS = 20

# The file locks alone would do, but those who wait for one poll.
_turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


@contextmanager
def roots_of(paths: Iterable[str], seconds: float = WAIT_SECONDS) -> Iterator[None]:
    """Hold the locks of the roots that these paths lie in, in every process, or raise `busy`."""
    outermost_first = sorted((root.real for root in PathAccess(None).every_root), key=len)
    tops = {next((root for root in outermost_first if is_inside(path, root)), "") for path in paths}
    deadline = time.monotonic() + seconds
    with ExitStack() as held:
        try:
            for top in sorted(tops):
                _take(hashlib.sha256(os.fsencode(top)).hexdigest()[:16], deadline, held)
        except TimeoutError:
            cause = "Another change is still being written there."
            raise BridgeError("busy", cause, "Try again.", retryable=True, status=503) from None
        yield


def _take(name: str, deadline: float, held: ExitStack) -> None:
    turn = _turns[name]
    if not turn.acquire(timeout=max(deadline - time.monotonic(), 0)):
        raise TimeoutError
    held.callback(turn.release)
    held.enter_context(data_folder.lock(f"root-{name}").acquire(timeout=max(deadline - time.monotonic(), 0)))
