"""Creating, migrating and closing the data folder's database."""

import os
import secrets
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, connections
from django.db.migrations.executor import MigrationExecutor

from hermesbridge import home, live, program
from hermesbridge.errors import BridgeError
from hermesbridge.files import write_atomically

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


def explain(error: Exception) -> BridgeError:
    """A database or disk failure, in words that the owner can act on."""
    text = str(error).lower()
    if "full" in text or "no space" in text:
        remedy = "Free some disk space and try again; what was stored is intact."
    elif "malformed" in text or "not a database" in text:
        remedy = f"Stop the server, then restore {home.database()} from a backup, or move it aside to start afresh."
    elif "locked" in text:
        remedy = "Close whatever else holds the database open, and try again."
    else:
        remedy = "Check that the folder is yours and writable, or set HERMESBRIDGE_HOME to one that is."
    return BridgeError("storage_failed", f"The data folder {home.path()} cannot be used: {error}. {remedy}", status=503)
