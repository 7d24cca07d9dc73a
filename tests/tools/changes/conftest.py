"""One writable root, a client that may patch, and checkpoints around whatever a test does to the files."""

import asyncio
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from hermesbridge import config
from hermesbridge.models import Client, Group
from tools.access import roots
from tools.changes import checkpoints


@pytest.fixture
def root(transactional_db, tmp_path):
    (folder := tmp_path / "project").mkdir()
    roots.approve(str(folder), read_only=False)
    config.change({"read_only": False, "allow_patch": True})
    return folder


@pytest.fixture
def client(root, tool_caller):
    return tool_caller(Group.WORKBENCH)


@pytest.fixture
def begin(client):
    def begin(cause="command", label="make it", folder=None, name="caller1"):
        return asyncio.run(checkpoints.begin(Client.objects.get(name=name).pk, name, cause, "7", label, folder))

    return begin


@pytest.fixture
def finish():
    return lambda begun: asyncio.run(checkpoints.finish(begun.id))


@pytest.fixture
def command(begin, finish):
    """What is done inside counts as a command's work. Afterwards the value has the fields of `Finished`."""

    @contextmanager
    def command(**terms):
        begun = begin(**terms)
        result = SimpleNamespace(repositories=begun.repositories)
        yield result
        vars(result).update(vars(finish(begun)))

    return command
