"""The hermes_* tools, against real Hermes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.delegating import Delegate, new_name
from tests.support.hermes import since
from tests.support.model import call, drip, fail, run_out, say, script
from tests.support.processes import eventually, is_alive


def test_a_key_means_one_context_until_it_is_closed(bridge, client, model):
    bridge.configure(max_turns=1)
    key, later = new_name(), script(say("Two."))
    first = client.ask(script(say("One.")), conversation_key=key)
    assert client.call("hermes_chat", message=later, conversation_key=key).code == "turn_budget_exceeded"

    inspected = client.call("hermes_contexts", action="inspect", conversation_key=key).json
    assert (inspected["context"]["turn_count"], inspected["context"]["last_task_id"]) == (1, first["bridge_task_id"])
    assert [task["result"] for task in inspected["tasks"]] == ["One."]
    assert client.call("hermes_contexts", action="close", conversation_key=key).json["context"]["status"] == "closed"
    assert client.call("hermes_chat", message=later, context_id=first["context_id"]).code == "context_not_open"

    assert client.ask(later, conversation_key=key)["context_id"] != first["context_id"]
    assert model.turns(later)[0].history == []
    listed = client.call("hermes_contexts", conversation_key=key).json
    assert [context["status"] for context in listed["contexts"]] == ["open", "closed"]
    assert client.call("hermes_tasks_list", conversation_key=key, status="completed").json["count"] == 2
    assert client.get(first["a2a_task_id"])["result"] == "One."


def test_one_client_cannot_see_or_touch_anothers_records(client, approver):
    key = new_name()
    task = client.ask(script(say("Mine.")), conversation_key=key)
    for tool in ("hermes_task_get", "hermes_task_wait", "hermes_task_cancel"):
        assert approver.call(tool, task_id=task["bridge_task_id"]).code == "task_not_found"
    assert approver.call("hermes_contexts", action="close", context_id=task["context_id"]).code == "context_not_found"
    assert approver.call("hermes_tasks_list", conversation_key=key).json["tasks"] == []


def test_a_padded_key_and_an_empty_filter_mean_what_they_did_in_the_older_bridge(client):
    key, before = new_name(), client.call("hermes_status").json["bridge"]["state"]
    assert client.ask("Hello.", conversation_key=f" {key}\n")["conversation_key"] == key
    assert client.call("hermes_tasks_list", conversation_key=key, status="").json["count"] == 1
    after = client.call("hermes_status").json["bridge"]["state"]
    assert (after["contexts"], after["tasks"]) == (before["contexts"] + 1, before["tasks"] + 1)


def test_twenty_copies_at_once_are_one_task(client, model):
    prompt, key = script(say("Once.")), new_name()
    with ThreadPoolExecutor(20) as pool:
        copies = list(pool.map(lambda _: client.call("hermes_chat", message=prompt, idempotency_key=key), range(20)))
    [task_id] = {copy.json["bridge_task_id"] for copy in copies}
    assert sum(copy.json.get("deduplicated", False) for copy in copies) == 19
    assert (client.end_of(task_id)["result"], len(model.turns(prompt))) == ("Once.", 1)
    assert client.start(f"{prompt}\n", idempotency_key=key) == task_id
    assert client.call("hermes_chat", message="Another.", idempotency_key=key).code == "idempotency_conflict"


def test_tasks_past_the_cap_go_in_order(bridge, client, model):
    bridge.configure(max_concurrent_tasks=1)
    gate = new_name()
    prompts = [script(say("0", after=gate)), script(say("1")), script(say("2")), script(say("3"))]
    ids = [client.start(prompt) for prompt in prompts]
    model.wait_for(prompts[0])
    assert [client.get(each)["state"] for each in ids[1:]] == ["queued"] * 3
    dropped = client.cancel(ids[2])
    assert (dropped["state"], dropped["cancel_sent"], dropped["computation_stopped"]) == ("canceled", False, True)
    model.release(gate)
    client.end_of(ids[3])
    assert [request.prompt for request in model.requests if request.prompt in prompts] == [*prompts[:2], prompts[3]]


def test_a_long_result_is_paged(client, model, monkeypatch):
    text = "".join(f"{number} é\u2028" for number in range(8000)) + "end"
    prompt = new_name()
    monkeypatch.setattr(model, "improvise", lambda request: [say(text)] if request.prompt == prompt else None)
    task = client.ask(prompt)
    pages = [task["result"]]
    while "next_offset" in task:
        task = client.get(task["bridge_task_id"], result_offset=task["next_offset"])
        pages.append(task["result"])
    assert (len(pages), "".join(pages)) == (3, text)
    [listed] = client.call("hermes_tasks_list", limit=1).json["tasks"]
    assert listed["result"] == text[: listed["next_offset"]]


def test_a_question_is_input_required_and_its_mark_is_never_shown(client, model):
    gate = new_name()
    prompt = script(drip("[INPUT_REQUIRED] Which", " colour?", after=gate))
    task_id = client.start(prompt)
    assert client.until(task_id, lambda task: (task["progress"] or {}).get("text"))["progress"]["text"] == "Which"
    model.release(gate)
    task = client.end_of(task_id)
    assert (task["state"], task["needs_input"], task["result"]) == ("input_required", True, "Which colour?")
    assert "[INPUT_REQUIRED]" in model.turns(prompt)[0].system


def test_a_cancel_stops_a_running_command_and_its_prompt_is_not_resumed(client, model, tmp_path):
    key, pid_file = new_name(), tmp_path / "pid"
    prompt, later = script(call("terminal", command=f"echo $$ > {pid_file}; sleep 170")), script(say("Fine."))
    task_id = client.start(prompt, conversation_key=key)
    pid = int(eventually(lambda: pid_file.exists() and pid_file.read_text(encoding="ascii").strip()))
    client.until(task_id, lambda task: (task["progress"] or {}).get("tool") == "terminal")
    task = client.cancel(task_id)
    assert (task["state"], task["cancel_sent"], task["computation_stopped"]) == ("canceled", True, True)
    eventually(lambda: not is_alive(pid), "the command to end", 10)

    assert client.ask(later, conversation_key=key)["result"] == "Fine."
    [turn] = model.turns(later)
    assert (turn.prompt, turn.history[0], turn.history[1][0]) == (later, ("user", prompt), "assistant")
    assert "not to be resumed" in (turn.system if since("0.21") else turn.history[1][1])
    again = client.cancel(task_id)
    assert (again["state"], again["cancel_sent"]) == ("canceled", False)


def test_a_failed_turn_is_not_merged_into_the_next(client, model):
    key, broken, later = new_name(), script(fail(401)), script(say("Better."))
    task = client.ask(broken, conversation_key=key)
    assert (task["state"], task["error"]["code"], task["retryable"]) == ("failed", "hermes_failed", False)
    assert client.ask(later, conversation_key=key)["result"] == "Better."
    assert (len(model.turns(broken)), model.turns(later)[0].prompt) == (1, later)


def test_a_turn_that_runs_out_of_steps_says_so_and_keeps_its_report(client, hermes, model, monkeypatch):
    """The report is what the model says to any request that is not streamed."""
    monkeypatch.setattr(model, "improvise", lambda _: [call("terminal", command=f"echo {n}") for n in range(9)])
    with hermes.configured(agent={"max_turns": 2}):
        task = client.ask("Never stop.")
    assert (task["state"], task["result"][:8]) == ("failed", "ESCALATE")
    assert "agent.max_turns" in task["error"]["message"]


@pytest.mark.hermes(before="0.20")  # Later ones retry for most of a minute.
def test_a_placeholder_for_an_answer_is_a_failure(client):
    task = client.ask(script(say("")))
    assert (task["state"], task["error"]["code"]) == ("failed", "hermes_failed")


def test_half_an_answer_is_a_failure_that_keeps_its_text(client, model, monkeypatch):
    monkeypatch.setattr(model, "improvise", lambda _: [run_out("And on. ")])
    task = client.ask("Go on for ever.")
    assert (task["state"], task["result"][:7]) == ("failed", "And on.")
    assert "output limit" in task["error"]["message"]


@pytest.mark.parametrize("profile", ["ghost", "hermes-agent"])
def test_a_profile_that_hermes_does_not_serve_is_not_the_default_in_disguise(bridge, approver, model, profile):
    bridge.sql("UPDATE a2a_delegationgrant SET profiles = ? WHERE may_approve", f"default\n{profile}")
    prompt = script(say("Never."))
    assert approver.ask(prompt, profile=profile)["error"]["code"] == "unsupported_profile"
    assert model.turns(prompt) == []


def test_pausing_holds_the_queue(bridge, client, model):
    key, gate = new_name(), new_name()
    first, second = script(say("One.", after=gate)), script(say("Two."))
    first_id, second_id = (client.start(prompt, conversation_key=key) for prompt in (first, second))
    model.wait_for(first)
    bridge.configure(paused=True)
    model.release(gate)
    states = "SELECT state FROM a2a_task WHERE public_id IN (?, ?) ORDER BY id"
    eventually(lambda: bridge.sql(states, first_id, second_id)[0] == ("completed",))
    assert "paused" in bridge.run("smoke", "Hello.", check=False).stderr
    assert bridge.sql(states, first_id, second_id)[1] == ("queued",)
    bridge.configure(paused=False)
    assert client.end_of(second_id)["result"] == "Two."


@pytest.fixture(scope="module")
def doomed(bridge):
    return Delegate(bridge, "doomed")


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE a2a_delegationsettings SET allow_delegate = NOT allow_delegate",
        "UPDATE hermesbridge_client SET revoked = NOT revoked WHERE name = 'doomed'",
        "UPDATE hermesbridge_client SET delegate = NOT delegate WHERE name = 'doomed'",
    ],
)
def test_work_that_the_owner_forbids_is_ended(bridge, doomed, model, change):
    key, running, queued = new_name(), script(say("Never.", after=new_name())), script(say("Nor this."))
    ids = [doomed.start(prompt, conversation_key=key) for prompt in (running, queued)]
    model.wait_for(running)
    bridge.sql(change)
    ended = "SELECT count(*) FROM a2a_task WHERE state = 'canceled' AND computation_stopped AND public_id IN (?, ?)"
    eventually(lambda: bridge.sql(ended, *ids) == [(2,)])
    bridge.sql(change)
    assert model.turns(queued) == []
    assert "owner" in next(e["message"] for e in doomed.get(ids[0])["events"] if e["event_type"] == "cancel_requested")
