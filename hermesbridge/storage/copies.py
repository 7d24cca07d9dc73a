"""Telling a copy of a data folder from the original, whose unfinished work is not the copy's to carry on.

Each server notes in the database which file `origin` is. A copy has another file of that name, and a backup has none.
"""

import os
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

from django.db import DatabaseError, connection, transaction

from hermesbridge import hooks
from hermesbridge.storage import config_cache, data_folder

FILE = "origin"
CODE = "data_restored"
REASON = "The data folder is a copy or a restored backup, and the original may have gone on with this."


_TABLE = "CREATE TABLE IF NOT EXISTS live_origin (inode TEXT, changed TEXT)"
_FS_IOC_GETVERSION = 0x80087601


def mark_as_original() -> None:
    file = data_folder.folder() / FILE
    if not file.exists():
        file.touch(mode=0o600)
    if _noted() != (identity := _identity(file)):
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(_TABLE)
            cursor.execute("DELETE FROM live_origin")
            cursor.execute("INSERT INTO live_origin VALUES (%s, %s)", identity)


def mark_as_copy(database: sqlite3.Connection) -> None:
    database.executescript(f"{_TABLE}; DELETE FROM live_origin; INSERT INTO live_origin VALUES ('', '')")


def is_copy() -> bool:
    """Tell whether this is a copy that still holds the original's work.

    Both marks must differ: `chmod` moves a file's time of change, and some file systems number their files anew.
    """
    if (noted := _noted()) is None:
        return False
    try:
        return all(then != now for then, now in zip(noted, _identity(data_folder.path() / FILE), strict=True))
    except FileNotFoundError:
        return True


def is_backup() -> bool:
    return _noted() == ("", "")


def is_displaced() -> bool:
    """Tell a server whether its folder is replaced, or a backup has been written over its database's own file."""
    with suppress(DatabaseError):
        if not config_cache.number("SELECT count(*) FROM live_origin WHERE inode != ''"):
            data_folder.note_replaced()
    return data_folder.is_replaced()


def disown() -> None:
    """Let go of whatever was unfinished when the copy was made."""
    with transaction.atomic(), connection.cursor() as cursor:
        for step in hooks.after_restore:
            step()
        cursor.execute("DELETE FROM live_origin")


def _noted() -> tuple[str, str] | None:
    with connection.cursor() as cursor:
        if "live_origin" not in connection.introspection.table_names(cursor):
            return None
        cursor.execute("SELECT inode, changed FROM live_origin")
        noted: tuple[str, str] | None = cursor.fetchone()
        return noted


def _identity(path: Path) -> tuple[str, str]:
    with open(path, "rb") as file:
        status, generation = os.fstat(file.fileno()), b""
        if sys.platform == "linux":  # It gives a deleted file's number to the next one made, with a new generation.
            import fcntl

            with suppress(OSError):
                generation = fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8))
    return f"{status.st_ino}:{generation.hex()}", str(status.st_ctime_ns)
