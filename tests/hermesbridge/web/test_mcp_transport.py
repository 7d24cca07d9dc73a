"""What MCP's revisions need of the server and the relay beyond a call and its answer."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from PIL import Image

from hermesbridge import hooks
from hermesbridge.web import mcp_handshake
from tests.support.processes import PATIENCE, eventually
from tests.support.relay import Relay

NEWEST = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": NEWEST, "io.modelcontextprotocol/clientCapabilities": {}}
CHANGED = "notifications/tools/list_changed"
LATE = """
import os, sys, time
open(input(), "x").close()
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
print("late")
sys.exit(3)
"""


@pytest.fixture(scope="module")
def served(new_bridge):
    bridge = new_bridge()
    bridge.project = bridge.folder / "project"
    bridge.project.mkdir()
    (bridge.project / "late.py").write_text(LATE, encoding="utf-8")
    bridge.add_root(bridge.project)
    bridge.run("rule", "add", sys.executable, "--no-sandbox")
    bridge.configure(read_only=False, allow_exec=True)
    return bridge.start()


class Poll:
    """A command that ends only when told to, and a long poll of it that is about to be dropped."""

    def __init__(self, bridge):
        self.bridge, self.client = bridge, bridge.client()
        command = f"{sys.executable} late.py {self.client.name}"
        self.session = self.client.call("exec_command", cmd=command, yield_time_ms=0).json["session_id"]
        arguments = {"session_id": self.session, "chars": f"{self.client.name}.open\n", "yield_time_ms": 30_000}
        self.params = {"name": "write_stdin", "arguments": arguments}
        self.message = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": self.params}

    def wait_until_open(self):
        eventually((self.bridge.project / f"{self.client.name}.open").exists)

    def assert_nothing_was_lost(self):
        polls = "SELECT 1 FROM hermesbridge_auditrecord WHERE client = ? AND tool = 'write_stdin'"
        eventually(lambda: self.bridge.sql(polls, self.client.name), "the dropped poll to end", 8)
        (self.bridge.project / self.client.name).touch()
        last = self.client.call("write_stdin", session_id=self.session, yield_time_ms=30_000).json
        assert (last["output"], last["exit_code"]) == ("late\n", 3)


def handshake(relay, revision="2025-11-25"):
    client = {"name": "test", "version": "1"}
    result = relay.ask("initialize", protocolVersion=revision, capabilities={}, clientInfo=client)["result"]
    relay.notify("notifications/initialized")
    return result


@pytest.mark.parametrize("revision", ["2025-06-18", NEWEST])
def test_hanging_up_over_http_loses_nothing(served, revision):
    poll = Poll(served)
    poll.params |= {"_meta": META} if revision == NEWEST else {}
    body = json.dumps(poll.message)
    headers = poll.client.headers | {
        "Content-Type": "application/json",
        "Content-Length": len(body),
        "Host": "localhost",
    }
    headers |= {"MCP-Protocol-Version": revision, "Mcp-Method": "tools/call", "Mcp-Name": "write_stdin"}
    with socket.create_connection(("127.0.0.1", urlsplit(served.url).port)) as connection:
        lines = ["POST /mcp HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", body]
        connection.sendall("\r\n".join(lines).encode())
        poll.wait_until_open()
    poll.assert_nothing_was_lost()


def test_a_cancel_over_http_ends_only_that_windows_call(served):
    poll, stranger = Poll(served), served.client()

    def post(client, session, message):
        headers = client.headers | ({"Mcp-Session-Id": session} if session else {})
        return served.request("POST", "/mcp", json=message, headers=headers)

    params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    hello = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}
    own, other = (post(poll.client, "", hello).headers["mcp-session-id"] for _ in range(2))
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(post, poll.client, own, poll.message)
        poll.wait_until_open()
        assert [post(*each, cancel).status_code for each in ((poll.client, other), (stranger, own))] == [202, 202]
        poll.client.rpc("ping")
        assert not waiting.done()
        post(poll.client, own, cancel)
        assert waiting.result().json()["error"]["code"] == -32800
    poll.assert_nothing_was_lost()


def test_a_cancel_through_the_relay_gets_no_answer_and_loses_nothing(served):
    poll = Poll(served)
    with Relay(served, poll.client.name) as relay:
        relay.send(7, "tools/call", **poll.params)
        poll.wait_until_open()
        relay.notify("notifications/cancelled", requestId=7)
        poll.assert_nothing_was_lost()
        assert relay.ask("ping")["id"] == 0


def test_a_relay_whose_client_has_gone_leaves_at_once_and_loses_nothing(served):
    poll = Poll(served)
    relay = Relay(served, poll.client.name)
    relay.send(7, "tools/call", **poll.params)
    poll.wait_until_open()
    relay.process.stdout.close()
    relay.process.stdin.close()
    assert relay.process.wait(PATIENCE) == 0
    poll.assert_nothing_was_lost()


def test_listeners_hear_of_their_own_tools_also_after_a_new_token(served):
    client, other = served.client(), served.client()
    with Relay(served, client.name) as older, Relay(served, client.name) as newer:
        result = handshake(older)
        assert result["capabilities"]["tools"]["listChanged"]
        assert "workspace" in result["instructions"]
        assert newer.ask("server/discover", _meta=META)["result"]["capabilities"]["tools"]["listChanged"]
        newer.send("ear", "subscriptions/listen", notifications={"toolsListChanged": True}, _meta=META)
        assert newer.receive()["method"] == "notifications/subscriptions/acknowledged"

        served.sql("UPDATE hermesbridge_client SET read_only = 1 WHERE name = ?", other.name)
        assert older.ask("ping")["id"] == 0
        for change in (lambda: served.configure(allow_save=True), lambda: served.run("client", "rotate", client.name)):
            change()
            assert older.receive() == {"jsonrpc": "2.0", "method": CHANGED}
            notice = newer.receive()
            assert (notice["method"], list(notice["params"]["_meta"].values())) == (CHANGED, ["ear"])
        assert "download_artifact" in [tool["name"] for tool in older.ask("tools/list")["result"]["tools"]]

        newer.send("wrong", "subscriptions/listen", _meta=META)
        assert newer.receive()["error"]["code"] == -32602


def test_a_stream_ends_when_its_client_is_revoked(served):
    client = served.client()
    with served.http.stream(
        "GET", f"{served.url}/mcp", headers=client.headers | {"Accept": "text/event-stream"}
    ) as stream:
        assert stream.status_code == 200
        served.run("client", "revoke", client.name)
        assert stream.read().startswith(b": ping")  # Reading returns only once the stream has ended.


def test_only_the_revision_that_has_batches_may_send_one(served):
    batch = [
        {"jsonrpc": "2.0", "id": 1, "method": "ping"},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/list", "params": {"cursor": "made up"}},
    ]
    client = served.client()
    with Relay(served, client.name) as relay:
        handshake(relay, "2025-03-26")
        relay.write(json.dumps(batch).encode())
        first, second = relay.receive()
        assert (first["id"], first["result"], second["id"], second["error"]["code"]) == (1, {}, 2, -32602)
        relay.write(json.dumps(batch * 7).encode())
        assert "20 messages" in relay.receive()["error"]["message"]
        # A name that looks encoded is encoded again, or the server would find that the header differs.
        assert "unknown_tool" in json.dumps(relay.ask("tools/call", name="=?base64?cmVhZA==?=", _meta=META))
    later = client.headers | {"MCP-Protocol-Version": "2025-06-18"}
    assert served.request("POST", "/mcp", json=batch, headers=later).status_code == 400


@pytest.fixture(scope="module")
def reader(served):
    (served.project / "text.txt").write_text('café \u2028 "😀" \x1b\n', encoding="utf-8")
    Image.new("RGB", (1, 1)).save(served.project / "dot.png")
    return served.client()


@pytest.mark.parametrize("revision", [None, *HANDSHAKE_PROTOCOL_VERSIONS])
def test_the_shortcut_answers_an_older_revision_byte_for_byte_as_its_own_path_does(served, reader, revision):
    usual = {"content-type": "application/json", "accept": "application/json"}
    unusual = usual | {"accept": "*/*"}
    always = {"authorization": reader.headers["Authorization"]} | (
        {"mcp-protocol-version": revision} if revision else {}
    )
    for params in (
        {"name": "read", "arguments": {"paths": ["text.txt"]}, "_meta": {"progressToken": 1, "app/id": "x"}},
        {"name": "view_image", "arguments": {"path": "dot.png"}},
        {"name": "read", "arguments": {"paths": ["missing"], "start_line": 10**30}},
        {"name": "read"},
    ):
        call = {"jsonrpc": "2.0", "id": "é", "method": "tools/call", "params": params}
        assert mcp_handshake.is_plain_call(usual, call)
        assert not mcp_handshake.is_plain_call(unusual, call)
        short, long = (served.request("POST", "/mcp", json=call, headers=always | each) for each in (usual, unusual))
        assert (short.status_code, short.headers, short.content) == (200, long.headers, long.content)


def test_no_tool_has_an_argument_that_is_repeated_in_a_header():
    """The endpoint gives the SDK no schemas to check such headers against."""
    assert "x-mcp-header" not in json.dumps([tool.input_schema for tool in hooks.tools])
