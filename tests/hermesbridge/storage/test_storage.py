"""Living with a database that fails for a while. The faults themselves are in tests/soak."""

import asyncio
import errno
import sqlite3
from contextlib import closing

import pytest
from django.db import IntegrityError, OperationalError, connection, connections

from hermesbridge.background import pools
from hermesbridge.models import Client
from hermesbridge.storage import data_folder, failures


def test_a_connection_that_opened_read_only_is_not_kept(transactional_db):
    def open_read_only():
        connection.cursor().execute("PRAGMA query_only = ON")

    async def write_twice():
        pool = pools.Pool("test", 1)
        await pool(open_read_only)
        with pytest.raises(OperationalError, match="readonly"):
            await pool(Client.objects.create, name="first")
        await pool(Client.objects.create, name="second")
        await pool(connections.close_all)

    asyncio.run(write_twice())
    assert [client.name for client in Client.objects.all()] == ["second"]


def test_what_cannot_be_had_again_is_held_until_it_is_written():
    attempts = []

    def write(value):
        attempts.append(value)
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"PRAGMA max_page_count = {len(attempts)}")
            database.execute("CREATE TABLE needs_a_second_page (value)")
        return value

    assert (asyncio.run(failures.persist(write, "run id")), len(attempts)) == ("run id", 2)


def test_a_programming_error_is_neither_held_nor_blamed_on_the_data_folder(transactional_db):
    Client.objects.create(name="twice")
    with pytest.raises(IntegrityError) as caught:
        asyncio.run(failures.persist(Client.objects.create, name="twice"))
    assert failures.explain(caught.value).code == "bridge_internal"


def test_the_data_folder_is_blamed_only_for_its_own_files_and_never_by_their_names():
    own = PermissionError(errno.EACCES, "Permission denied", str(data_folder.path() / "full-locked-malformed"))
    assert failures.is_of_storage(own)
    assert "yours and writable" in failures.of_storage(own).message
    assert not failures.is_of_storage(
        PermissionError(errno.EACCES, "Permission denied", f"{data_folder.path()}-not/file")
    )
    assert not failures.is_of_storage(ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"))
