"""Fixtures for real processes. A module shares the ones named `shared_…`, since each takes seconds to start."""

import socket

import pytest

from tests.support.bridge import Bridge
from tests.support.hermes import Hermes
from tests.support.model import ScriptedModel
from tests.support.owner import Owner

_SAVE_DEFAULT_SETTINGS = """
from hermesbridge import config
for model in {field.model for field in config.fields().values()}:
    model.load().save()
config.change({"port": 0})
"""


@pytest.fixture(scope="session")
def dead_url():
    """An address that the tests hold, and that refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="session")
def template(tmp_path_factory, dead_url):
    """A migrated data folder. Its port is 0, so that a server started by a relay takes a free one."""
    bridge = Bridge(tmp_path_factory.mktemp("template"))
    bridge.run("shell", "--command", _SAVE_DEFAULT_SETTINGS)
    # With no gateway API, `auto` would call whatever listens on the default A2A port.
    bridge.configure(hermes_a2a_url=dead_url)
    bridge.close()
    return bridge.home


@pytest.fixture
def bridge(tmp_path_factory, template):
    """Not started."""
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), template)
    yield bridge
    bridge.close()


@pytest.fixture(scope="module")
def shared_bridge(tmp_path_factory, template):
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), template).start()
    yield bridge
    bridge.close()


@pytest.fixture(scope="module")
def model():
    model = ScriptedModel()
    yield model
    model.close()


@pytest.fixture(scope="module")
def shared_hermes(tmp_path_factory, model):
    """With its gateway running."""
    hermes = Hermes(tmp_path_factory.mktemp("hermes"), model).enable_api()
    try:
        yield hermes.start()
    finally:
        hermes.kill()


@pytest.fixture
def owner(tmp_path, monkeypatch, transactional_db):
    return Owner(tmp_path, monkeypatch)
