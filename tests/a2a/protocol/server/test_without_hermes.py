"""The A2A server on a real bridge that has no Hermes to send its tasks to."""

import pytest

from tests.support.a2a import Caller, state_of


@pytest.fixture(scope="module")
def caller(shared_bridge):
    shared_bridge.configure(a2a_server_enabled=True)
    return Caller(shared_bridge.client("--allow", "delegate"))


def test_a_task_that_cannot_be_sent_fails_with_what_to_run(shared_bridge, caller):
    task = caller.send("a private question")
    assert state_of(task) == "FAILED"
    assert "connect hermes" in task["status"]["message"]["parts"][0]["text"]
    audited = shared_bridge.sql("SELECT subject FROM hermesbridge_auditrecord WHERE tool = 'a2a.SendMessage'")
    assert (task["id"],) in audited


def test_a_page_of_long_replies_ends_early_and_loses_nothing(shared_bridge, caller):
    ids = [caller.send("long", wait=False, contextId="long")["id"] for _ in range(5)]
    for task_id in reversed(ids):
        caller.post("CancelTask", id=task_id)
        completed = "state = 'completed', result = ?, updated_at = '2030-01-01 00:00:00'"
        shared_bridge.sql(f"UPDATE a2a_task SET {completed} WHERE public_id = ?", "x" * 1_500_000, task_id)
    first = caller.call("ListTasks", contextId="long")
    second = caller.call("ListTasks", contextId="long", pageToken=first["nextPageToken"])
    assert (len(first["tasks"]), second["nextPageToken"]) == (3, "")
    assert [task["id"] for task in first["tasks"] + second["tasks"]] == ids[::-1]
