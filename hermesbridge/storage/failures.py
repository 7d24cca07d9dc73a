"""Putting an unexpected failure in words that the owner can act on, and outlasting a database that fails."""

import asyncio
import errno
import logging
import sqlite3
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import ParamSpec, TypeGuard, TypeVar

from django.db import DatabaseError

from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib import descriptors
from hermesbridge.lib.backoff import backoff
from hermesbridge.lib.files import StartedAfresh
from hermesbridge.storage import data_folder

P = ParamSpec("P")
T = TypeVar("T")
logger = logging.getLogger(__name__)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FREE_SPACE = "Free some disk space and try again; what was stored is intact."
_CHECK_FOLDER = "Check that the folder is yours and writable, or set HERMESBRIDGE_HOME to one that is."
_RESTORE = (
    "Stop the server, and move {database} aside with its -wal and -shm files. Then restore a backup, or start afresh."
)
_CLOSE_OTHERS = "Close whatever else holds the database open, and try again."
_SQLITE_REMEDIES = {
    sqlite3.SQLITE_FULL: _FREE_SPACE,
    # This is all that SQLite says of a quota, and of some writes to a full disk.
    sqlite3.SQLITE_IOERR: "Free some disk space and try again. If there is space, check that the disk is writable.",
    **dict.fromkeys((sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB), _RESTORE),
    **dict.fromkeys((sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL), _CLOSE_OTHERS),
    **dict.fromkeys((sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM), _CHECK_FOLDER),
}


def explain(error: Exception) -> BridgeError:
    """Whatever was caught, as the error to report. It logs nothing."""
    if _is_for_want_of_descriptors(error):
        return _too_many_files()
    if isinstance(error, BridgeError):
        return error
    if is_of_storage(error):
        return of_storage(error)
    if pools.is_for_want_of_a_thread(error):
        remedy = "Try again when other work has ended. The owner can raise `ulimit -u` and restart the server."
        return BridgeError("busy", "The machine allows no more processes.", remedy, retryable=True, status=503)
    return BridgeError(
        "bridge_internal",
        f"The bridge failed ({type(error).__name__}).",
        "The owner will find the cause in its logs/server.log.",
        status=500,
    )


def is_of_storage(error: BaseException | None) -> TypeGuard[Exception]:
    """Tell whether the data folder is to blame, and not the bridge.

    A constraint or a wrong statement is the bridge's.
    """
    if not isinstance(error, OSError):
        return _sqlite_code(error) in _SQLITE_REMEDIES
    if isinstance(error.filename, str | Path):
        return Path(error.filename).is_relative_to(data_folder.path())
    return error.errno in _NO_ROOM


def of_storage(error: Exception) -> BridgeError:
    """Put a database or disk failure in words that the owner can act on."""
    if _is_for_want_of_descriptors(error):
        return _too_many_files()
    if data_folder.is_replaced():
        return replaced()
    if isinstance(error, StartedAfresh):
        return BridgeError("storage_failed", f"{error.strerror}.", "Try again.", retryable=True, status=503)
    if isinstance(error, OSError):
        return _unusable(error, _FREE_SPACE if error.errno in _NO_ROOM else _CHECK_FOLDER)
    return _unusable(error, _SQLITE_REMEDIES.get(_sqlite_code(error), _CHECK_FOLDER))


def damaged(why: str, file: Path | None = None) -> BridgeError:
    """Make the error for damage that the bridge found itself, where SQLite raised nothing."""
    if file and file != data_folder.database():
        remedy = f"Move {file} aside with its -wal and -shm files. It starts afresh, and your records stay."
        return BridgeError("storage_failed", f"{file} is damaged: {why}.", remedy, status=503)
    return _unusable(why, _RESTORE)


def replaced() -> BridgeError:
    """Make the error of a server whose folder was taken from under it."""
    return _unusable(data_folder.REPLACED, "The server ends. Start it again once the folder that you want is there.")


async def persist(write: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Write what cannot be had a second time, holding on to it for as long as the data folder fails."""
    attempts = count(-1)
    while True:
        try:
            return await pools.database(write, *args, **kwargs)
        except Exception as error:
            if not is_of_storage(error):
                raise
            logger.error("%s waits. %s", write.__name__, of_storage(error).message)
        await asyncio.sleep(backoff(next(attempts), 5))


def _is_for_want_of_descriptors(error: Exception) -> bool:
    # SQLite does not say why it could not open a file.
    return descriptors.ran_out(error) or (_sqlite_code(error) == sqlite3.SQLITE_CANTOPEN and descriptors.are_scarce())


def _too_many_files() -> BridgeError:
    cause = f"The bridge has too many open files: its limit is {descriptors.limit():,}, and connections count too."
    remedy = "Try again when other work has ended. The owner can raise `ulimit -n` and restart the server."
    return BridgeError("too_many_open_files", cause, remedy, status=503)


def _unusable(why: object, remedy: str) -> BridgeError:
    cause = f"The data folder {data_folder.path()} cannot be used: {why}."
    return BridgeError("storage_failed", cause, remedy.format(database=data_folder.database()), status=503)


def _sqlite_code(error: BaseException | None) -> int:
    """Give SQLite's primary result code, also from inside Django's wrapper; 0 for any other error."""
    raw = error.__cause__ if isinstance(error, DatabaseError) else error
    return int(getattr(raw, "sqlite_errorcode", 0)) & 0xFF
