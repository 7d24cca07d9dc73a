"""A cache of the owner's configuration that is never stale.

Triggers give a one-row table a new random value whenever a `Watched` model changes, whichever process or query
changed it. Reading that row takes microseconds, where an ORM round trip from async code takes a millisecond.
"""

import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Generic, TypeVar

from django.apps import apps
from django.db import DatabaseError, connection, connections, models, transaction

from hermesbridge.storage.data_folder import refuse_if_replaced

T = TypeVar("T")

_BUMP = "UPDATE live_revision SET value = random()"


class Watched(models.Model):
    """A model whose changes empty every `cached` value and notify `supervisor.config_changed`."""

    unwatched_fields: ClassVar[tuple[str, ...]] = ()
    is_configuration: ClassVar[bool] = True
    """Then the owner's changes to it go on the audit trail."""

    class Meta:
        abstract = True


class _Reader:
    """A connection of its own, because Django's may not be used on the event loop."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def number(self, query: str) -> int:
        with self._lock:
            try:
                refuse_if_replaced()
                if self._connection is None:
                    name = connections.settings["default"]["NAME"]
                    self._connection = sqlite3.connect(name, timeout=20, check_same_thread=False)
                return int(self._connection.execute(query).fetchall()[0][0])
            except sqlite3.Error as error:  # So that a cached value fails as the query behind it would.
                raise DatabaseError(*error.args) from error

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None


# One for the event loop alone, which must never wait for a lock that a busy pool's thread holds.
_loop_reader, _pool_reader = _Reader(), _Reader()


def revision() -> int:
    """Give the configuration's revision. Every use of a setting asks, so a server whose folder is replaced has none."""
    return number("SELECT value FROM live_revision")


def number(query: str) -> int:
    """Run a query for one number that takes microseconds, from any thread."""
    return (_loop_reader if threading.current_thread() is threading.main_thread() else _pool_reader).number(query)


# Loading on another thread works from async code, and never caches what an open transaction may yet roll back.
_thread = threading.local()
_loader = ThreadPoolExecutor(1, "live", initializer=lambda: setattr(_thread, "is_loader", True))


class cached(Generic[T]):
    """Decorates a loader of committed configuration. Call it from any thread, and do not change what it returns."""

    def __init__(self, load: Callable[[], T]) -> None:
        self._load = load
        self._entry: tuple[int, T] | None = None

    def __call__(self) -> T:
        now, entry = revision(), self._entry
        if entry is None or entry[0] != now:
            value = self._load() if hasattr(_thread, "is_loader") else _loader.submit(self._load).result()
            entry = self._entry = (now, value)
        return entry[1]


def poke() -> None:
    """Wake the server's loops from another process, after writing a row that is not `Watched`."""
    with connection.cursor() as cursor:
        cursor.execute(_BUMP)


def close() -> None:
    _loop_reader.close()
    _pool_reader.close()
    _loader.submit(connections.close_all).result()


def drop_triggers(**_: Any) -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT name FROM sqlite_master WHERE type = 'trigger' AND name LIKE 'live_%'")
        for (name,) in cursor.fetchall():
            cursor.execute(f'DROP TRIGGER "{name}"')


def install_triggers(**_: Any) -> None:
    """Make the triggers that mark the cache stale. A migration would not do: rebuilding a table drops its triggers."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("CREATE TABLE IF NOT EXISTS live_revision AS SELECT random() AS value")
        present = connection.introspection.table_names(cursor)
        for model in apps.get_models(include_auto_created=True):
            table, owner = model._meta.db_table, model._meta.auto_created or model
            if table not in present or not (isinstance(owner, type) and issubclass(owner, Watched)):
                continue
            columns = ", ".join(f'"{f.column}"' for f in model._meta.fields if f.name not in owner.unwatched_fields)
            for name, event in (("insert", "INSERT"), ("delete", "DELETE"), ("update", f"UPDATE OF {columns}")):
                cursor.execute(
                    f'CREATE TRIGGER IF NOT EXISTS "live_{table}_{name}" AFTER {event} ON "{table}" BEGIN {_BUMP}; END'
                )
