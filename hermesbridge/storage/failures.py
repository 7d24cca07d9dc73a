"""Putting an unexpected failure in words that the owner can act on, and outlasting a database that fails."""

import asyncio
import errno
import logging
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeGuard, TypeVar

from django.db import DatabaseError

from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.storage import data_folder

P = ParamSpec("P")
T = TypeVar("T")
logger = logging.getLogger(__name__)


def explain(error: Exception) -> BridgeError:
    """Whatever was caught, as the error to report. It logs nothing."""
    if isinstance(error, BridgeError):
        return error
    if is_of_storage(error):
        return of_storage(error)
    message = f"The bridge failed ({type(error).__name__}). The owner will find the cause in its logs/server.log."
    return BridgeError("bridge_internal", message, status=500)


def is_of_storage(error: BaseException | None) -> TypeGuard[Exception]:
    """Whether the data folder is to blame, and not the bridge."""
    if not isinstance(error, OSError):
        return isinstance(error, DatabaseError | sqlite3.Error)
    if isinstance(error.filename, str | Path):
        return Path(error.filename).is_relative_to(data_folder.path())
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def of_storage(error: Exception) -> BridgeError:
    """A database or disk failure, in words that the owner can act on."""
    # Not the whole of an OSError, whose path may hold any of these words.
    cause = getattr(error, "strerror", None) or str(error)
    text = cause.lower()
    if any(sign in text for sign in ("full", "no space", "quota", "too large")):
        remedy = "Free some disk space and try again; what was stored is intact."
    elif "disk i/o" in text:  # All that SQLite says of a quota, and of some writes to a full disk.
        remedy = "Free some disk space and try again. If there is space, check the disk and that it is writable."
    elif "malformed" in text or "not a database" in text:
        remedy = (
            f"Stop the server, and move {data_folder.database()} aside with its -wal and -shm files. "
            "Then restore a backup, or start afresh."
        )
    elif "locked" in text:
        remedy = "Close whatever else holds the database open, and try again."
    else:
        remedy = "Check that the folder is yours and writable, or set HERMESBRIDGE_HOME to one that is."
    return BridgeError(
        "storage_failed", f"The data folder {data_folder.path()} cannot be used: {error}. {remedy}", status=503
    )


async def persist(write: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Write what cannot be had a second time, holding on to it for as long as the write fails."""
    pause = 0.25
    while True:
        try:
            return await pools.database(write, *args, **kwargs)
        except DatabaseError as error:
            logger.error("%s waits. %s", write.__name__, of_storage(error).message)
        except Exception:
            logger.exception("%s failed, and is tried again.", write.__name__)
        await asyncio.sleep(pause := min(pause * 2, 5))
