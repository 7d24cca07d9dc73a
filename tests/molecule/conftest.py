"""A real bridge with no Hermes, so that a message waits until the test ends its task."""

import pytest

from tests.support.molecule import switch_on
from tests.support.processes import eventually

DEFAULTS = {
    "paused": False,
    "hermes_api_url": "",
    "molecule_host": "127.0.0.1",
    "molecule_callback_url": "",
    "molecule_callback_hosts": "",
    "molecule_shared_conversation": True,
}


@pytest.fixture
def bridge(shared_bridge):
    return shared_bridge


@pytest.fixture
def runtime(bridge, dead_url):
    for table in ("molecule_delivery", "molecule_message", "molecule_chat"):
        bridge.sql(f"DELETE FROM {table}")
    bridge.sql("UPDATE a2a_task SET state = 'canceled' WHERE state = 'queued'")
    runtime = switch_on(bridge, "a-long-shared-secret", hermes_a2a_url=dead_url, **DEFAULTS)
    eventually(runtime.is_healthy, "the listener")
    yield runtime
    runtime.close()
