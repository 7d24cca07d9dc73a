"""One real gateway and one bridge for this whole folder, with a proxy between them that can inject faults."""

from contextlib import closing

import pytest

from tests.support.bridge import Bridge
from tests.support.delegating import APPROVAL_SECONDS, Delegate
from tests.support.faulty_proxy import FaultyProxy
from tests.support.hermes import Hermes
from tests.support.model import ScriptedModel


@pytest.fixture(scope="session")
def model():
    with closing(ScriptedModel()) as model:
        yield model


@pytest.fixture(scope="session")
def hermes(tmp_path_factory, model):
    approvals = {"mode": "manual", "timeout": APPROVAL_SECONDS}
    hermes = Hermes(
        tmp_path_factory.mktemp("hermes"), model, approvals=approvals, agent={"max_turns": 90, "cron_drain_timeout": 1}
    ).enable_api()
    try:
        yield hermes.enable_plugin().start()
    finally:
        hermes.kill()


@pytest.fixture(scope="session")
def proxy(hermes):
    proxy = FaultyProxy(hermes.port)
    yield proxy
    proxy.close()


@pytest.fixture(scope="session")
def bridge(tmp_path_factory, template, hermes, proxy, dead_url):
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), template, hermes.home)
    # Were the bridge to obey these, no call would reach Hermes.
    bridge.env |= dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), dead_url)
    yield bridge.start()
    bridge.close()


@pytest.fixture(scope="session")
def client(bridge):
    return Delegate(bridge, "delegate", "--unconfined")


@pytest.fixture(scope="session")
def approver(bridge):
    return Delegate(bridge, "approver", "--may-approve", "--unconfined")


@pytest.fixture(autouse=True)
def _as_at_first(bridge, proxy):
    proxy.reset()
    bridge.configure(hermes_api_url=proxy.url, max_concurrent_tasks=4, max_turns=20, paused=False, allow_delegate=True)
    bridge.configure(read_only=False)
