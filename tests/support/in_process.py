"""The bridge in pytest's own process, for the fast tier. No background loop runs, so nothing is sent to Hermes."""

import asyncio
import io
import sqlite3
from contextlib import closing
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
        self._copy = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(connection.settings_dict["NAME"])) as database:
            database.backup(self._copy)

    def restore(self):
        connections.close_all()
        with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=20)) as database, database:
            database.execute("PRAGMA synchronous=OFF")
            self._copy.backup(database)
            database.execute("UPDATE live_revision SET value = random()")

    def close(self):
        self._copy.close()


def remembering_plans(pending_migrations):
    """Work out the plan once for each set of applied migrations. Every command asks, and loading them all is slow."""
    plan = cache(lambda _applied: pending_migrations())
    return lambda: plan(frozenset(MigrationRecorder(connection).applied_migrations()))
