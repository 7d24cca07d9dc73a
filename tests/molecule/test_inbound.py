"""What the listener takes and refuses. Hermes is down throughout."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.bridge import refusal
from tests.support.molecule import HEADER
from tests.support.processes import eventually, free_port


def stored(bridge, columns="m.name"):
    return bridge.sql(f"SELECT {columns} FROM molecule_message m JOIN a2a_task t ON t.id = m.task_id ORDER BY m.id")


def test_a_message_is_stored_before_it_is_acknowledged_and_audited_without_its_text(bridge, runtime):
    runtime.send("private words", chat_id="c", message_id="m1", peer_id="ada", surprise={"ignored": True})
    assert stored(bridge, "m.name, t.state, t.prompt, t.backend, t.patient, t.sender_platform, t.sender_id") == [
        ("m1", "queued", "private words", "runs", 1, "molecule", "ada")
    ]
    [(task,)] = stored(bridge, "t.public_id")
    audited = bridge.sql("SELECT client, tool, subject, outcome FROM hermesbridge_auditrecord ORDER BY id DESC LIMIT 1")
    assert audited == [("molecule", "a2a/inbound", f"chat c, message m1, from ada: {task}", "ok")]


def test_a_repeated_message_id_in_a_chat_is_acknowledged_and_stored_once(bridge, runtime):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: runtime.send("once", chat_id="c", message_id="m1", thread_id=f"t{n}"), range(6)))
    runtime.send(chat_id="other", message_id="m1")
    runtime.send(chat_id="c", message_id=None)
    runtime.send(chat_id="c", message_id=None)
    assert stored(bridge) == [("m1",), ("m1",), ("",), ("",)]


def test_a_wrong_secret_gets_401_whatever_the_body(bridge, runtime):
    for given in ("", "wrong", runtime.secret + "x", runtime.secret[:-1], "é".encode()):
        assert refusal(runtime.post(headers={HEADER: given})) == (401, "unauthorized")
    assert runtime.http.post(f"{runtime.bridge_url}/a2a/inbound", content="{").status_code == 401
    assert stored(bridge) == []
    eventually(lambda: len(bridge.sql("SELECT 1 FROM hermesbridge_auditrecord WHERE outcome = 'unauthorized'")) == 6)


def test_with_a_secret_any_host_is_taken_and_without_one_only_direct_loopback(bridge, runtime):
    strangers = [
        ({"Host": "hermes_agent:8645"}, 421),
        ({"X-Forwarded-For": "203.0.113.9"}, 403),
        ({"Via": "1.1 proxy"}, 403),
    ]
    assert [runtime.post(headers=headers).status_code for headers, _ in strangers] == [200] * 3
    bridge.configure(molecule_secret="")
    runtime.secret = ""
    for headers, status in [*strangers, ({"Origin": "https://example.com"}, 403)]:
        assert runtime.post(headers=headers).status_code == status
    runtime.send()
    assert len(stored(bridge)) == 4


def test_a_bad_body_gets_400_naming_the_field(bridge, runtime):
    good = {"chat_id": "c", "content": "hi", "callback_url": runtime.callback}
    bad = {
        "chat_id": [None, "", " ", 7, "x" * 257, "\ud800"],
        "content": [None, "", " \n", ["hi"], "x" * 200_001, "\ud800"],
        **{field: [7, {}, "x" * 2001, "\ud800"] for field in ("peer_id", "peer_name", "peer_role", "message_id")},
        "thread_id": [True],
        "callback_url": [7],
    }
    for field, values in bad.items():
        for value in values:
            response = runtime.post_raw(json.dumps(good | {field: value}))
            assert refusal(response) == (400, "invalid_arguments")
            assert response.json()["error"]["message"].startswith(f"{field}: ")
    for body in ("", "{", "[]", "null", b"\xff", "[" * 100_000):
        assert runtime.post_raw(body).status_code == 400
    assert stored(bridge) == []
    assert runtime.post_raw(json.dumps(good | {"peer_id": None, "thread_id": None})).status_code == 200


def test_a_body_over_a_mebibyte_gets_413(runtime):
    assert refusal(runtime.post("x" * (1024 * 1024))) == (413, "too_large")


def test_a_callback_that_may_not_have_the_secret_gets_400_naming_the_setting(bridge, runtime):
    hermes_port, a2a_port, unused = free_port(), free_port(), free_port()
    bridge.configure(hermes_api_url=f"http://127.0.0.1:{hermes_port}", hermes_a2a_url=f"http://127.0.0.1:{a2a_port}")
    for url in (
        "http://callback.invalid/reply",
        "http://127.0.0.1.callback.invalid/",
        "http://127.0.0.1@callback.invalid/",
        f"http://user:password@127.0.0.1:{unused}/",
        f"ftp://127.0.0.1:{unused}/",
        f"127.0.0.1:{unused}",
        "http://127.0.0.1:99999/",
        "http://127.0.0.1:0/",
        "http://[::1/",
        f"http://127.0.0.1:{unused}/a\r\nb",
        f"{bridge.url}/mcp",
        f"{runtime.bridge_url}/a2a/inbound".replace("127.0.0.1", "localhost"),
        f"http://[::1]:{hermes_port}/v1/runs",
        f"http://127.0.0.1:{a2a_port}/",
    ):
        response = runtime.post(callback_url=url)
        assert refusal(response) == (400, "callback_refused"), url
        assert "molecule_callback_hosts" in response.text
    response = runtime.post(callback_url=None)
    assert refusal(response) == (400, "no_callback")
    assert "molecule_callback_url" in response.text
    assert bridge.sql("SELECT * FROM molecule_chat") == []


def test_a_full_queue_gets_429_and_a_repeat_is_still_acknowledged(bridge, runtime):
    for n in range(200):
        runtime.send(chat_id="flood", message_id=str(n))
    assert refusal(runtime.post(chat_id="flood")) == (429, "queue_full")
    runtime.send(chat_id="flood", message_id="0")
    assert len(stored(bridge)) == 200


def test_a_paused_bridge_takes_no_message_but_is_healthy(bridge, runtime):
    bridge.configure(paused=True)
    assert refusal(runtime.post()) == (503, "paused")
    assert runtime.is_healthy()
    assert stored(bridge) == []


def test_each_chat_and_thread_is_one_conversation(bridge, runtime):
    places = [("a", None), ("a", "t"), ("a/t", None), ("b", "t"), ("a" * 256, "t" * 256), ("a" * 255, "t" * 256)]
    for chat_id, thread_id in places * 2:
        runtime.send(chat_id=chat_id, thread_id=thread_id, peer_id="ada")
    conversations = stored(bridge, "t.conversation_id")
    assert conversations[:6] == conversations[6:]
    assert len(set(conversations)) == 6
    bridge.configure(molecule_profile="another")
    runtime.send(chat_id="a", peer_id="ada")
    assert stored(bridge, "t.conversation_id")[-1] not in conversations


def test_only_nameless_unmapped_senders_share_a_conversation_and_only_while_that_is_on(bridge, runtime):
    bridge.client("--peer", "lin")
    bridge.sql("UPDATE identity_account SET platform = 'molecule', user_id = 'mapped'")
    for fields in ({}, {}, {"chat_id": "mapped"}, {"chat_id": "c1", "peer_name": "Ada"}):
        runtime.send(**fields)
    runtime.send(chat_id="c2", peer_id=None, peer_name=None)
    bridge.configure(molecule_shared_conversation=False)
    runtime.send(chat_id="c3")
    senders, conversations = zip(*stored(bridge, "t.sender_id, t.conversation_id"), strict=True)
    assert senders == ("shared-conversation", "shared-conversation", "mapped", "c1", "c2", "c3")
    assert conversations[0] == conversations[1]
    assert len(set(conversations)) == 5


def test_each_port_serves_only_its_own_routes(bridge, runtime):
    client = bridge.client()
    for path in ("/", "/admin/", "/health", "/mcp", f"/{client.token}/mcp", "/api/v1/status", "/a2a/rpc", "/a2a/"):
        assert runtime.http.get(runtime.bridge_url + path, headers=client.headers).status_code == 404
    assert runtime.http.get(f"{runtime.bridge_url}/a2a/inbound").status_code == 405
    assert bridge.request("GET", "/a2a/health").status_code == 404
    assert bridge.request("POST", "/a2a/inbound", headers={HEADER: runtime.secret}).status_code == 404


def test_the_listener_moves_waits_out_a_busy_port_and_closes(bridge, runtime):
    with socket.create_server(("127.0.0.1", free_port())) as holder, httpx.Client(trust_env=False) as kept_alive:
        old, port = f"{runtime.bridge_url}/a2a/health", holder.getsockname()[1]
        assert kept_alive.get(old).json() == {"ok": True}
        bridge.configure(molecule_port=port)
        eventually(lambda: f"cannot listen at 127.0.0.1:{port}" in bridge.logs())
        with pytest.raises(httpx.TransportError):
            kept_alive.get(old)
        bridge.stop()
        assert bridge.start().request("GET", "/health").is_success
    runtime.bridge_url = f"http://127.0.0.1:{port}"
    eventually(runtime.is_healthy)
    bridge.configure(molecule_enabled=False)
    assert not runtime.is_healthy()
    eventually(lambda: is_closed(port))


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0
