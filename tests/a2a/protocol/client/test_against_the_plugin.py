"""The `a2a` backend against a stand-in for Hermes's A2A plugin."""

import json
import uuid

import pytest

from tests.support.a2a import Caller, said, state_of
from tests.support.a2a_plugin import Plugin
from tests.support.delegating import at_rest
from tests.support.processes import eventually

AUTH_FAILED = "⚠️ Provider authentication failed. Check the configured credentials."
UNKNOWN_TEXTS = ["[client disconnected]", "[agent did not reply in time]", "[task orphaned — no reply produced]"]


@pytest.fixture(scope="module")
def stand_in(shared_bridge):
    plugin = Plugin(shared_bridge.hermes_home)
    yield plugin
    plugin.close()
    assert "Traceback" not in shared_bridge.logs()


@pytest.fixture
def plugin(shared_bridge, stand_in):
    stand_in.reset()
    shared_bridge.configure(hermes_a2a_url=stand_in.url, hermes_a2a_token=stand_in.token, hermes_backend="a2a")
    shared_bridge.configure(read_only=False)
    return stand_in


@pytest.fixture(scope="module")
def client(shared_bridge):
    client = shared_bridge.client("--allow", "delegate", "--unconfined")
    shared_bridge.sql("UPDATE a2a_delegationgrant SET profiles = ?", "default\ncoder\nghost")
    return client


def unique(word):
    return f"{word} {uuid.uuid4().hex}"


def start(client, message, **more):
    return client.call("hermes_chat", message=message, mode="async", **more).json


def chat(client, message, **more):
    return at_rest(client, start(client, message, **more))


def get(client, task):
    return client.call("hermes_task_get", task_id=task["bridge_task_id"]).json


def reaching(client, task, state):
    return eventually(lambda: (now := get(client, task))["state"] == state and now, f"the task to be {state}")


def held(client, plugin, **more):
    """A task that Hermes is working on, and its turn there."""
    prompt = unique("hold")
    task = start(client, prompt, **more)
    return task, plugin.wait_for(prompt)


def test_a_conversation_keeps_one_context_that_no_caller_names(client, plugin):
    first, second = unique("line\u2028break"), unique("again")
    task = chat(client, first, context_id="../mine")
    assert (task["state"], task["backend"], task["result"]) == ("completed", "a2a", f"echo: {first}")
    assert task["a2a_task_id"] == plugin.wait_for(first).id
    chat(client, second, context_id="../mine")
    assert plugin.wait_for(first).context == plugin.wait_for(second).context
    assert "mine" not in plugin.wait_for(first).context


@pytest.mark.parametrize(
    ("state", "text", "expected", "result"),
    [
        ("INPUT_REQUIRED", "Which?", "input_required", "Which?"),
        ("COMPLETED", "", "outcome_unknown", ""),
        ("COMPLETED", AUTH_FAILED, "failed", AUTH_FAILED),
        ("COMPLETED", "half \ud83d", "completed", "half \ufffd"),
        ("FAILED", "[agent processing failed]", "failed", ""),
        ("CANCELED", "", "canceled", ""),
    ],
    ids=["question", "silence", "model failure", "broken text", "failure", "cancelled there"],
)
def test_each_ending_is_reported(client, plugin, state, text, expected, result):
    task, turn = held(client, plugin)
    plugin.end(turn, state, text)
    task = reaching(client, task, expected)
    assert (task["result"], task["needs_input"]) == (result, state == "INPUT_REQUIRED")


def test_json_in_place_of_a_stream_is_read(client, plugin):
    plugin.faults.append("json")
    assert chat(client, "plain")["result"] == "echo: plain"


def test_a_cut_stream_is_rejoined_with_few_calls(client, plugin):
    plugin.faults.append("cut_stream")
    task, turn = held(client, plugin)
    eventually(lambda: ("SubscribeToTask", turn.id) in plugin.calls)
    plugin.reply(turn.context, "Back.")
    assert reaching(client, task, "completed")["result"] == "Back."
    assert [method for method, task_id in plugin.calls if task_id == turn.id] == ["GetTask", "SubscribeToTask"]


@pytest.mark.parametrize("text", UNKNOWN_TEXTS)
def test_giving_up_is_not_failure_or_success(client, plugin, text):
    task, turn = held(client, plugin)
    plugin.end(turn, "FAILED", text)
    reaching(client, task, "outcome_unknown")
    for _ in range(2):
        task = get(client, task)
        assert (task["state"], task["result"]) == ("outcome_unknown", "")
    assert plugin.calls.count(("GetTask", turn.id)) == 1


def test_hermes_own_turn_cap_is_named(client, plugin):
    *answered, sixth = [chat(client, "ping", conversation_key="capped") for _ in range(6)]
    assert {task["state"] for task in answered} == {"completed"}
    assert (sixth["ok"], sixth["state"], sixth["error"]["code"]) == (False, "rejected", "turn_budget_exceeded")


def test_a_rate_limited_send_waits_and_runs_once(client, plugin):
    plugin.limited, prompt = 1, unique("patient")
    assert chat(client, prompt)["state"] == "completed"
    assert (plugin.limited, len(plugin.received(prompt))) == (0, 1)


@pytest.mark.parametrize(("fault", "code"), [("refuse", "a2a_rpc_error"), ("redirect", "a2a_http")])
def test_a_refusal_fails_the_task(client, plugin, fault, code):
    plugin.faults.append(fault)
    task = chat(client, prompt := unique("refused"))
    assert (task["state"], task["error"]["code"], plugin.received(prompt)) == ("failed", code, [])


@pytest.mark.parametrize("ending", ["cancel", "timeout"])
def test_a_late_reply_does_not_complete_the_next_task(client, plugin, ending):
    old, old_turn = held(client, plugin, conversation_key=ending)
    if ending == "timeout":
        plugin.end(old_turn, "FAILED", "[agent did not reply in time]")
    reaching(client, old, "outcome_unknown" if ending == "timeout" else "working")
    plugin.limited = int(ending == "cancel")
    cancelled = client.call("hermes_task_cancel", task_id=old["bridge_task_id"], timeout=60).json
    assert (cancelled["state"], cancelled["computation_stopped"]) == ("canceled", "unknown")
    assert old_turn.ended.is_set()

    new, new_turn = held(client, plugin, conversation_key=ending)
    plugin.reply(old_turn.context, "Late.")
    plugin.reply(new_turn.context, "Right.")
    new = reaching(client, new, "completed")
    assert new["result"] == "Right."
    assert "context_restarted" in [event["event_type"] for event in new["events"]]
    chat(client, third := unique("third"), conversation_key=ending)
    assert plugin.wait_for(third).context == new_turn.context


@pytest.mark.parametrize("fault", ["lose_answer", "garble"])
def test_a_lost_answer_is_found_in_the_contexts_list(client, plugin, fault):
    prompt = unique("twice")
    chat(client, prompt, conversation_key=fault)
    plugin.faults.append(fault)
    task = reaching(client, start(client, prompt, conversation_key=fault), "completed")
    assert (task["recovery_strategy"], task["a2a_task_id"]) == ("a2a_list", plugin.received(prompt)[1].id)
    assert len(plugin.received(prompt)) == 2


def test_a_turn_found_running_is_followed_again(client, plugin):
    plugin.faults.append("lose_answer")
    task, turn = held(client, plugin)
    reaching(client, task, "working")
    plugin.reply(turn.context, "Found.")
    assert reaching(client, task, "completed")["result"] == "Found."


@pytest.mark.parametrize(
    ("line", "state"),
    [
        ("From the\u2028file.", "completed"),
        ("[agent shutting down]", "failed"),
        ("[client disconnected]", "outcome_unknown"),
        ("", "outcome_unknown"),
    ],
)
def test_the_conversation_file_settles_only_what_it_proves(client, plugin, line, state):
    plugin.remembers = False
    plugin.faults.append("lose_answer")
    task, turn = held(client, plugin)
    reaching(client, task, "outcome_unknown")
    plugin.end(turn, "FAILED", line)
    eventually(lambda: get(client, task)["a2a_task_id"] == turn.id)
    task = reaching(client, task, state)
    if state == "completed":
        assert (task["result"], task["recovery_strategy"]) == (line, "conversation_store")
        assert task["recovery_warning"]


def test_instructions_follow_the_prompt_and_do_not_hide_it_from_recovery(shared_bridge, client, plugin):
    ahead, turn = held(client, plugin, conversation_key="noted")
    reaching(client, ahead, "working")
    task = start(client, prompt := unique("tidy"), conversation_key="noted")
    shared_bridge.sql("UPDATE a2a_task SET instructions = 'Be brief.' WHERE public_id = ?", task["bridge_task_id"])
    plugin.remembers = False
    plugin.faults.append("lose_answer")
    plugin.reply(turn.context, "Next.")
    assert reaching(client, task, "completed")["recovery_strategy"] == "conversation_store"
    assert plugin.wait_for(prompt).prompt.endswith("Be brief.")


def test_an_earlier_turn_with_the_same_prompt_is_no_evidence(shared_bridge, client, plugin):
    shared_bridge.configure(a2a_server_enabled=True)
    caller, prompt = Caller(client), unique("same")
    first = caller.send(prompt)
    plugin.faults.append("lose_request")
    task = caller.send(prompt, contextId=first["contextId"])
    assert state_of(task) == "UNSPECIFIED"
    assert "Do not resend" in said(task["status"]["message"])
    assert get(client, {"bridge_task_id": task["id"]})["state"] == "outcome_unknown"
    assert len(plugin.received(prompt)) == 1
    assert state_of(caller.call("CancelTask", id=task["id"])) == "CANCELED"


def test_a_profile_goes_only_where_it_is_served(client, plugin):
    assert chat(client, prompt := unique("code"), profile="coder")["state"] == "completed"
    assert plugin.wait_for(prompt).profile == "coder"
    assert chat(client, prompt := unique("boo"), profile="ghost")["error"]["code"] == "unsupported_profile"
    assert not plugin.received(prompt)


def test_a_silent_profile_can_be_cancelled(client, plugin):
    task, turn = held(client, plugin, profile="coder")
    assert client.call("hermes_task_cancel", task_id=task["bridge_task_id"], timeout=60).json["state"] == "canceled"
    plugin.end(turn, "CANCELED")


@pytest.mark.parametrize("profile", ["default", "coder"])
def test_a_card_that_points_away_is_not_followed(client, plugin, profile):
    plugin.public_url = "http://hermes.invalid"
    assert chat(client, "secret", profile=profile)["error"]["code"] == "unsafe_agent_card"


def test_the_bridge_does_not_call_itself(shared_bridge, client, plugin):
    shared_bridge.configure(a2a_server_enabled=True, hermes_a2a_url=f"{shared_bridge.url}/{client.token}")
    assert "back to this bridge" in chat(client, "round")["error"]["message"]


def test_status_and_doctor_try_the_token(shared_bridge, client, plugin):
    def card_check():
        checks = json.loads(shared_bridge.run("doctor", "--json", check=False).stdout)["checks"]
        return next(check for check in checks if check["name"] == "a2a_card")

    status = client.call("hermes_status").json
    assert (status["bridge"]["transport"], status["hermes"]["health"]["status"]) == ("a2a", "ok")
    assert card_check()["status"] == "ok"
    shared_bridge.configure(hermes_a2a_token="wrong")
    task = start(client, "hi")
    refused = eventually(lambda: get(client, task).get("error"))
    assert client.call("hermes_status").code == refused["code"] == "a2a_auth"
    check = card_check()
    assert check["status"] == "fail"
    assert "config set hermes_a2a_token" in check["fix"]
    shared_bridge.configure(hermes_a2a_token=plugin.token)
    assert reaching(client, task, "completed")["result"] == "echo: hi"


@pytest.mark.parametrize(
    ("choice", "transport", "remedy"),
    [("auto", "runs", "connect hermes"), ("runs", "runs", "connect hermes"), ("a2a", "a2a", "enable a2a-platform")],
)
def test_with_no_hermes_the_error_says_what_to_run(shared_bridge, client, plugin, dead_url, choice, transport, remedy):
    shared_bridge.configure(hermes_backend=choice, hermes_a2a_url=dead_url)
    status = client.call("hermes_status")
    assert (status.code, status.json["bridge"]["transport"]) == ("a2a_unreachable", transport)
    assert remedy in status.message


def test_it_serves_no_confined_client_and_is_never_chosen_by_itself(shared_bridge, plugin):
    confined = shared_bridge.client("--allow", "workbench,delegate")
    plugin.visitors.clear()
    error = chat(confined, "Private.")["error"]
    assert (error["code"], "--unconfined" in error["message"]) == ("cannot_confine", True)
    shared_bridge.configure(hermes_backend="auto")
    assert confined.call("hermes_status").json["bridge"]["transport"] == "runs"
    assert not plugin.visitors
    shared_bridge.configure(hermes_backend="a2a")
    assert "--unconfined" in shared_bridge.doctor()[f"unconfined:{confined.name}"]["fix"]


def test_a_conversation_stays_with_its_backend(shared_bridge, client, plugin, dead_url):
    chat(client, "first", conversation_key="bound")
    shared_bridge.configure(hermes_api_url=dead_url, hermes_api_key="k" * 32, hermes_backend="auto")
    try:
        assert client.call("hermes_status").json["bridge"]["transport"] == "runs"
        assert chat(client, "second", conversation_key="bound")["result"] == "echo: second"
    finally:
        shared_bridge.configure(hermes_api_url="", hermes_api_key="")


def test_doctor_leaves_the_port_alone_while_nobody_delegates(bridge, plugin):
    bridge.configure(hermes_a2a_url=plugin.url, hermes_a2a_token="idle")
    found = json.loads(bridge.run("doctor", "--json", check=False).stdout)["checks"]
    assert {check["name"]: check["status"] for check in found}["a2a_card"] == "ok"
    assert "Bearer idle" not in plugin.visitors


def test_a_killed_bridge_never_resends(shared_bridge, client, plugin):
    lost, lost_turn = held(client, plugin)
    plugin.faults.append("cut_stream")
    kept, kept_turn = held(client, plugin)
    for task in (lost, kept):
        reaching(client, task, "working")
    shared_bridge.kill()
    assert lost_turn.ended.wait(60)
    plugin.reply(kept_turn.context, "Meanwhile.")
    shared_bridge.start()
    assert reaching(client, kept, "completed")["result"] == "Meanwhile."
    assert "client disconnected" in reaching(client, lost, "outcome_unknown")["error"]["message"]
    assert len(plugin.received(lost_turn.prompt)) == len(plugin.received(kept_turn.prompt)) == 1
