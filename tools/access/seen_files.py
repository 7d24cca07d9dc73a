"""What each client last saw of a file, so that it does not replace what someone has saved since."""

import threading

from hermesbridge.auth.clients import Caller

MAX_FILES = 20_000
MAX_BYTES = 10 * 1024 * 1024
"""No larger file can be replaced."""

_digests: dict[tuple[int, str, str], str] = {}
_lock = threading.Lock()


def remember(caller: Caller, real: str, digest: str) -> None:
    key = (caller.id, caller.task_id, real)
    with _lock:
        _digests.pop(key, None)
        _digests[key] = digest
        if len(_digests) > MAX_FILES:
            del _digests[next(iter(_digests))]


def has_changed(caller: Caller, real: str, digest: str) -> bool:
    """Tell whether the client saw other content there. Of a file that it never read, it expects none."""
    return _digests.get((caller.id, caller.task_id, real), digest) != digest
