"""Living with a database that fails for a while. The faults themselves are in tests/soak."""

import asyncio
import errno

import pytest
from django.db import OperationalError, connection, connections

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
    faults = [OperationalError("database or disk is full")]

    def write(value):
        if faults:
            raise faults.pop()
        return value

    assert asyncio.run(failures.persist(write, "run id")) == "run id"


def test_the_data_folder_is_blamed_only_for_its_own_files_and_never_by_their_names():
    own = PermissionError(errno.EACCES, "Permission denied", str(data_folder.path() / "full-locked-malformed"))
    assert failures.is_of_storage(own)
    assert "yours and writable" in failures.of_storage(own).message
    assert not failures.is_of_storage(
        PermissionError(errno.EACCES, "Permission denied", f"{data_folder.path()}-not/file")
    )
    assert not failures.is_of_storage(ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"))
