"""Creating, migrating, checking and closing the data folder's database."""

import logging
import math
import os
import secrets
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, connections
from django.db.migrations import Migration
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.files import write_atomically
from hermesbridge.storage import backups, config_cache, copies, data_folder, failures, reserve
from hermesbridge.storage.data_folder import DatabaseConnection

logger = logging.getLogger(__name__)

OWNER = "owner"
SHRINK_PAGES = 1000


def prepare() -> None:
    """Create and migrate whatever is missing. Nothing migrates under a running server."""
    reserve.make_room()
    with data_folder.lock("setup"):
        key_file = data_folder.path() / "secret_key"
        if not key_file.exists():
            write_atomically(key_file, secrets.token_urlsafe(50).encode())
        settings.SECRET_KEY = key_file.read_text(encoding="ascii").strip()
        create_database()
        if pending_migrations():
            with migrating():
                call_command("migrate", verbosity=0, skip_checks=True)
        config_cache.install_triggers()
        if copies.is_copy():
            copies.disown()
        if not User.objects.filter(is_superuser=True, is_active=True).exists():
            User.objects.update_or_create(
                username=OWNER, defaults={"is_superuser": True, "is_staff": True, "is_active": True, "password": "!"}
            )


def create_database() -> None:
    """Create the file before SQLite does, so that it and the side files that copy its mode are private."""
    data_folder.folder()
    _refuse_if_emptied()
    if not data_folder.database().exists():
        data_folder.database().touch(mode=0o600)


def pending_migrations() -> list[Migration]:
    executor = MigrationExecutor(connection)
    loader = executor.loader
    if unknown := sorted(set(loader.applied_migrations) - set(loader.disk_migrations)):
        raise BridgeError(
            "newer_database",
            f"{data_folder.database()} was written by a newer Hermes Bridge (migration {'.'.join(unknown[0])}).",
            "Upgrade this installation.",
        )
    return [migration for migration, _ in executor.migration_plan(loader.graph.leaf_nodes())]


@contextmanager
def migrating() -> Iterator[None]:
    """Surround a migration: refuse it under a server, and back up first what it will change."""
    if data_folder.running_server():
        raise BridgeError(
            "server_running",
            "The database must be migrated to this version, which cannot be done under a running server.",
            f"Run `{program.NAME} stop`, then try again.",
        )
    create_database()
    applied = len(MigrationRecorder(connection).applied_migrations())
    if applied and pending_migrations():
        backups.take_before_migrating(applied)
    yield
    try:
        with closing(_connect()) as database:
            if database.execute("PRAGMA auto_vacuum").fetchall() == [(0,)]:
                # Only a rewrite of the whole file lets `shrink` work.
                database.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
    except sqlite3.Error as error:
        logger.info("The database could not be rewritten, so it keeps its size. %s", error)
    try:
        checkpoint(1)
    except sqlite3.Error as error:
        logger.info("What the migration erased stays in the database's file until its next checkpoint. %s", error)


@contextmanager
def looking() -> Iterator[None]:
    """Open the database for a command that changes nothing.

    If the database is missing or behind, they see a migrated copy.
    """
    reserve.make_room()
    _refuse_if_emptied()
    if data_folder.database().exists() and not pending_migrations():
        yield
        return
    options = connections.settings["default"]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "db.sqlite3"
        if data_folder.database().exists():
            with closing(sqlite3.connect(data_folder.database())) as source, closing(sqlite3.connect(copy)) as target:
                source.backup(target)
        close()
        real, options["NAME"] = options["NAME"], os.fspath(copy)
        try:
            call_command("migrate", verbosity=0, skip_checks=True)
            yield
        finally:
            close()
            options["NAME"] = real


def checkpoint(seconds: float = 20) -> bool:
    """Empty the write-ahead log, which keeps old copies of pages, erased prompts among them.

    False if a reader, such as a backup, held it for `seconds`. Nobody can write while this waits.
    """
    with closing(_connect(seconds)) as database:
        busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not busy


def shrink() -> None:
    """Give the room of deleted records back to the disk, in slices, so that no other writer waits long."""
    with closing(_connect()) as database:
        [(free, mode)] = database.execute("SELECT * FROM pragma_freelist_count, pragma_auto_vacuum").fetchall()
        if not mode or free < SHRINK_PAGES:
            return
        for _ in range(0, free, SHRINK_PAGES):
            database.executescript(f"PRAGMA incremental_vacuum({SHRINK_PAGES})")
            time.sleep(0.02)
    checkpoint(0.2)


def close() -> None:
    config_cache.close()
    connections.close_all()


def require_sound(seconds: float | None = None) -> None:
    """Raise if the database is damaged. A check that has found nothing in `seconds` is given up."""
    _refuse_if_emptied()
    if not data_folder.database().exists():
        return
    deadline = time.monotonic() + seconds if seconds else math.inf
    with closing(sqlite3.connect(data_folder.database(), timeout=20)) as database:
        database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            [(verdict,)] = database.execute("PRAGMA quick_check(1)").fetchall()
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                return
            raise failures.of_storage(error) from None
    if verdict != "ok":
        raise failures.damaged(f"the database is malformed ({verdict.splitlines()[-1]})")


def _connect(seconds: float = 20) -> sqlite3.Connection:
    return DatabaseConnection(connections.settings["default"]["NAME"], timeout=seconds)


def _refuse_if_emptied() -> None:
    # SQLite would take an empty file for a new database, and delete its write-ahead log.
    file = Path(connections.settings["default"]["NAME"])
    if file.exists() and not file.stat().st_size and (data_folder.path() / "tokens").exists():
        raise failures.damaged("db.sqlite3 is an empty file, not a database")
