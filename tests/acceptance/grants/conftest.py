"""An owner who has run `setup --yes`, and changed no other setting."""

import asyncio
import json

import pytest

from hermesbridge import config
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from tests.support.files import put


@pytest.fixture
def folders(owner, dead_url):
    """Two folders with a file each, on a machine with Codex and no Hermes. Neither is approved yet."""
    (owner.user / ".codex").mkdir()
    config.change({"port": 0, "hermes_a2a_url": dead_url, "hermes_api_url": dead_url})
    return [owner.write(owner.folder / name / "notes.txt", name).parent for name in ("shop", "taxes")]


@pytest.fixture
def shop(owner, folders):
    """The folder that was set up."""
    owner.run("setup", folders[0], "--yes", "--connect", "codex")
    return folders[0]


@pytest.fixture
def taxes(folders):
    return folders[1]


@pytest.fixture
def outcome():
    """Calls a tool as the client of that name, and gives "ok" or the code of its refusal."""

    def call(name, tool, **arguments):
        arguments = json.loads(json.dumps(arguments, default=str))
        try:
            asyncio.run(calls.call(clients.active()[clients.named(name).pk], tool, arguments))
        except BridgeError as error:
            return error.code
        return "ok"

    return call


@pytest.fixture
def served(bridge, dead_url):
    """A real bridge, not yet started, with the folder `shop` set up."""
    put(bridge.folder / "shop" / "notes.txt", "shop")
    bridge.configure(hermes_api_url=dead_url)
    bridge.run("setup", bridge.folder / "shop", "--yes", "--connect", "codex")
    return bridge
