"""The bounds on connections, on a server that may open 256 files."""

import json
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest
from PIL import Image

from hermesbridge.errors import BridgeError
from hermesbridge.web import connections
from hermesbridge.web.connections import TUNNEL, Connections, Wait
from tests.support.bridge import Bridge, refusal
from tests.support.molecule import HEADER, Runtime
from tests.support.processes import PATIENCE, eventually, free_port

SECRET = "a-secret-that-is-long-enough-for-molecule"


def under(bridge, limits):
    bridge.command = ("sh", "-c", f'{limits}; exec "$@"', "sh", *Bridge.command)
    bridge.start()
    del bridge.command
    return bridge


@pytest.fixture(scope="module")
def molecule():
    runtime = Runtime(free_port(), SECRET)
    yield runtime
    runtime.close()


@pytest.fixture(scope="module")
def tight(new_bridge, molecule, tmp_path_factory):
    bridge, root = new_bridge(), tmp_path_factory.mktemp("root")
    (root / "a.txt").write_text("hello\n", encoding="utf-8")
    bridge.add_root(root)
    bridge.configure(molecule_port=httpx.URL(molecule.bridge_url).port, molecule_secret=SECRET)
    bridge.configure(molecule_enabled=True, molecule_profile="default")
    yield under(bridge, "ulimit -n 256")
    assert "Traceback" not in bridge.logs()


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(url, line="", *headers):
            made = stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port), PATIENCE))
            if line:
                made.sendall("\r\n".join((f"{line} HTTP/1.1", *headers, "", "")).encode())
            return made

        yield connect


def answer(connection):
    """Read to the end of the connection, and give the status and the error's code."""
    with connection.makefile("rb") as file:
        head, _, body = file.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)["error"]["code"]


def stream(connect, bridge, client):
    made = connect(bridge.url, f"GET /{client.token}/mcp", "Host: localhost", "Accept: text/event-stream")
    return made, int(made.recv(4096).split()[1])


def test_silent_connections_keep_out_neither_the_owner_nor_a_client_nor_molecule(tight, molecule, connect):
    client = tight.client()
    listening, _ = stream(connect, tight, client)
    silent = [connect(url) for url in (tight.url, molecule.bridge_url) for _ in range(300)]
    assert tight.admin.http.get(f"{tight.url}/admin/").status_code == 200
    assert client.call("read", paths="a.txt").text == "1\thello"
    assert molecule.is_healthy()
    assert psutil.Process(tight.process.pid).num_fds() < 200
    with pytest.raises(ConnectionError):
        silent[0].recv(1)
    tight.configure(read_only=False, allow_patch=True)
    eventually(lambda: b"list_changed" in listening.recv(4096), "the stream to carry on")


@pytest.mark.parametrize("length", ["Content-Length: 1048576", "Transfer-Encoding: chunked"])
@pytest.mark.parametrize("expect", ["Accept: */*", "Expect: 100-continue"])
def test_a_refusal_does_not_wait_for_the_body(tight, molecule, connect, length, expect):
    for url, path, header, expected in (
        (tight.url, "/nothing", "Host: example.test", (421, "wrong_host")),
        (tight.url, "/wrong/mcp", "Host: localhost", (404, "not_found")),
        (tight.url, "/mcp", "Host: localhost", (401, "unauthorized")),
        (molecule.bridge_url, "/nothing", "Host: localhost", (404, "not_found")),
        (molecule.bridge_url, "/a2a/inbound", f"{HEADER}: wrong", (401, "unauthorized")),
    ):
        assert answer(connect(url, f"POST {path}", header, length, expect)) == expected


def test_a_sender_that_goes_on_with_a_refused_body_still_gets_the_answer(tight):
    assert refusal(tight.request("POST", "/mcp", content=b"x" * 1_000_000)) == (401, "unauthorized")


@pytest.mark.parametrize("ending", ["keep-alive", "close"])
def test_a_reply_that_is_larger_than_the_sockets_buffers_arrives_whole(tight, ending):
    reply = tight.request("GET", "/static/admin/js/vendor/xregexp/xregexp.js", headers={"Connection": ending})
    assert len(reply.content) > 300_000
    (Path(tight.sql("SELECT path FROM tools_root")[0][0]) / "wide.txt").write_text(("é" * 99 + "\n") * 1000, "utf-8")
    assert tight.client().call("read", paths="wide.txt", max_bytes=250_000).text.count("é") == 99_000


def test_a_token_that_is_revoked_while_the_body_arrives_opens_nothing(tight, connect):
    client = tight.client()
    headers = ("Host: localhost", "Content-Length: 2", "Expect: 100-continue", "Connection: close")
    slow = connect(tight.url, f"POST /{client.token}/mcp", *headers)
    assert b"100 Continue" in slow.recv(4096)
    tight.run("client", "revoke", client.name)
    slow.sendall(b"{}")
    assert answer(slow) == (404, "not_found")


def test_unfinished_bodies_that_need_no_token_are_bounded_together(tight, connect):
    senders = []
    for _ in range(18):
        senders.append(connect(tight.url, "POST /health", "Host: localhost", "Content-Length: 1048576"))
        senders[-1].sendall(b"x" * 1_040_000)
    assert answer(senders[0]) == (429, "too_many_connections")


def test_one_client_cannot_take_every_connection(tight, connect):
    greedy, other = tight.client(), tight.client()
    streams = [stream(connect, tight, greedy) for _ in range(60)]
    assert [status for _, status in streams] == [200] * 40 + [429] * 20
    assert refusal(greedy.rest("GET", "status")) == (429, "too_many_connections")
    assert other.call("read", paths="a.txt").text == "1\thello"
    assert tight.admin.http.get(f"{tight.url}/admin/").status_code == 200
    streams[0][0].close()
    eventually(lambda: greedy.rest("GET", "status").is_success, "the share to be given back")


def test_a_refused_sender_that_does_not_hang_up_is_closed_on(tight, connect):
    lingering = connect(tight.url, "POST /mcp", "Content-Length: 999999")
    assert answer(lingering) == (421, "wrong_host")

    def is_closed():
        try:
            lingering.send(b"x")
        except ConnectionError:
            return True

    eventually(is_closed, "the deadline")


def test_the_soft_limit_is_raised_for_the_server_and_not_for_commands(bridge, tmp_path):
    bridge.configure(read_only=False, allow_exec=True)
    bridge.add_root(tmp_path)
    bridge.add_rule("sh")
    under(bridge, "ulimit -Sn 256; ulimit -Hn 1000")
    assert resource.prlimit(bridge.process.pid, resource.RLIMIT_NOFILE) == (1000, 1000)
    assert bridge.client().call("exec_command", cmd="sh -c 'ulimit -Sn'").json["output"].strip() == "256"


def test_subscribers_to_a_task_cost_no_threads(bridge, connect):
    with socket.create_server(("127.0.0.1", 0)) as silent_hermes:
        bridge.configure(allow_delegate=True, hermes_a2a_url=f"http://127.0.0.1:{silent_hermes.getsockname()[1]}")
        client, server = bridge.start().client("--allow", "delegate"), psutil.Process(bridge.process.pid)
        task = client.rest("POST", "tasks", json={"message": "Hello", "mode": "async"}).json()["bridge_task_id"]
        before, headers = server.num_threads(), ("Host: localhost", f"Authorization: Bearer {client.token}")
        subscribers = [connect(bridge.url, f"GET /api/v1/tasks/{task}/events", *headers) for _ in range(100)]
        assert all(each.recv(4096).startswith(b"HTTP/1.1 200") for each in subscribers)
        assert server.num_threads() < before + 10
        assert client.rest("GET", f"tasks/{task}").json()["state"] in ("queued", "submitted", "working")


def test_each_tool_names_the_cause_when_no_file_can_be_opened(bridge, tmp_path):
    (tmp_path / "a.txt").write_text("hello\n", encoding="utf-8")
    Image.new("RGB", (1, 1)).save(tmp_path / "a.png")
    bridge.configure(read_only=False, allow_exec=True, allow_patch=True)
    bridge.add_root(tmp_path)
    bridge.add_rule("true")
    client, pid = bridge.start().client(), bridge.process.pid
    with httpx.Client(base_url=bridge.url, headers=client.headers, trust_env=False, timeout=PATIENCE) as kept:

        def call(tool, **arguments):
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
            return kept.post("/mcp", json=body).text

        assert "hello" in call("read", paths=["a.txt"])
        usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        replies = {
            "read": call("read", paths=["a.txt", "."]),
            "view_image": call("view_image", path="a.png"),
            "find by text": call("find", text="hello"),
            "find by name": call("find", pattern="*.txt"),
            "write_file": call("write_file", path="b.txt", content="new"),
            "apply_patch": call("apply_patch", patch="--- a.txt\n+++ a.txt\n@@\n-hello\n+bye\n"),
            "exec_command": call("exec_command", cmd="true"),
        }
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
        assert {name: reply for name, reply in replies.items() if "too_many_open_files" not in reply} == {}
        assert "hello" in call("read", paths=["a.txt"])
        assert "exit_code" in call("exec_command", cmd="true")


class Recorded:
    """A connection that only notes what is done to it."""

    fate = None

    def __init__(self, port, wait):
        port.add(self)
        if not self.fate:
            port.wait_for(self, wait)

    def drop(self):
        self.fate = "dropped"

    def refuse(self, error):
        self.fate = error.code


@pytest.mark.parametrize(("wait", "seconds"), [(Wait.HEADERS, 10), (Wait.BODY, 30), (Wait.NEXT_REQUEST, 60)])
def test_each_wait_has_a_deadline_and_a_running_request_has_none(monkeypatch, wait, seconds):
    monkeypatch.setattr(connections, "monotonic", lambda: 0)
    port = Connections(10)
    waiting, running = Recorded(port, wait), Recorded(port, None)
    for now, fate in ((seconds - 1, None), (seconds, "dropped"), (10**6, "dropped")):
        monkeypatch.setattr(connections, "monotonic", lambda now=now: now)
        port.close_overdue()
        assert (waiting.fate, running.fate) == (fate, None)


def test_a_port_that_is_full_of_running_requests_refuses_the_next_ones():
    port = Connections(4)
    made = [Recorded(port, None) for _ in range(7)]
    assert [each.fate for each in made] == [None] * 4 + ["dropped", "dropped", "too_many_connections"]


def test_greedy_senders_leave_room_for_the_next_and_for_the_owner():
    port = Connections(1536)

    def share(sender):
        for taken in range(port.cap):
            try:
                port.take(Recorded(port, None), sender)
            except BridgeError:
                return taken

    assert [share(sender) for sender in (1, 2, TUNNEL, 3)] == [760, 380, 32, 174]
    assert Recorded(port, None).fate is None
