"""Fixtures for real processes. A module shares the ones named `shared_…`, since each takes seconds to start."""

import asyncio
import signal
import socket
from contextlib import ExitStack, closing
from itertools import count

import pytest
from django.test import TransactionTestCase

from hermesbridge import config, startup
from hermesbridge.gate import audit
from hermesbridge.storage import database
from tests.support.bridge import Bridge
from tests.support.hermes import Hermes
from tests.support.in_process import DatabaseSnapshot, InProcessBridge, ToolCaller, remembering_plans
from tests.support.keyed_client import KeyedClient
from tests.support.model import ScriptedModel
from tests.support.owner import Owner

pytest_plugins = ["tests.tiers"]
startup.register_apps()

_SAVE_DEFAULT_SETTINGS = """
from hermesbridge import config, startup
for model in {field.model for field in config.fields().values()}:
    model.load().save()
config.change({"port": 0})
"""


def pytest_configure():
    """Let children receive the signals that `nohup` or a background job ignores. A handler is not inherited."""
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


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
    return new_hermes().enable_api().enable_plugin().start()


@pytest.fixture
def owner(tmp_path, monkeypatch, transactional_db):
    return Owner(tmp_path, monkeypatch)


@pytest.fixture
def client():
    return KeyedClient()


@pytest.fixture
def admin_client(admin_user):
    client = KeyedClient()  # Not the fixture, which means a client of the bridge in some folders.
    client.force_login(admin_user)
    return client


@pytest.fixture
def local_bridge(owner):
    """A bridge in this process, with its settings saved so that `configure` can change them."""
    for model in {field.model for field in config.fields().values()}:
        model.load().save()
    with closing(InProcessBridge(owner.folder)) as bridge:
        yield bridge
    asyncio.run(audit.flush())


@pytest.fixture
def tool_caller(transactional_db):
    """Makes a client with these groups, which calls tools in this process."""
    names = count(1)
    yield lambda *groups: ToolCaller(f"caller{next(names)}", *groups)
    asyncio.run(audit.flush())


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        snapshot = DatabaseSnapshot()
    with pytest.MonkeyPatch.context() as patch, closing(snapshot):
        patch.setattr(TransactionTestCase, "_fixture_teardown", lambda _: snapshot.restore())
        patch.setattr(database, "pending_migrations", remembering_plans(database.pending_migrations))
        yield
