"""One server whose owner has run `setup --yes` and changed nothing else. Each test has a folder in its root."""

import shutil

import pytest

from tests.support.bridge import Client
from tests.support.files import put
from tests.tools.sandbox.conftest import IDENTITY, Shell


@pytest.fixture(scope="module")
def server(new_bridge, dead_url):
    bridge = new_bridge()
    put(bridge.folder / "user" / ".gitconfig", IDENTITY)
    (bridge.folder / "shop").mkdir()
    bridge.configure(hermes_api_url=dead_url)
    bridge.run("setup", bridge.folder / "shop", "--yes", "--connect", "codex")
    bridge.is_full, bridge.first_client = True, Client(bridge.start(), "codex")
    return bridge


@pytest.fixture
def sh(server, request):
    folder = server.folder / "shop" / f"project {request.node.location[1]}"
    folder.mkdir()
    yield Shell(server, folder)
    shutil.rmtree(folder)
