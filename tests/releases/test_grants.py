"""What a data folder of 0.2.0 no longer allows once it is upgraded."""

from contextlib import closing

import pytest

from tests.releases.recording import Recording
from tests.support.bridge import Bridge, refusal
from tests.support.molecule import Runtime
from tests.support.processes import eventually, free_port


@pytest.fixture
def bridge(tmp_path, dead_url):
    """As 0.2.0 left it."""
    with closing(Bridge(tmp_path)) as bridge:
        Recording("0.2.0", bridge).restore_files()
        bridge.configure(hermes_api_url=dead_url, hermes_a2a_url=dead_url)
        yield bridge


def test_molecule_gains_a_secret_and_keeps_nameless_senders_apart(bridge):
    bridge.configure(molecule_enabled=True, molecule_port=(port := free_port()))
    bridge.start()
    with closing(Runtime(port).listen()) as runtime:
        eventually(runtime.is_healthy, "the listener")
        assert refusal(runtime.post()) == (401, "unauthorized")
        runtime.secret = bridge.run("config", "reveal", "molecule_secret").stdout.strip()
        runtime.send()
        runtime.send()
    assert bridge.sql("SELECT count(DISTINCT conversation_id) FROM a2a_task WHERE kind = 'molecule'") == [(3,)]
    assert "cannot be told apart" in bridge.admin.get("")
