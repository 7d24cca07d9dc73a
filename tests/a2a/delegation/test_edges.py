"""The same ledger by REST, in the admin, and from the command line."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.bridge import Bridge, Client
from tests.support.delegating import Delegate, new_name
from tests.support.model import drip, fail, say, script
from tests.support.processes import PATIENCE, eventually


def frames(response):
    lines = (line.partition(": ")[2] for line in response.iter_lines() if line.startswith(("event:", "data:")))
    return ((name, json.loads(next(lines))) for name in lines)


def test_rest_streams_a_task_to_its_end(bridge, client, approver, model):
    key, gate = new_name(), new_name()
    body = {"message": script(drip("Half ", "done.", after=gate)), "mode": "async", "conversation_key": key}
    path = f"tasks/{client.rest('POST', 'tasks', json=body).json()['bridge_task_id']}"
    with bridge.http.stream("GET", f"{bridge.url}/api/v1/{path}/events", headers=client.headers) as response:
        assert response.headers["Content-Type"] == "text/event-stream"
        events = frames(response)
        assert next(data["text"] for name, data in events if name == "progress") == "Half "
        model.release(gate)
        *_, (name, last) = events
    assert (name, last["state"], last["result"]) == ("task", "completed", "Half done.")
    assert client.rest("GET", f"{path}?result_offset=5").json()["result"] == "done."
    assert client.rest("GET", f"tasks?conversation_key={key}&limit=5").json()["count"] == 1
    assert client.rest("GET", "tasks?colour=red").status_code == 400
    assert [approver.rest("GET", each).status_code for each in (path, f"{path}/events")] == [404, 404]
    documented = client.rest("GET", "openapi.json").json()["paths"]["/api/v1/tasks/{task_id}"]["get"]["parameters"]
    assert {parameter["name"] for parameter in documented} == {"task_id", "refresh", "result_offset"}


def test_a_stream_ends_when_the_bridge_is_paused_and_rest_cancels(bridge, client):
    path = f"tasks/{client.start(script(say('Never.', after=new_name())))}"
    with bridge.http.stream("GET", f"{bridge.url}/api/v1/{path}/events", headers=client.headers) as response:
        events = frames(response)
        next(data for _, data in events if data.get("state") == "working")
        bridge.configure(paused=True)
        assert list(events) == []
    bridge.configure(paused=False)
    assert client.rest("POST", f"{path}/cancel", json={"timeout": 60}).json()["state"] == "canceled"


@pytest.mark.parametrize("waiting_in", ["hermes_chat", "hermes_task_wait"])
def test_a_rotated_token_gets_no_reply_to_a_call_that_it_left_open(bridge, model, waiting_in):
    leaked, gate = Delegate(bridge, new_name()), new_name()
    asked = {"message": script(say("Private.", after=gate)), "idempotency_key": gate}
    arguments = asked | {"mode": "sync"} if waiting_in == "hermes_chat" else {"task_id": leaked.start(**asked)}
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(leaked.call, waiting_in, **arguments)
        model.wait_for(asked["message"])
        bridge.run("client", "rotate", leaked.name)
        assert reply.result().code == "unauthorized"
    model.release(gate)
    renewed = Client(bridge, leaked.name).call("hermes_chat", mode="sync", **asked).json
    assert (renewed["result"], renewed["deduplicated"]) == ("Private.", True)


def test_the_admin_finds_shows_cancels_and_closes(bridge, client, model):
    key, word = new_name(), new_name()
    done = client.ask(script(say(f"<i>{word}</i>")), conversation_key=key)["bridge_task_id"]
    prompt = script(say("Never.", after=new_name()))
    running = client.start(prompt, conversation_key=key)
    model.wait_for(prompt)

    found = bridge.admin.get(f"a2a/task/?q={word}&state__exact=completed")
    assert (done in found, running in found) == (True, False)
    page = bridge.admin.get(f"{client.page(done)}change/")
    assert all(text in page for text in (f"&lt;i&gt;{word}", "total tokens: 15", "submitted"))
    assert "Cancel this task" not in page

    form = bridge.admin.form(f"{client.page(running)}change/")
    assert bridge.admin.http.get(f"{bridge.url}/admin/{client.page(running)}cancel/").status_code == 405
    assert bridge.admin.post(f"{client.page(running)}cancel/", form | {"next": "/admin/"}).url.path == "/admin/"
    assert client.end_of(running)["computation_stopped"] is True

    [(pk,)] = bridge.sql("SELECT id FROM a2a_conversation WHERE key = ?", key)
    assert done in bridge.admin.get(f"a2a/task/?conversation__id__exact={pk}")
    bridge.admin.submit(f"a2a/conversation/?q={key}", action="close", _selected_action=pk)
    assert "Closed" in bridge.admin.get(f"a2a/conversation/{pk}/change/")


def test_smoke_asks_through_the_server(bridge, model):
    key, first, second = new_name(), script(say("One.")), script(fail(401))
    assert bridge.run("smoke", first, "--conversation-key", key).stdout == "One.\n"
    failed = bridge.run("smoke", second, "--conversation-key", key, check=False)
    assert (failed.returncode, failed.stdout, "401" in failed.stderr) == (1, "", True)
    assert model.turns(second)[0].history == [("user", first), ("assistant", "One.")]


def interrupt_smoke(bridge, model):
    prompt = script(say("Never.", after=new_name()))
    # A shell's background job ignores SIGINT, and so would its children.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [*bridge.command, "smoke", prompt]
    with subprocess.Popen(command, env=bridge.env, stderr=subprocess.PIPE, preexec_fn=heed) as smoke:
        model.wait_for(prompt)
        smoke.send_signal(signal.SIGINT)
        assert (smoke.communicate(timeout=PATIENCE)[1], smoke.returncode) == (b"", 130)
    last = "SELECT state, computation_stopped FROM a2a_task ORDER BY id DESC LIMIT 1"
    eventually(lambda: bridge.sql(last) == [("canceled", True)])


def test_interrupting_smoke_stops_its_task(bridge, model):
    interrupt_smoke(bridge, model)


def test_smoke_needs_no_server(tmp_path, template, hermes, model):
    alone = Bridge(tmp_path, template, hermes.home)
    try:
        assert alone.run("smoke", script(say("Alone."))).stdout == "Alone.\n"
        interrupt_smoke(alone, model)
        assert not (alone.home / "server.json").exists()
    finally:
        alone.close()


def test_doctor_checks_the_gateway_the_key_stuck_tasks_and_a_conversation(bridge, client, proxy):
    def findings(key):
        checks = bridge.doctor("--conversation-key", key)
        return {name: (check["status"], check["detail"]) for name, check in checks.items()}

    key = new_name()
    proxy.spoil("POST /v1/runs$", "lose_request")
    task_id = client.reaches(client.start("Lost.", conversation_key=key), "outcome_unknown")["bridge_task_id"]
    found = findings(key)
    assert [found[name][0] for name in ("gateway", "conversation", "tasks:unknown")] == ["ok", "ok", "warn"]
    assert task_id in found["conversation:unknown"][1]

    bridge.configure(hermes_api_key="a-key-that-hermes-does-not-have")
    try:
        found = findings("no such key")
    finally:
        bridge.configure(hermes_api_key="")
    assert (found["gateway"], found["conversation"][0]) == (("fail", "Hermes refused the API key."), "fail")
