"""Git's own lock files. Each holds a token, by which a lock that a kill left behind is told from one of git's."""

import errno
import os
import time
from collections.abc import Iterable

from hermesbridge.errors import BridgeError
from tools.fs import disk, safe_open

WAIT_SECONDS = 2


def take(locks: Iterable[str], token: str) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    for lock in locks:
        try:
            # It appears with its token or not at all.
            disk.create(_draft(lock, token), disk.FileContent(token.encode(), None), owned_like=lock)
            while not _try_to_place(lock, token):
                if time.monotonic() > deadline:
                    raise OSError(errno.EEXIST, "git holds it")
                time.sleep(0.05)
            disk.remove(_draft(lock, token))
        except OSError as error:
            cause = f"{lock} could not be taken: {error.strerror}. No file was changed."
            remedy = "Try again once git has ended. If no git runs, the owner can delete that file."
            raise BridgeError("busy", cause, remedy, retryable=True, status=503) from None


def release(locks: Iterable[str], token: str) -> None:
    for lock in locks:
        disk.remove(_draft(lock, token))
        if safe_open.read_start(lock, 100) == token.encode():
            disk.remove(lock)


def _try_to_place(lock: str, token: str) -> bool:
    try:
        disk.link(_draft(lock, token), lock)
    except FileExistsError:
        return False
    return True


def _draft(lock: str, token: str) -> str:
    return os.path.join(os.path.dirname(lock), f".hermesbridge-{token}.lock")
