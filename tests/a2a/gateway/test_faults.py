"""Whatever dies or is dropped, a task runs at most once and is reported truly."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.delegating import new_name
from tests.support.model import call, run_out, say, script
from tests.support.processes import PATIENCE, eventually

pytestmark = pytest.mark.slow

SEND = "POST /hermesbridge/v1/runs$"
without_keys = pytest.mark.hermes(before="0.21")
"""Later ones know a repeated send, and keep a run's status through a restart."""


def holds(bridge, text):
    return any(text.encode() in file.read_bytes() for file in bridge.home.rglob("*") if file.is_file())


@without_keys
def test_the_bridge_is_killed_with_tasks_queued_just_sent_and_mid_run(bridge, client, model, proxy):
    key, gate, idempotency_key = new_name(), new_name(), new_name()
    prompts = {name: script(say(name, after=gate)) for name in ("mid-run", "queued", "just sent")}
    ids = {"mid-run": client.start(prompts["mid-run"], conversation_key=key)}
    client.reaches(ids["mid-run"], "working")
    ids["queued"] = client.start(prompts["queued"], conversation_key=key, idempotency_key=idempotency_key)
    proxy.spoil(SEND, "hold_reply")
    ids["just sent"] = client.start(prompts["just sent"])
    model.wait_for(prompts["just sent"])
    assert [client.get(each)["state"] for each in ids.values()] == ["working", "queued", "submitted"]

    bridge.kill()
    proxy.reset()
    bridge.start()
    client.reaches(ids["just sent"], "outcome_unknown")
    model.release(gate)

    tasks = {name: client.reaches(task_id, "completed") for name, task_id in ids.items()}
    assert [(task["result"], task.get("recovery_strategy"), "recovery_warning" in task) for task in tasks.values()] == [
        ("mid-run", "hermes_task", False),
        ("queued", None, False),
        ("just sent", "transcript", True),
    ]
    assert client.start(prompts["queued"], idempotency_key=idempotency_key) == ids["queued"]
    assert [len(model.turns(prompt)) for prompt in prompts.values()] == [1, 1, 1]


def about_to_be_sent(client, proxy, prompt):
    """A task that is held while it asks what Hermes can do, and what lets it go on."""
    asking = proxy.spoil("/capabilities$", "hold_reply")
    task_id = client.start(prompt)
    eventually(lambda: asking.hits, "Hermes to be asked")
    proxy.begun.clear()
    return task_id, asking.release.set


def test_a_kill_while_connecting_to_hermes_leaves_the_task_queued(bridge, client, model, proxy):
    prompt = script(say("Once."))
    task_id, go_on = about_to_be_sent(client, proxy, prompt)
    with closing(sqlite3.connect(bridge.home / "db.sqlite3", timeout=20)) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        go_on()
        eventually(
            lambda: "POST /hermesbridge/v1/runs" in proxy.begun, "the bridge to connect before it records its intent"
        )
        bridge.kill()
    assert model.turns(prompt) == []
    bridge.start()
    assert (client.end_of(task_id)["result"], len(model.turns(prompt))) == ("Once.", 1)


def test_a_task_cancelled_on_its_way_is_not_sent(bridge, client, model, proxy):
    prompt = script(say("Never."))
    task_id, go_on = about_to_be_sent(client, proxy, prompt)
    assert client.cancel(task_id)["computation_stopped"] is True
    bridge.configure(max_concurrent_tasks=1)
    go_on()
    assert client.ask(script(say("Next.")))["result"] == "Next."
    assert model.turns(prompt) == []
    assert client.timeline(task_id) == ["queued", "cancel_requested", "canceled"]


@without_keys
def test_a_lost_reply_frees_its_slot_and_holds_its_conversation_until_it_is_recovered(bridge, client, model, proxy):
    bridge.configure(max_concurrent_tasks=1)
    key, gate = new_name(), new_name()
    prompt, later = script(say("Found.", after=gate)), script(say("Next."))
    proxy.spoil(SEND, "lose_reply")
    task = client.reaches(client.start(prompt, conversation_key=key), "outcome_unknown")
    assert (task["state"], task["ok"], task["retryable"]) == ("outcome_unknown", True, False)
    assert task["error"]["code"] == "a2a_transport_ambiguous"

    later_id = client.start(later, conversation_key=key)
    assert client.ask(script(say("Elsewhere.")))["result"] == "Elsewhere."
    assert client.get(later_id)["state"] == "queued"
    model.release(gate)
    task = client.wait(task["bridge_task_id"])
    assert (task["state"], task["result"], task["wait_strategy"]) == ("completed", "Found.", "conversation_store")
    assert "error" not in task
    assert (client.end_of(later_id)["result"], len(model.turns(prompt))) == ("Next.", 1)


@without_keys
@pytest.mark.parametrize("way_out", ["cancel", "quiet"])
def test_a_lost_request_is_not_resent_nor_settled_by_another_turn_with_its_prompt(
    bridge, client, model, proxy, way_out
):
    key, prompt = new_name(), script(say("The same."))
    client.ask(prompt, conversation_key=key)
    proxy.spoil(SEND, "lose_request")
    lost, later = (client.start(prompt, conversation_key=key) for _ in range(2))
    client.reaches(lost, "outcome_unknown")
    assert (client.get(lost)["state"], client.get(later)["state"]) == ("outcome_unknown", "queued")
    if way_out == "cancel":
        assert client.cancel(lost)["computation_stopped"] == "unknown"
    else:
        bridge.sql("UPDATE a2a_task SET held_until = '2000-01-01' WHERE public_id = ?", lost)
        assert (client.get(lost)["state"], client.get(later)["state"]) == ("outcome_unknown", "queued")
        age_transcript(bridge, key)
        bridge.sql("UPDATE a2a_task SET held_until = '2000-01-01' WHERE public_id = ?", lost)
        client.get(lost)
    assert client.end_of(later)["result"] == "The same."
    assert client.get(lost)["state"] == ("canceled" if way_out == "cancel" else "outcome_unknown")
    assert len(model.turns(prompt)) == 2


def age_transcript(bridge, key):
    with closing(sqlite3.connect(bridge.hermes_home / "state.db", timeout=20)) as store, store:
        store.execute("UPDATE messages SET timestamp = timestamp - 601 WHERE session_id = ?", [session_of(bridge, key)])


def session_of(bridge, key):
    return bridge.sql("SELECT session_id FROM a2a_conversation WHERE key = ?", key)[0][0]


@without_keys
def test_the_gateway_is_killed_mid_run(client, model, hermes):
    key, gate = new_name(), new_name()
    prompt, later = script(call("terminal", command="echo half"), say("Never.", after=gate)), script(say("Anew."))
    task_id = client.start(prompt, conversation_key=key)
    model.wait_for(prompt, step=1)
    hermes.kill()
    hermes.start()
    client.reaches(task_id, "outcome_unknown")
    task = client.get(task_id)
    assert (task["state"], task["result"], task["retryable"]) == ("outcome_unknown", "", False)
    assert "gateway" in task["error"]["message"]

    later_id = client.start(later, conversation_key=key)
    assert client.cancel(task_id)["computation_stopped"] == "unknown"
    assert (client.end_of(later_id)["result"], len(model.turns(prompt))) == ("Anew.", 1)


@pytest.mark.hermes(before="0.20")
def test_a_turn_that_outlives_its_gateways_shutdown_is_not_called_cancelled(client, model, hermes):
    gate = new_name()
    prompt = script(say("Finished anyway.", after=gate))
    task_id = client.start(prompt)
    model.wait_for(prompt)
    hermes.process.terminate()
    try:
        client.reaches(task_id, "outcome_unknown")
        model.release(gate)
        hermes.process.wait(PATIENCE)
    finally:
        hermes.kill()
        hermes.start()
    task = client.end_of(task_id)
    assert (task["result"], task["recovery_strategy"]) == ("Finished anyway.", "transcript")


def test_a_run_that_someone_else_stopped_ends_as_cancelled(client, model, hermes):
    prompt = script(say("Never.", after=new_name()))
    task_id = client.start(prompt)
    model.wait_for(prompt)
    hermes.ask("POST", f"/v1/runs/{client.reaches(task_id, 'working')['a2a_task_id']}/stop")
    assert client.end_of(task_id)["computation_stopped"] is True


def test_a_run_that_was_out_of_reach_is_found_again_by_its_id(client, model, proxy):
    gate = new_name()
    prompt = script(say("Still here.", after=gate))
    proxy.spoil("GET /v1/runs/", 404, times=1000)
    task_id = client.start(prompt)
    client.reaches(task_id, "outcome_unknown")
    proxy.reset()
    assert client.get(task_id)["state"] == "working"
    model.release(gate)
    task = client.end_of(task_id)
    assert (task["result"], task["recovery_strategy"], len(model.turns(prompt))) == ("Still here.", "hermes_task", 1)


def test_cancelling_an_unknown_task_stops_its_run(client, model, proxy, hermes):
    prompt = script(say("Never.", after=new_name()))
    proxy.spoil("GET /v1/runs/.*/events", 404, times=1000)
    proxy.spoil("GET /v1/runs/", 404)
    proxy.spoil("GET /v1/runs/", 500, times=1000)
    task_id = client.start(prompt)
    model.wait_for(prompt)
    run = client.reaches(task_id, "outcome_unknown")["a2a_task_id"]
    assert "500" in client.get(task_id)["refresh_warning"]
    assert client.cancel(task_id)["computation_stopped"] == "unknown"
    eventually(lambda: hermes.ask("GET", f"/v1/runs/{run}").json()["status"] == "cancelled")


def test_a_stop_that_failed_is_tried_again(client, model, proxy):
    prompt = script(say("Never.", after=new_name()))
    task_id = client.start(prompt)
    model.wait_for(prompt)
    client.reaches(task_id, "working")
    proxy.spoil("/stop$", "lose_request", times=1000)
    task = client.cancel(task_id, timeout=1)
    assert (task["state"], task["cancel_requested"], task["computation_stopped"]) == ("working", True, "unknown")
    client.until(task_id, lambda task: task["events"][-1]["event_type"] == "stop_failed")
    proxy.reset()
    assert client.end_of(task_id)["computation_stopped"] is True


def test_a_busy_hermes_is_asked_again_when_it_says(client, model, proxy):
    busy = [proxy.spoil(SEND, status, times=times, Retry_After=1) for status, times in ((429, 2), (503, 1))]
    prompt = script(say("At last."))
    assert (client.ask(prompt)["result"], len(model.turns(prompt))) == ("At last.", 1)
    assert busy[1].hits[0] - busy[0].hits[0] >= 1.9


def test_a_hermes_that_connects_and_does_not_answer_is_given_no_task(client, model, proxy):
    proxy.spoil("", "lose_request")
    prompt = script(say("Later."))
    task = client.ask(prompt)
    assert (task["result"], len(model.turns(prompt))) == ("Later.", 1)
    assert client.timeline(task["bridge_task_id"])[:3] == ["queued", "queued", "submitted"]


def test_a_hermes_that_has_never_answered_gets_three_attempts(bridge, client, dead_url):
    bridge.configure(hermes_api_url=dead_url)
    task = client.ask("Anyone there?")
    assert (task["state"], task["error"]["code"], task["retryable"]) == ("failed", "a2a_unreachable", True)
    assert client.timeline(task["bridge_task_id"]) == ["queued", "queued", "queued", "failed"]
    shown = client.call("hermes_status").json["hermes"]
    assert (shown["reachable"], shown["endpoint"]) == (False, dead_url)


@pytest.mark.parametrize(("status", "state"), [(307, "failed"), (400, "failed"), (500, "outcome_unknown")])
def test_other_answers_to_a_send_are_never_followed_or_retried(client, model, proxy, hermes, status, state):
    proxy.spoil("/capabilities$", 404)
    proxy.spoil(SEND, status, Location=f"{hermes.url}/v1/runs")
    prompt = script(say("Never."))
    task = client.reaches(client.start(prompt), state)
    assert (task["retryable"], model.turns(prompt)) == (False, [])


def test_a_task_that_hermes_never_took_waits_through_a_new_key_and_a_restart(bridge, client, model, hermes):
    bridge.configure(hermes_api_url=hermes.url)
    client.ask(script(say("It works.")))
    env, prompt = hermes.home / ".env", script(say("Waited."))
    hermes.key, old = new_name() * 3, hermes.key
    env.write_text(env.read_text(encoding="utf-8").replace(old, hermes.key), encoding="utf-8")
    try:
        task_id = client.start(prompt)
        refused = client.until(task_id, lambda task: len(task["events"]) > 3)  # Past the three attempts.
        hermes.kill()
        bridge.sql("UPDATE a2a_task SET next_attempt_at = NULL, attempts = 1 WHERE public_id = ?", task_id)
        bridge.configure(max_turns=21)  # Any change wakes the dispatcher.
        down = client.until(task_id, lambda task: task["error"]["code"] != "a2a_auth")
    finally:
        hermes.kill()
        hermes.start()
    assert (refused["state"], refused["error"]["code"]) == ("queued", "a2a_auth")
    assert (down["state"], down["error"]["code"]) == ("queued", "a2a_unreachable")
    assert (client.end_of(task_id)["result"], len(model.turns(prompt))) == ("Waited.", 1)


def test_no_turn_goes_without_its_history(bridge, client, model, proxy, hermes):
    key, later = new_name(), script(say("Never."))
    client.ask(script(say("One.")), conversation_key=key)
    proxy.spoil("/messages$", 500)
    assert client.ask(later, conversation_key=key)["error"]["code"] == "a2a_http"
    hermes.ask("DELETE", f"/api/sessions/{session_of(bridge, key)}")
    assert client.ask(later, conversation_key=key)["error"]["code"] == "context_not_found"
    assert model.turns(later) == []


def test_a_prompt_leaves_the_data_folder_once_it_is_sent(bridge, client, model):
    key, gate, secret = new_name(), new_name(), new_name()
    first = script(say("One.", after=gate))
    client.start(first, conversation_key=key)
    task_id = client.start(f"{secret} {script(say('Two.'))} {f'{secret} ' * 2000}", conversation_key=key)
    assert holds(bridge, secret)
    model.release(gate)
    assert client.end_of(task_id)["result"] == "Two."
    eventually(lambda: not holds(bridge, secret), "the prompt to leave the write-ahead log")
    assert bridge.stop() == 0
    assert not holds(bridge, secret)
    bridge.start()


def test_half_an_answer_recovered_by_id_is_a_failure_too(client, model, proxy, monkeypatch):
    monkeypatch.setattr(model, "improvise", lambda _: [run_out("And on. ")])
    proxy.spoil("GET /v1/runs/.*/events", "lose_request")
    proxy.spoil(r"GET /v1/runs/\w+$", 404)
    task_id = client.start("Go on and on.")
    assert "output limit" in client.reaches(task_id, "failed")["error"]["message"]
    assert "outcome_unknown" in client.timeline(task_id)
