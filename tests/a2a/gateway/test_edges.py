"""The same ledger by REST and in the admin."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.bridge import Client
from tests.support.delegating import Delegate, at_rest, new_name
from tests.support.model import drip, say, script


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
    renewed = Client(bridge, leaked.name)
    repeat = renewed.call("hermes_chat", mode="sync", **asked).json
    assert (at_rest(renewed, repeat)["result"], repeat["deduplicated"]) == ("Private.", True)


def test_the_admin_finds_shows_cancels_and_closes(bridge, client, model):
    key, word = new_name(), new_name()
    done = client.ask(script(say(f"<i>{word}</i>")), conversation_key=key)["bridge_task_id"]
    prompt = script(say("Never.", after=new_name()))
    running = client.start(prompt, conversation_key=key)
    model.wait_for(prompt)

    found = bridge.admin.get(f"a2a/task/?q={word}&state__exact=completed")
    assert (done in found, running in found) == (True, False)
    page = bridge.admin.get(f"{client.page(done)}change/")
    assert all(text in page for text in (f"&lt;i&gt;{word}", "total tokens: 15", "Being sent"))
    assert "Stop this task" not in page

    form = bridge.admin.form(f"{client.page(running)}change/")
    stop = f"{client.page(running)}do/cancel_selected/"
    assert stop in bridge.admin.get(f"{client.page(running)}change/")
    assert bridge.admin.http.get(f"{bridge.url}/admin/{stop}").status_code == 405
    assert bridge.admin.post(stop, form | {"next": "/admin/"}).url.path == "/admin/"
    assert client.end_of(running)["computation_stopped"] is True

    [(pk,)] = bridge.sql("SELECT id FROM a2a_conversation WHERE key = ?", key)
    assert done in bridge.admin.get(f"a2a/task/?conversation__id__exact={pk}")
    bridge.admin.submit(f"a2a/conversation/?q={key}", action="close", _selected_action=pk)
    assert "Closed" in bridge.admin.get(f"a2a/conversation/{pk}/change/")
