"""The `a2a` backend against an agent built on the official SDK."""

import pytest

from tests.support.a2a import sdk_program
from tests.support.delegating import at_rest
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def client(tmp_path_factory, shared_bridge):
    with sdk_program("server", tmp_path_factory.mktemp("sdk")) as server:
        shared_bridge.configure(
            hermes_backend="a2a", hermes_a2a_url=f"http://127.0.0.1:{int(server.stdout.readline())}"
        )
        shared_bridge.configure(read_only=False)
        client = shared_bridge.client("--allow", "delegate", "--unconfined")
        eventually(lambda: client.call("hermes_status").json["ok"], "the agent")
        yield client


@pytest.mark.parametrize(
    ("prompt", "state", "result"),
    [
        ("two\u2028lines", "completed", "echo: two\u2028lines"),
        ("greet", "completed", "Hello."),
        ("ask", "input_required", "Which one?"),
        ("fail", "failed", ""),
    ],
)
def test_each_kind_of_answer(client, prompt, state, result):
    task = at_rest(client, client.call("hermes_chat", message=prompt, mode="async", conversation_key="one").json)
    assert (task["state"], task["result"]) == (state, result)


def test_a_task_is_rejoined_after_a_restart_and_cancelled(shared_bridge, client):
    task_id = client.call("hermes_chat", message="hang", mode="async").json["bridge_task_id"]

    def shows_progress():
        return (client.call("hermes_task_get", task_id=task_id).json["progress"] or {}).get("text") == "echo: "

    eventually(shows_progress)
    shared_bridge.kill()
    shared_bridge.start()
    eventually(shows_progress)
    cancelled = client.call("hermes_task_cancel", task_id=task_id, timeout=60).json
    assert (cancelled["state"], cancelled["computation_stopped"]) == ("canceled", "unknown")
