"""Real clients read a real project, and get an answer from real Hermes."""

import asyncio
import shutil
from pathlib import Path

import django
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.support.delegating import Delegate
from tests.support.hermes import version
from tests.support.model import call, drip, fail, say, script
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    ignored = shutil.ignore_patterns("__pycache__", "locale")
    shutil.copytree(Path(django.__file__).parent, folder / "django", ignore=ignored)
    return folder


@pytest.fixture(scope="module")
def bridge(new_bridge, shared_hermes, project):
    bridge = new_bridge(shared_hermes.home).start()
    bridge.run("root", "add", project)
    return bridge


@pytest.fixture(scope="module")
def client(bridge):
    return Delegate(bridge, "first-user", "--allow", "workbench,delegate")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_the_official_client_finds_and_reads_code(bridge, client, transport, mode):
    async def use():
        relay = StdioServerParameters(
            command=bridge.command[0], args=[bridge.command[1], "stdio", "--client", client.name], env=bridge.env
        )
        server = f"{bridge.url}/{client.token}/mcp" if transport == "http" else stdio_client(relay)
        async with Client(server, mode=mode) as session:
            assert {"read", "find", "view_image"} <= {tool.name for tool in (await session.list_tools()).tools}
            found = await session.call_tool("find", {"text": "class QuerySet(", "pattern": "*.py"})
            path, line, _ = found.content[0].text.split(":", 2)
            read = await session.call_tool("read", {"paths": [path], "start_line": line, "end_line": line})
            return path, line, read, session.protocol_version

    path, line, read, version = asyncio.run(use())
    assert path.endswith("django/db/models/query.py")
    assert read.content[0].text == f"{line}\tclass QuerySet(AltersData):"
    assert read.structured_content is None
    assert version == ("2026-07-28" if mode == "auto" else "2025-11-25")


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_a_raw_handshake_reads_code(client, version):
    hello = client.rpc(
        "initialize", protocolVersion=version, capabilities={}, clientInfo={"name": "raw", "version": "1"}
    )
    assert hello["protocolVersion"] == version
    path = client.call("find", pattern="db/models/query.py").text
    assert client.call("read", paths=path, end_line=1).text == '1\t"""'


def test_real_hermes_reads_a_file_through_the_bridge(client, new_hermes, model):
    hermes = new_hermes(mcp_servers={"chatbridge": client.as_mcp_server()}).enable_api().start()
    prompt = script(call("mcp__chatbridge__read", paths=["django/__init__.py"]))
    hermes.start_run(prompt)
    assert "from django.utils.version import get_version" in model.wait_for(prompt, 1).results[0]


def test_hermes_answers_and_remembers(client, model):
    status = eventually(lambda: client.call("hermes_status").json.get("hermes"), "Hermes to answer")
    assert status["health"]["version"].startswith(version())
    first, second = script(say("Noted.")), script(say("Teal."))
    task = client.ask(first, conversation_key="colours")
    assert (task["state"], task["result"], task["backend"]) == ("completed", "Noted.", "runs")
    assert task["usage"]["total_tokens"] == 15
    assert client.ask(second, conversation_key="colours")["result"] == "Teal."
    [turn] = model.turns(second)
    assert turn.history == [("user", first), ("assistant", "Noted.")]


def test_a_slow_task_shows_progress_and_is_collected_later(client, model):
    prompt = script(drip("Half ", "done.", after="slow"))
    task_id = client.call("hermes_chat", message=prompt, mode="async").json["bridge_task_id"]
    client.reaches(task_id, "working")
    waited = client.call("hermes_task_wait", task_id=task_id, timeout=1).json
    assert (waited["state"], waited["timed_out"]) == ("working", True)
    model.release("slow")
    assert client.end_of(task_id)["result"] == "Half done."
    events = client.call("hermes_task_get", task_id=task_id).json["events"]
    assert [event["event_type"] for event in events] == ["queued", "submitted", "working", "completed"]


def test_a_failed_model_is_a_failed_task(client):
    failing = {"message": script(fail(401)), "idempotency_key": "failing"}
    client.ask(**failing)
    reply = client.call("hermes_chat", mode="sync", **failing)  # A repeat, so it need not wait for Hermes.
    assert (reply.is_error, reply.json["ok"], reply.json["state"]) == (False, False, "failed")
    assert "401" in reply.message


def test_turning_a_root_off_in_the_admin_refuses_the_next_call(bridge, client):
    page = "tools/root/1/change/"
    assert not client.call("read", paths="django/__init__.py").is_error
    bridge.admin.submit(page, enabled=False)
    assert client.call("read", paths="django/__init__.py").code == "no_roots"
    bridge.admin.submit(page, enabled=True)
    assert not client.call("read", paths="django/__init__.py").is_error
