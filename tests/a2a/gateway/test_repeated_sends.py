"""A Hermes that remembers idempotency keys lets a cut send be made again, and still runs it once."""

import pytest

from tests.support.delegating import new_name
from tests.support.files import tree
from tests.support.model import drip, say, script
from tests.support.processes import eventually

pytestmark = pytest.mark.hermes(since="0.21")
SEND = "POST /hermesbridge/v1/runs$"


@pytest.mark.parametrize("fault", ["lose_request", "lose_reply", 500])
def test_a_cut_send_completes_exactly_once(client, model, proxy, fault):
    proxy.spoil(SEND, fault, times=2)
    task = client.ask(prompt := script(say("Once.")))
    assert (task["result"], len(model.turns(prompt))) == ("Once.", 1)
    assert client.timeline(task["bridge_task_id"]) == ["queued", "submitted", "send_repeated", "working", "completed"]


@pytest.mark.hermes(since="0.22")
def test_a_first_turn_that_ends_whole_reads_no_transcript(client, proxy):
    before = len(proxy.seen)
    task = client.ask(script(say("Whole.")))
    asked = [line.replace(task["a2a_task_id"], "ID") for line, _ in proxy.seen[before:]]
    assert asked == ["GET /v1/capabilities", "POST /hermesbridge/v1/runs", "GET /v1/runs/ID/events"]


def killed_while_sending(bridge, client, proxy, fault, prompt):
    spoiled = proxy.spoil(SEND, fault, times=1000)
    task_id = client.start(prompt)
    eventually(lambda: spoiled.hits, "the send")
    bridge.kill()
    proxy.reset()
    return task_id


@pytest.mark.parametrize("fault", ["lose_request", "hold_reply"])
def test_a_bridge_that_was_killed_while_sending_sends_again_and_then_forgets_the_prompt(
    bridge, client, model, proxy, fault
):
    secret = new_name()
    task_id = killed_while_sending(bridge, client, proxy, fault, prompt := f"{secret} {script(say('Once.'))}")
    bridge.start()
    assert (client.end_of(task_id)["result"], len(model.turns(prompt))) == ("Once.", 1)
    assert "outcome_unknown" not in client.timeline(task_id)
    eventually(lambda: not any(secret.encode() in (data or b"") for data in tree(bridge.home).values()))


@pytest.mark.parametrize("doubt", ["another key", "too old", "not durable"])
def test_a_send_is_not_repeated_where_hermes_might_not_know_it(bridge, client, model, proxy, doubt):
    task_id = killed_while_sending(bridge, client, proxy, "lose_request", prompt := script(say("Never.")))
    change = "UPDATE a2a_task SET repeatable_send = json_set(repeatable_send, ?, ?) WHERE public_id = ?"
    if doubt == "not durable":
        proxy.spoil("/capabilities$", 404)
    else:
        bridge.sql(change, *(("$.scope", "other") if doubt == "another key" else ("$.made_at", 1)), task_id)
    bridge.start()
    assert "was cut" in client.reaches(task_id, "outcome_unknown")["error"]["message"]
    assert model.turns(prompt) == []
    assert bridge.sql("SELECT repeatable_send FROM a2a_task WHERE public_id = ?", task_id) == [(None,)]
    client.cancel(task_id)


@pytest.mark.parametrize(("fault", "turns", "stopped"), [("lose_request", 0, "unknown"), ("hold_reply", 1, True)])
def test_a_cancelled_send_is_repeated_only_to_stop_its_run(bridge, client, model, proxy, fault, turns, stopped):
    prompt = script(say("Never.", after=new_name()))
    task_id = killed_while_sending(bridge, client, proxy, fault, prompt)
    eventually(lambda: len(model.turns(prompt)) == turns)
    bridge.sql("UPDATE a2a_task SET cancel_requested = 1 WHERE public_id = ?", task_id)
    bridge.start()
    assert (client.reaches(task_id, "canceled")["computation_stopped"], len(model.turns(prompt))) == (stopped, turns)


def test_a_pause_holds_a_repeat(bridge, client, model, proxy):
    task_id = killed_while_sending(bridge, client, proxy, "lose_request", prompt := script(say("Later.")))
    bridge.configure(paused=True)
    proxy.begun.clear()
    bridge.start()
    eventually(lambda: proxy.begun.count("GET /v1/capabilities") > 1, "a second try")
    assert model.turns(prompt) == []
    bridge.configure(paused=False)
    assert (client.end_of(task_id)["result"], len(model.turns(prompt))) == ("Later.", 1)


@pytest.mark.hermes(since="0.22")
@pytest.mark.parametrize("loss", ["cut", "restart"])
def test_progress_goes_on_where_its_stream_broke_off(bridge, client, model, proxy, loss):
    first, last = new_name(), new_name()
    task_id = client.start(script(drip("One. ", "Two.", after=first) | {"ends_after": last}))
    client.until(task_id, lambda task: (task["progress"] or {}).get("text"))
    if loss == "cut":
        proxy.cut_streams()
    else:
        bridge.kill()
        bridge.start()
    model.release(first)
    task = client.until(task_id, lambda task: "Two." in (task["progress"] or {}).get("text", ""))
    assert task["progress"]["text"] == "One. Two."
    model.release(last)
    assert client.end_of(task_id)["result"] == "One. Two."
