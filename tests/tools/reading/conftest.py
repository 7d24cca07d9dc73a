"""The read-only tools, called through the gate in this process."""

import asyncio

import pytest

from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.gate import audit, calls
from hermesbridge.models import Group
from tests.support.files import put
from tools.access import roots


class Reader:
    def __init__(self):
        self.client = clients.add("reader", [Group.WORKBENCH])

    def __call__(self, tool, /, **arguments):
        return asyncio.run(calls.call(clients.active()[self.client.pk], tool, arguments))

    def refusal(self, tool, /, **arguments):
        with pytest.raises(BridgeError) as caught:
            self(tool, **arguments)
        return caught.value


@pytest.fixture
def reader(transactional_db):
    yield Reader()
    asyncio.run(audit.flush())


@pytest.fixture
def project(tmp_path, reader):
    folder = tmp_path / "project"
    folder.mkdir()
    roots.approve(str(folder), read_only=False)
    return folder


@pytest.fixture
def write(project):
    return lambda name, content="secret\n": put(project / name, content)
