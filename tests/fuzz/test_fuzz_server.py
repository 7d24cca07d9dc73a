"""A real server with everything switched on, and no Hermes: no traceback, no 500, no hang."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
import schemathesis
from hypothesis import strategies as st

from hermesbridge import hooks
from tests.fuzz.patches import PATCHES, PIECES
from tests.support.bridge import Bridge
from tests.support.files import tree
from tests.support.fuzzing import AWKWARD, FLOOD, SCALE, SEED, damaged, flood, fuzz, joined, mutated, quickly
from tests.support.molecule import Runtime, switch_on
from tests.support.processes import eventually
from tests.support.relay import Relay

JSON = {"Content-Type": "application/json", "A2A-Version": "1.0"}
EVENTS = "/api/v1/tasks/{task_id}/events"
KEYS = {"conversation_key": "k", "context_id": ""}
READING = {"max_bytes": 9, "start_line": 1, "end_line": -1, "start_byte": 1}
WAITING = {"yield_time_ms": 0, "max_output_tokens": 9}
ARGUMENTS = {
    "read": {"paths": ["f", "."], **READING},
    "find": {"pattern": "*", "text": "a", "path": ".", "regex": True, "context": 1, "max_results": 1},
    "view_image": {"path": "f"},
    "apply_patch": {"patch": PATCHES[0], "dry_run": True, "create_dirs": True},
    "undo_patch": {"change_id": "999"},
    "exec_command": {"cmd": "true", "workdir": ".", "tty": False, **WAITING},
    "write_stdin": {"session_id": 1, "chars": "a", "kill": False, **WAITING},
    "download_artifact": {"file": {"download_url": "https://host.invalid/a", "file_id": "a"}, "dest": "new"},
    "agents": {"action": "status", "worker_id": "w", "report_offset": 1},
    "hermes_status": {},
    "hermes_chat": {"message": "a", "profile": "default", "mode": "async", "timeout": 1, "idempotency_key": "", **KEYS},
    "hermes_contexts": {"action": "inspect", "limit": 1, **KEYS},
    "hermes_task_get": {"task_id": "TASK", "refresh": True, "result_offset": 1},
    "hermes_tasks_list": {"conversation_key": "k", "status": "failed", "limit": 1},
    "hermes_task_wait": {"task_id": "TASK", "timeout": 1},
    "hermes_task_cancel": {"task_id": "TASK", "timeout": 1},
    "hermes_task_approve": {"task_id": "TASK", "approval_id": "a", "approve": True},
    "quick_task": {"task": "a", "profile": "default", "project_path": ".", "idempotency_key": ""},
    "lead_delegate": {"epic": "a", "project_path": ".", "context_peer": "", "idempotency_key": ""},
    "lead_task_status": {"task_id": "t_1", "board": "default"},
    "kanban_view": {"board": "default", "project_path": ".", "status": "todo", "limit": 1},
}
# A tool with no example of its own starts from its schema.
for tool in hooks.tools:
    ARGUMENTS.setdefault(tool.name, dict.fromkeys(tool.input_schema.get("properties", ()), "f"))
MESSAGE = {
    "messageId": "m",
    "contextId": "c",
    "taskId": "",
    "role": "ROLE_USER",
    "parts": [{"text": "a"}, {"data": [1]}],
}


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


MCP = [
    request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "a", "version": "1"}),
    request("tools/list", cursor="a", _meta={"io.modelcontextprotocol/protocolVersion": "2026-07-28"}),
    request("tools/call", name="read", arguments={"paths": ["f"]}, _meta={"progressToken": 1}),
]
A2A = [
    request("SendMessage", tenant="", message=MESSAGE, configuration={"returnImmediately": True, "historyLength": 1}),
    request("SendStreamingMessage", message=MESSAGE),
    request("ListTasks", pageSize=1, pageToken="1-1", contextId="c", statusTimestampAfter="2026-01-01T00:00:00Z"),
    *(request(method, id="t", historyLength=1) for method in ("GetTask", "CancelTask", "SubscribeToTask")),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory, template):
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), template)
    bridge.root = root = tmp_path_factory.mktemp("root")
    (root / "f").write_text("a\nb\nc\n", encoding="utf-8")
    switches = ("allow_patch", "allow_exec", "allow_save", "agents_enabled", "a2a_server_enabled")
    bridge.configure(
        read_only=False, download_hosts="", hermes_bin=shutil.which("true"), **dict.fromkeys(switches, True)
    )
    bridge.add_root(root)
    bridge.add_rule("true")
    bridge.runtime = switch_on(bridge)
    no_agent = Runtime(0).listen()  # It has no agent card, so a task fails at once and no call waits.
    bridge.configure(molecule_callback_url=bridge.runtime.callback, hermes_a2a_url=f"http://127.0.0.1:{no_agent.port}")
    try:
        yield bridge.start()
        assert "Traceback" not in bridge.logs()
    finally:
        bridge.close()
        bridge.runtime.close()
        no_agent.close()


@pytest.fixture(scope="module")
def client(server):
    return server.client("--allow", "workbench,workers,delegate,identity", "--may-approve")


@pytest.fixture(scope="module")
def task_id(client):
    task_id = client.call("hermes_chat", message="a", mode="async", conversation_key="k").json["bridge_task_id"]
    client.call("hermes_task_cancel", task_id=task_id)
    return task_id


@contextmanager
def unharmed(server):
    process, logged = psutil.Process(server.process.pid), server.logs().count("Traceback")
    with quickly(lambda: sum(process.cpu_times()[:2])):
        yield
    assert server.logs().count("Traceback") == logged, server.logs()[-3000:]


def post(client, path, body):
    """The answer's text, which is JSON or a stream of it."""
    with unharmed(client.bridge):
        content = body.encode(errors="surrogatepass")
        if path == "molecule":
            response = client.bridge.runtime.post_raw(content)
        else:
            response = client.bridge.request("POST", path, content=content, headers=client.headers | JSON)
    assert response.status_code != 500 and "bridge_internal" not in response.text and "-32603" not in response.text
    batch = ("[{",) if path == "/mcp" and body.startswith("[") else ()
    assert response.status_code == 202 or response.text.startswith(("{", "data: {", *batch))
    assert len(response.content) < 100_000 + len(content)
    return response.text


def test_every_tool_is_among_these(client):
    assert sorted(client.tools()) == sorted(ARGUMENTS)


@pytest.mark.parametrize("tool", ARGUMENTS)
@fuzz(8, data=st.data())
def test_a_tool_answers_or_refuses_any_arguments(client, task_id, tool, data):
    body = json.dumps(data.draw(damaged([ARGUMENTS[tool]]))).replace("TASK", task_id)
    assert "ok" in json.loads(post(client, f"/api/v1/tools/{tool}", body))


NAMES = joined(["f", "/", ".", "a" * 300, "a/" * 1500, '"\\377"', *AWKWARD[:20]], 3)


@fuzz(20, patch=mutated(PATCHES, PIECES) | NAMES.map("--- /dev/null\n+++ {}\n@@ -0,0 +1 @@\n+x\n".format))
def test_a_patch_that_lands_can_be_undone(client, patch):
    before = tree(client.bridge.root)
    if json.loads(post(client, "/api/v1/tools/apply_patch", json.dumps({"patch": patch, "create_dirs": True})))["ok"]:
        assert client.call("undo_patch").json["ok"]
    assert tree(client.bridge.root) == before


@pytest.mark.parametrize(("files", "depth", "code"), [(1, 1500, "invalid_path"), (100, 50, "too_large")])
def test_a_flood_of_folders_is_refused_quickly(client, files, depth, code):
    patch = "".join(f"--- /dev/null\n+++ {number}/{'a/' * depth}f\n+x\n" for number in range(files))
    assert code in post(client, "/api/v1/tools/apply_patch", json.dumps({"patch": patch, "create_dirs": True}))


@fuzz(40, message=damaged(MCP))
def test_mcp_answers_any_message(client, message):
    answer = json.loads(post(client, "/mcp", json.dumps(message)) or "[]")
    assert all(each["jsonrpc"] == "2.0" for each in (answer if isinstance(answer, list) else [answer]))


@fuzz(40, message=damaged(A2A))
def test_a2a_answers_any_message(client, message):
    assert '"jsonrpc":"2.0"' in post(client, "/a2a/rpc", json.dumps(message))


FIELDS = ("chat_id", "content", "peer_id", "peer_name", "peer_role", "message_id", "thread_id")


@fuzz(20, message=damaged([dict.fromkeys(FIELDS, "a") | {"message_id": None}]))
def test_molecule_takes_or_refuses_any_message(client, message):
    eventually(client.bridge.runtime.is_healthy, "the listener")
    assert "ok" in json.loads(post(client, "molecule", json.dumps(message)))


FLOODS = {
    "depth": flood("["),
    "depth that Python can just read": "[" * 940 + "]" * 940,
    "depth as text": json.dumps('{"a":' + "[" * 9000),
    "digits": flood("9"),
    "text": json.dumps(flood("a")),
    "surrogate": '["\\ud800"]',
    "items": f"[{flood('1,')}1]",
    "objects": f"[{flood('{},')}{{}}]",
    "keys": json.dumps({str(number): 1 for number in range(FLOOD // 14)}),
}
PLACES = [
    ("/mcp", request("tools/call", name="read", arguments="X")),
    ("/mcp", request("tools/call", name="X")),
    ("/mcp", request("X")),
    ("/api/v1/tools/read", {"paths": "X"}),
    ("/api/v1/tools/download_artifact", {"file": "X", "dest": "new"}),
    ("/api/v1/identity/peers", "X"),
    ("/api/v1/identity/accounts", {"platform": "a", "id": "X", "peer": "a"}),
    ("/a2a/rpc", request("SendMessage", message=MESSAGE | {"parts": "X"})),
    ("molecule", {"chat_id": "X", "content": "a"}),
]


@pytest.mark.parametrize("kind", FLOODS)
def test_a_flood_is_refused_quickly_at_every_door(client, kind):
    eventually(client.bridge.runtime.is_healthy, "the listener")
    for path, shape in PLACES:
        assert '"error' in post(client, path, json.dumps(shape).replace('"X"', FLOODS[kind])).replace("\\", ""), path


@pytest.fixture(scope="module")
def relay(server, client):
    with Relay(server, client.name) as relay:
        yield relay


@fuzz(25, line=damaged(MCP).map(json.dumps) | mutated([json.dumps(MCP[2])], [*'{}[],:"', *FLOODS.values()]))
def test_the_relay_outlives_any_line(server, relay, line):
    with unharmed(server):
        relay.write(line.encode(errors="surrogatepass").replace(b"\n", b" "))
        relay.send("next", "ping")
        waiting = {"next"}
        if (call_id := awaited_id(line)) is not None:
            waiting.add(call_id)
        while waiting:
            answer = relay.receive()
            assert "bridge_internal" not in str(answer) and "HTTP 5" not in str(answer)
            waiting.discard(answer["id"])


def awaited_id(line):
    """The id of a well-formed request, whose sender would wait for ever without an answer."""
    try:
        message = json.loads(line.encode())
    except (ValueError, RecursionError):
        return None
    is_request = isinstance(message, dict) and "method" in message and type(message.get("id")) in (int, str)
    return message["id"] if is_request and "\n" not in line and len(line) < FLOOD else None


def test_a_tasks_events_are_as_the_schema_says(client, task_id):
    operation = schemathesis.openapi.from_dict(client.rest("GET", "openapi.json").json())[EVENTS]["GET"]
    response = client.bridge.request("GET", EVENTS.format(task_id=task_id), headers=client.headers)
    assert response.text.startswith("event: task") and operation.is_valid_response(response)


@pytest.mark.timeout(180 * SCALE)
def test_schemathesis_finds_no_fault(server, client, tmp_path):
    (tmp_path / "openapi.json").write_bytes(client.rest("GET", "openapi.json").content)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", f"--url={server.url}"),
            *(f"--header=Authorization: Bearer {client.token}", f"--checks={checks}", "--request-timeout=60"),
            *(f"--seed={SEED}", f"--max-examples={2 * SCALE}", "--generation-database=none", "--max-redirects=0"),
            *("--suppress-health-check=all", "--phases=fuzzing" + ",coverage,stateful" * (SCALE > 1)),
        ],
        cwd=tmp_path,
        env=server.env,
        capture_output=True,
        encoding="utf-8",
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
