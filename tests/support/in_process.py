"""The bridge in pytest's own process, for the fast tier. No background loop runs, so nothing is sent to Hermes."""

import asyncio
import io
import sqlite3
from functools import cache

import httpx
import pytest
from django.core.management import call_command
from django.db import connection, connections
from django.db.migrations.recorder import MigrationRecorder

from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.storage import data_folder
from tests.support.bridge import Bridge


class ToolCaller:
    """A client that calls tools through the gate, with no HTTP."""

    def __init__(self, name, *groups):
        self.client = clients.add(name, groups)

    def __call__(self, tool, /, **arguments):
        return asyncio.run(calls.call(clients.active()[self.client.pk], tool, arguments))

    def refusal(self, tool, /, **arguments):
        with pytest.raises(BridgeError) as caught:
            self(tool, **arguments)
        return caught.value


class InProcessBridge(Bridge):
    """A `Bridge` whose requests go straight to the ASGI application. MCP needs a real server."""

    def __init__(self, folder):
        super().__init__(folder)
        self.home, self.url = data_folder.path(), "http://127.0.0.1:18789"
        self.database = connection.settings_dict["NAME"]

    def run(self, *arguments):
        call_command(*map(str, arguments), stdout=io.StringIO())

    def request(self, method, path, **options):
        from hermesbridge.asgi import application

        async def send():
            async with httpx.AsyncClient(transport=httpx.ASGITransport(application), base_url=self.url) as http:
                return await http.request(method, path, **options)

        return asyncio.run(send())

    def close(self):
        self.http.close()


class DatabaseSnapshot:
    """Puts the tests' database back as it was, far quicker than Django's flush, which makes each permission anew."""

    def __init__(self):
        self._database = sqlite3.connect(connection.settings_dict["NAME"], timeout=20)
        self._database.execute("PRAGMA synchronous=OFF")
        self._copy = sqlite3.connect(":memory:")
        self._database.backup(self._copy)
        tables = self._copy.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name = 'sqlite_sequence'"
        )
        self._rows = {name: self._copy.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables.fetchall()}
        self._schema = self._schema_version()

    def restore(self):
        with self._database as database:
            if self._schema_version() != self._schema:
                connections.close_all()
                self._copy.backup(database)
                self._schema = self._schema_version()
            for table, rows in self._rows.items():
                if database.execute(f"SELECT * FROM {table}").fetchmany(len(rows) + 1) != rows:
                    database.execute(f"DELETE FROM {table}")
                    for row in rows:
                        database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            database.execute("UPDATE live_revision SET value = random()")

    def close(self):
        self._copy.close()
        self._database.close()

    def _schema_version(self):
        return self._database.execute("PRAGMA schema_version").fetchall()


def remembering_plans(pending_migrations):
    """Work out the plan once for each set of applied migrations. Every command asks, and loading them all is slow."""
    plan = cache(lambda _applied: pending_migrations())
    return lambda: plan(frozenset(MigrationRecorder(connection).applied_migrations()))
