import pytest

from tests.support.processes import eventually


class Agents:
    """One client's `agents` tool."""

    def __init__(self, client):
        self.client = client

    def __call__(self, action, worker_id=None, **arguments):
        return self.client.call("agents", action=action, worker_id=worker_id, **arguments)

    def spawn(self, text):
        reply = self("spawn", text=text)
        assert not reply.is_error, reply.text
        return reply.json["worker_id"]

    def ended(self, worker_id):
        def status():
            shown = self("status", worker_id).json
            return shown["state"] not in ("queued", "submitted", "working") and shown

        return eventually(status, f"worker {worker_id} to end")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def agents_of():
    return Agents


@pytest.fixture(scope="module")
def agents(bridge):
    agents = Agents(bridge.client("--allow", "workbench,workers,delegate"))
    yield agents
    for worker in agents("status").json["workers"]:
        agents("finish", worker["worker_id"], kill=True)
