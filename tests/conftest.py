"""Fixtures for real processes. A module shares the ones named `shared_…`, since each takes seconds to start."""

import socket
from contextlib import ExitStack, closing

import pytest

from tests.support.bridge import Bridge
from tests.support.hermes import Hermes, bundles_honcho, since
from tests.support.model import ScriptedModel
from tests.support.owner import Owner

_SAVE_DEFAULT_SETTINGS = """
from hermesbridge import config
for model in {field.model for field in config.fields().values()}:
    model.load().save()
config.change({"port": 0})
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Marks each test that has a model for Hermes to call, and leaves out those for another Hermes than this one."""
    for item in items:
        if "model" in item.fixturenames:
            item.add_marker("hermes")
    others = [item for item in items if not _applies(item)]
    items[:] = [item for item in items if item not in others]
    config.hook.pytest_deselected(items=others)


def _applies(item):
    wanted = {key: value for mark in item.iter_markers("hermes") for key, value in mark.kwargs.items()}
    too_old, too_new = "since" in wanted and not since(wanted["since"]), "before" in wanted and since(wanted["before"])
    return not (too_old or too_new or (item.get_closest_marker("honcho") and not bundles_honcho()))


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
    with closing(Bridge(tmp_path_factory.mktemp("bridge"), template)) as bridge:
        yield bridge


@pytest.fixture(scope="module")
def new_bridge(tmp_path_factory, template):
    """Makes a bridge that is not started, and closes it when the module ends."""
    with ExitStack() as made:
        yield lambda hermes_home=None: made.enter_context(
            closing(Bridge(tmp_path_factory.mktemp("bridge"), template, hermes_home))
        )


@pytest.fixture(scope="module")
def shared_bridge(new_bridge):
    return new_bridge().start()


@pytest.fixture(scope="module")
def model():
    with closing(ScriptedModel()) as model:
        yield model


@pytest.fixture(scope="module")
def new_hermes(tmp_path_factory, model):
    """Makes a Hermes with this configuration, and kills its gateway when the module ends."""
    with ExitStack() as made:

        def new_hermes(**config):
            hermes = Hermes(tmp_path_factory.mktemp("hermes"), model, **config)
            made.callback(hermes.kill)
            return hermes

        yield new_hermes


@pytest.fixture(scope="module")
def shared_hermes(new_hermes):
    """With its gateway running."""
    return new_hermes().enable_api().start()


@pytest.fixture
def owner(tmp_path, monkeypatch, transactional_db):
    return Owner(tmp_path, monkeypatch)
