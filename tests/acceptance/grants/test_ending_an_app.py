"""The end of an OAuth grant ends what its app began, and nothing that others did."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.approvals import waiting
from tests.support.bridge import Client
from tests.support.oauth import App
from tests.support.processes import eventually


def as_app(bridge):
    client = Client(bridge, "codex")
    client.headers = App(bridge, host=None).sign_in("codex").bearer
    return client


@pytest.mark.needs("bwrap")
def test_its_command_is_ended_and_its_request_withdrawn(served):
    served.run("config", "set", "oauth_enabled", "true")
    codex = Client(served.start(), "codex")
    callers = [as_app(served), as_app(served), codex]
    for caller in callers:
        assert "approval" not in caller.call("exec_command", cmd="sleep 170", yield_time_ms=0).json
    asked = [caller.call("exec_command", cmd="touch ran", network=True, yield_time_ms=0).json for caller in callers]
    assert ["Test app" in str(request) for request in waiting(served)].count(True) == 2

    def left():
        running = served.sql("SELECT id FROM tools_process WHERE ended_at IS NULL ORDER BY id")
        return [pk for (pk,) in running], len(waiting(served))

    served.run("oauth", "revoke", 1)
    served.run("approve", asked[0]["approval"]["approval_id"], check=False)
    eventually(lambda: left() == ([2, 3], 2), "the end of the first app's work")
    assert not (served.folder / "shop" / "ran").exists()
    served.run("config", "set", "oauth_enabled", "false")
    eventually(lambda: left() == ([3], 1), "the end of the second app's work")


def test_its_patch_that_waits_is_withdrawn(served):
    served.run("config", "set", "oauth_enabled", "true")
    app = as_app(served.start())
    with ThreadPoolExecutor() as threads:
        threads.submit(app.call, "write_file", path=".vscode/tasks.json", content="{}")
        eventually(lambda: waiting(served), "the request")
        served.run("oauth", "revoke", 1)
        eventually(lambda: not waiting(served), "its withdrawal")
    assert served.sql("SELECT state FROM hermesbridge_approval") == [("withdrawn",)]
    assert not (served.folder / "shop" / ".vscode").exists()
