"""A real bridge with no Hermes, so that a message waits until the test ends its task."""

import pytest

from tests.support.molecule import switch_on
from tests.support.processes import eventually

DEFAULTS = {
    "paused": False,
    "molecule_host": "127.0.0.1",
    "molecule_callback_url": "",
    "molecule_callback_hosts": "",
    "molecule_shared_conversation": True,
}


@pytest.fixture
def runtime(shared_bridge):
    for table in ("molecule_delivery", "molecule_message", "molecule_chat"):
        shared_bridge.sql(f"DELETE FROM {table}")
    shared_bridge.sql("UPDATE a2a_task SET state = 'canceled' WHERE state = 'queued'")
    runtime = switch_on(shared_bridge, "a-long-shared-secret", **DEFAULTS)
    eventually(runtime.is_healthy, "the listener")
    yield runtime
    runtime.close()
