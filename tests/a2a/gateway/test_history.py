"""What a later turn sees of the earlier ones, on real Hermes."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from a2a import hermes_db
from a2a.gateway.transcript import TRIMMED
from hermesbridge.lib.text import digest
from tests.support.compression import converse_through_a_compression
from tests.support.delegating import new_name
from tests.support.model import call, drip, say, script


def test_the_summary_of_a_compression_reaches_the_next_turn(client, hermes):
    converse_through_a_compression(hermes, client.ask)


@pytest.mark.parametrize("in_place", [True, False])
def test_a_turns_steps_are_read_past_a_compression_in_its_middle(client, hermes, model, monkeypatch, in_place):
    name, scripted = new_name(), model.next_step
    commands = [f"seq {number}0000 {number}5000; echo {name}" for number in range(1, 8)]
    steps = [*(call("terminal", command=each) for each in commands), say("Done.")]

    def next_step(body):
        """A compression may drop the prompt, and with it a script."""
        sent = json.dumps(body["messages"])
        if name not in sent or not body.get("tools"):
            return scripted(body)
        return steps[max((number for number, each in enumerate(commands, 1) if each in sent), default=0)]

    monkeypatch.setattr(model, "next_step", next_step)
    monkeypatch.setattr(model, "counts_tokens", True)
    small = {"provider": "custom", "default": "scripted", "base_url": model.url, "context_length": 64000}
    prompt, started = f"Count, {name}", datetime.now(UTC)
    with hermes.configured(model=small, compression={"protect_last_n": 2, "in_place": in_place}):
        assert client.ask(prompt)["result"] == "Done."
    monkeypatch.setattr(hermes_db.hermes, "profiles", lambda: {"default": hermes.home})
    lines = hermes_db.turn_since(digest(prompt), started).steps
    assert [json.loads(line.text)["command"] for line in lines if line.role == "call"] == commands
    assert {line.text for line in lines if line.role != "call"} == {hermes_db.COMPRESSED, "Done."}


def test_a_long_conversation_keeps_its_beginning(bridge, client, hermes, model):
    key, first, later = new_name(), script(say("One.")), script(say("Two."))
    client.ask(first, conversation_key=key)
    [(session,)] = bridge.sql("SELECT session_id FROM a2a_conversation WHERE key = ?", key)
    rows = [(session, role, f"{role} {n}") for n in range(520) for role in ("user", "assistant")]
    with closing(sqlite3.connect(hermes.home / "state.db", timeout=20)) as store, store:
        columns = "session_id, role, content, finish_reason, timestamp"
        store.executemany(f"INSERT INTO messages ({columns}) VALUES (?, ?, ?, 'stop', strftime('%s'))", rows)
    client.ask(later, conversation_key=key)
    history = model.turns(later)[0].history
    assert (history[0], history[-1], len(history)) == (("user", first), ("assistant", "assistant 519"), 1042)


@pytest.mark.hermes(since="0.21")
def test_a_later_turn_sees_tool_results(client, model):
    key, later = new_name(), script(say("Two."))
    client.ask(script(call("terminal", command="echo $((6 * 7))7"), say("One.")), conversation_key=key)
    client.ask(later, conversation_key=key)
    assert any(role == "tool" and "427" in text for role, text in model.turns(later)[0].history)


@pytest.mark.hermes(since="0.21")
@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_turn_that_its_gateway_cut_off_fails_and_is_not_merged_into_the_next(client, model, hermes, how):
    key, prompt, later = new_name(), script(say("Never.", after=new_name())), script(say("Anew."))
    task_id = client.start(prompt, conversation_key=key)
    model.wait_for(prompt)
    if how == "terminate":
        hermes.process.terminate()
        client.reaches(task_id, "failed")
    hermes.kill()
    hermes.start()
    task = client.end_of(task_id)
    assert (task["state"], task["error"]["code"], task["retryable"]) == ("failed", "hermes_interrupted", False)
    assert client.ask(later, conversation_key=key)["result"] == "Anew."
    assert len(model.turns(prompt)) == 1
    assert model.turns(later)[0].history[1][0] == "assistant"


def test_a_first_turn_waits_for_its_subagent(client, model, monkeypatch):
    goal = new_name()
    monkeypatch.setattr(model, "improvise", lambda request: [say("From below.")] if request.prompt == goal else None)
    prompt = script(call("delegate_task", goal=goal))
    assert "From below." in client.ask(prompt)["result"]
    assert model.turns(prompt)[0].history == []


def test_a_turn_cancelled_in_mid_sentence_is_not_to_be_resumed(client, model):
    key, later = new_name(), script(say("Fine."))
    task_id = client.start(script(drip("I will now", " never.", after=new_name())), conversation_key=key)
    client.until(task_id, lambda task: (task["progress"] or {}).get("text"))
    assert client.cancel(task_id)["state"] == "canceled"
    client.ask(later, conversation_key=key)
    assert "not to be resumed" in str(model.turns(later)[0].messages)


@pytest.mark.hermes(before="0.21")
def test_a_conversation_that_outgrows_a_request_goes_on_without_its_oldest_turns(client, hermes, proxy):
    key = new_name()
    client.ask("The oldest turn.", conversation_key=key)
    [(session,)] = client.bridge.sql("SELECT session_id FROM a2a_conversation WHERE key = ?", key)
    turns = [("user", "é" * 2_000_000), ("assistant", "Long.")] * 3 + [("user", "The newest."), ("assistant", "Short.")]
    with closing(sqlite3.connect(hermes.home / "state.db", timeout=20)) as database, database:
        insert = (
            "INSERT INTO messages (session_id, role, content, timestamp, finish_reason) VALUES (?, ?, ?, 1, 'stop')"
        )
        database.executemany(insert, [(session, *turn) for turn in turns])
    assert client.ask(script(say("Still here.")), conversation_key=key)["result"] == "Still here."
    sent = next(body for line, body in reversed(proxy.seen) if line == "POST /hermesbridge/v1/runs")[
        "conversation_history"
    ]
    assert [message["content"] for message in sent] == [TRIMMED, *(text for _, text in turns[2:])]
