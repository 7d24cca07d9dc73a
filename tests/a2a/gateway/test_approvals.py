"""Real Hermes asks before it deletes a folder."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.support.delegating import new_name
from tests.support.hermes import since
from tests.support.model import call, say, script
from tests.support.processes import eventually


@pytest.fixture
def victim(tmp_path):
    (tmp_path / "<b>victim").mkdir()
    return tmp_path / "<b>victim"


def deleting(folder):
    return call("terminal", command=f"rm -rf '{folder}'")


def answer(client, task, approve):
    ids = {"task_id": task["bridge_task_id"], "approval_id": task["approval"]["approval_id"]}
    return client.call("hermes_task_approve", approve=approve, **ids)


def choices(proxy, task):
    return [body["choice"] for line, body in proxy.seen if line.endswith(f"{task['a2a_task_id']}/approval")]


def test_only_a_client_that_may_approve_has_the_tool(client, approver):
    assert set(approver.tools()) - set(client.tools()) == {"hermes_task_approve"}


def test_a_yes_runs_that_command_and_no_other(approver, proxy, victim, tmp_path):
    (spared := tmp_path / "spared").mkdir()
    first = approver.wait(approver.start(script(deleting(victim), deleting(spared), say("Done."))))
    assert (first["state"], first["timed_out"], first["approval"]["can_approve"]) == ("working", False, True)
    assert first["approval"]["command"] == f"rm -rf '{victim}'"
    assert not answer(approver, first, True).is_error

    second = approver.wait(first["bridge_task_id"])
    assert "spared" in second["approval"]["command"]
    assert answer(approver, first, True).code == "approval_not_pending"
    assert not answer(approver, second, False).is_error
    assert "approval" not in approver.end_of(first["bridge_task_id"])
    assert (victim.exists(), spared.exists()) == (False, True)
    assert choices(proxy, first) == ["once", "deny"]
    assert {"approval_granted", "approval_denied"} < set(approver.timeline(first["bridge_task_id"]))


@pytest.mark.parametrize("choice", ["approve", "deny"])
def test_the_owner_answers_in_the_admin(bridge, client, victim, choice):
    task_id = client.start(script(deleting(victim), say("Done.")))
    asked, again = client.wait(task_id), client.wait(task_id, timeout=1)
    assert (asked["timed_out"], again["timed_out"], again["approval"]) == (False, True, asked["approval"])
    page = client.page(task_id)
    assert task_id in bridge.admin.get("a2a/task/?activity=approval")
    assert "&lt;b&gt;victim" in bridge.admin.get(f"{page}change/")
    bridge.admin.post("hermesbridge/approval/answer/", bridge.admin.form(f"{page}change/") | {"choice": choice})
    assert client.end_of(task_id)["result"] == "Done."
    assert victim.exists() == (choice == "deny")
    event = "approval_denied" if choice == "deny" else "approval_granted"
    eventually(lambda: event in client.timeline(task_id), "the answer to be recorded")


def test_a_request_lapses_and_near_its_timeout_gets_a_yes_only_by_id(approver, hermes, model, proxy, victim):
    gate = new_name()
    with hermes.configured(approvals={"mode": "manual", "timeout": 5}):
        task = approver.wait(approver.start(script(deleting(victim), say("Done.", after=gate))))
        if not since("0.21"):
            assert task["approval"]["can_approve"] is False
            assert answer(approver, task, True).code in ("approval_expired", "approval_not_pending")
        lapsed = approver.until(task["bridge_task_id"], lambda now: "approval" not in now)
    assert answer(approver, task, True).code == "approval_not_pending"
    assert (lapsed["state"], lapsed["events"][-1]["event_type"]) == ("working", "approval_lapsed")
    model.release(gate)
    assert approver.end_of(task["bridge_task_id"])["result"] == "Done."
    assert (victim.exists(), choices(proxy, task)) == (True, [])


def test_a_request_stays_for_as_long_as_hermes_waits_by_default(approver, hermes, victim):
    with hermes.configured(approvals={"mode": "manual"}):
        task = approver.wait(approver.start(script(deleting(victim), say("Done."))))
    asked_at, approve_by = (datetime.fromisoformat(task["approval"][name]) for name in ("asked_at", "approve_by"))
    assert (approve_by - asked_at).total_seconds() == pytest.approx(300 if since("0.20") else 60, abs=5.1)
    assert not answer(approver, task, False).is_error
    approver.end_of(task["bridge_task_id"])


def asked_without_the_stream(bridge, approver, proxy, victim, loss):
    if loss == "never held":
        proxy.spoil("/events$", "lose_request", times=1000)
    task = approver.wait(approver.start(script(deleting(victim), say("Done."))))
    if loss == "cut":
        proxy.cut_streams()
    elif loss == "restart":
        bridge.kill()
        bridge.start()
    return task


@pytest.mark.hermes(before="0.21")
@pytest.mark.parametrize("loss", ["cut", "never held", "restart"])
def test_without_the_stream_a_request_can_only_be_denied(bridge, approver, proxy, victim, loss):
    seen = asked_without_the_stream(bridge, approver, proxy, victim, loss)
    task = approver.until(seen["bridge_task_id"], lambda now: not now["approval"]["can_approve"])
    assert task["approval"]["approval_id"] == seen["approval"]["approval_id"]
    assert answer(approver, task, True).code == "approval_expired"
    assert not answer(approver, task, False).is_error
    assert (approver.end_of(task["bridge_task_id"])["result"], victim.exists()) == ("Done.", True)


@pytest.mark.hermes(since="0.21")
@pytest.mark.parametrize("loss", ["cut", "never held", "restart"])
def test_without_the_stream_a_request_is_granted_by_its_id(bridge, approver, proxy, victim, loss):
    task = asked_without_the_stream(bridge, approver, proxy, victim, loss)
    assert (task["approval"]["command"], task["approval"]["can_approve"]) == (f"rm -rf '{victim}'", True)
    assert not answer(approver, task, True).is_error
    assert (approver.end_of(task["bridge_task_id"])["result"], victim.exists()) == ("Done.", False)
    assert [event for event in approver.timeline(task["bridge_task_id"]) if "approval" in event] == [
        "approval_requested",
        "approval_granted",
    ]


def killed_while_answering(bridge, approver, proxy, task, *, arrives):
    """The server dies with a yes on its way, which Hermes gets or does not."""
    fault = proxy.spoil("/approval$", "hold_reply" if arrives else "hold_request")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(answer, approver, task, True)
        eventually(lambda: fault.hits, "the answer to leave")
        bridge.kill()


@pytest.mark.hermes(since="0.21")
def test_a_yes_that_a_kill_kept_from_hermes_is_passed_on_by_the_next_server(bridge, approver, proxy, victim):
    task = approver.wait(approver.start(script(deleting(victim), say("Done."))))
    killed_while_answering(bridge, approver, proxy, task, arrives=False)
    bridge.start()
    ended = approver.until(task["bridge_task_id"], lambda now: now["state"] == "completed")
    assert (victim.exists(), ended.get("refused_approvals")) == (False, None)
    assert "approval_granted" in approver.timeline(task["bridge_task_id"])


@pytest.mark.hermes(since="0.21")
def test_a_yes_that_arrived_before_a_kill_is_not_called_lapsed(bridge, approver, model, proxy, victim):
    prompt = script(deleting(victim), say("Done.", after=(gate := new_name())))
    task = approver.wait(approver.start(prompt))
    killed_while_answering(bridge, approver, proxy, task, arrives=True)
    model.wait_for(prompt, 1)
    bridge.start()
    approver.until(task["bridge_task_id"], lambda now: "approval" not in now)
    model.release(gate)
    assert (victim.exists(), approver.end_of(task["bridge_task_id"]).get("refused_approvals")) == (False, None)
    assert "approval_unconfirmed" in approver.timeline(task["bridge_task_id"])
