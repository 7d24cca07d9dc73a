"""Creating, migrating and closing the data folder's database, and what to do when it fails."""

import asyncio
import errno
import logging
import math
import os
import secrets
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import ParamSpec, TypeGuard, TypeVar

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import DatabaseError, connection, connections
from django.db.migrations.executor import MigrationExecutor

from hermesbridge import home, live, program, threads
from hermesbridge.errors import BridgeError
from hermesbridge.files import write_atomically

P = ParamSpec("P")
T = TypeVar("T")
logger = logging.getLogger(__name__)

OWNER = "owner"


def prepare() -> None:
    """Create and migrate whatever is missing. Nothing migrates under a running server."""
    with home.lock("setup"):
        key_file = home.path() / "secret_key"
        if not key_file.exists():
            write_atomically(key_file, secrets.token_urlsafe(50).encode())
        settings.SECRET_KEY = key_file.read_text(encoding="ascii").strip()
        create_database()
        if pending_migrations():
            refuse_under_server()
            call_command("migrate", verbosity=0, skip_checks=True)
        live.install_triggers()
        if not User.objects.filter(is_superuser=True, is_active=True).exists():
            User.objects.update_or_create(
                username=OWNER, defaults={"is_superuser": True, "is_staff": True, "is_active": True, "password": "!"}
            )


def create_database() -> None:
    """Before SQLite does, so that it and the side files that copy its mode are private."""
    home.folder()
    _refuse_if_emptied()
    if not home.database().exists():
        home.database().touch(mode=0o600)


def pending_migrations() -> list[str]:
    executor = MigrationExecutor(connection)
    loader = executor.loader
    if unknown := sorted(set(loader.applied_migrations) - set(loader.disk_migrations)):
        raise BridgeError(
            "newer_database",
            f"{home.database()} was written by a newer Hermes Bridge (migration {'.'.join(unknown[0])}). "
            "Upgrade this installation.",
        )
    return [str(migration) for migration, _ in executor.migration_plan(loader.graph.leaf_nodes())]


def refuse_under_server() -> None:
    if home.running_server():
        raise BridgeError(
            "server_running",
            f"The database cannot be migrated under a running server. Run `{program.NAME} stop`, then try again.",
        )


@contextmanager
def looking() -> Iterator[None]:
    """For commands that change nothing. If the database is missing or behind, they see a migrated copy."""
    _refuse_if_emptied()
    if home.database().exists() and not pending_migrations():
        yield
        return
    options = connections.settings["default"]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "db.sqlite3"
        if home.database().exists():
            with closing(sqlite3.connect(home.database())) as source, closing(sqlite3.connect(copy)) as target:
                source.backup(target)
        close()
        real, options["NAME"] = options["NAME"], os.fspath(copy)
        try:
            call_command("migrate", verbosity=0, skip_checks=True)
            yield
        finally:
            close()
            options["NAME"] = real


def checkpoint() -> None:
    """Empty the write-ahead log, which keeps old copies of pages, erased prompts among them."""
    with connection.cursor() as cursor:
        cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def close() -> None:
    live.close()
    connections.close_all()


def require_sound(seconds: float | None = None) -> None:
    """Raise if the database is damaged. A check that has found nothing in `seconds` is given up."""
    _refuse_if_emptied()
    if not home.database().exists():
        return
    deadline = time.monotonic() + seconds if seconds else math.inf
    with closing(sqlite3.connect(home.database(), timeout=20)) as database:
        database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            [(verdict,)] = database.execute("PRAGMA quick_check(1)").fetchall()
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                return
            raise explain(error) from None
    if verdict != "ok":
        raise explain(sqlite3.DatabaseError(f"the database is malformed ({verdict.splitlines()[-1]})"))


def _refuse_if_emptied() -> None:
    """SQLite would take an empty file for a new database, and delete its write-ahead log."""
    file = Path(connections.settings["default"]["NAME"])
    if file.exists() and not file.stat().st_size and (home.path() / "tokens").exists():
        raise explain(sqlite3.DatabaseError("db.sqlite3 is an empty file, not a database"))


def is_failure(error: BaseException | None) -> TypeGuard[Exception]:
    """Whether the data folder is to blame, and not the bridge."""
    if not isinstance(error, OSError):
        return isinstance(error, DatabaseError | sqlite3.Error)
    if isinstance(error.filename, str | Path):
        return Path(error.filename).is_relative_to(home.path())
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def explain(error: Exception) -> BridgeError:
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
            f"Stop the server, and move {home.database()} aside with its -wal and -shm files. "
            "Then restore a backup, or start afresh."
        )
    elif "locked" in text:
        remedy = "Close whatever else holds the database open, and try again."
    else:
        remedy = "Check that the folder is yours and writable, or set HERMESBRIDGE_HOME to one that is."
    return BridgeError("storage_failed", f"The data folder {home.path()} cannot be used: {error}. {remedy}", status=503)


async def persist(write: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Write what cannot be had a second time, holding on to it for as long as the database fails."""
    pause = 0.25
    while True:
        try:
            return await threads.database(write, *args, **kwargs)
        except DatabaseError as error:
            logger.error("%s waits. %s", write.__name__, explain(error).message)
        await asyncio.sleep(pause := min(pause * 2, 5))
