"""No client takes all the threads, calls or audit records, and none holds up the owner."""

import asyncio
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from django.db import connection

from hermesbridge import config
from hermesbridge.auth import clients
from hermesbridge.background import pools, shares, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import audit, calls, limits
from hermesbridge.models import AuditRecord, Client, Group
from tests.releases.recording import Recording
from tests.support.admin_in_process import LocalAdmin
from tests.support.bridge import Bridge, refusal
from tests.support.files import put
from tools.commands import sessions
from tools.mcp import files


def run(scenario):
    return asyncio.run(asyncio.wait_for(scenario, 15))


def start(tool_caller, tool, **arguments):
    return asyncio.create_task(calls.call(clients.active()[tool_caller.client.pk], tool, arguments))


async def as_client(client_id, pool, *work, patience=None):
    shares.claimant.set(shares.Claimant(client_id, patience))
    return await pool(*work)


@pytest.fixture
def release():
    """An event that blocked threads wait for, which is set in any case when the test ends."""
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def project(owner):
    put(owner.folder / "project/a.txt", "words\n")
    owner.run("root", "add", owner.folder / "project")


def test_each_newcomer_gets_half_of_what_is_free_and_the_server_never_waits(release):
    async def scenario():
        pool, began = pools.Pool("test", 8), []

        def work(client):
            began.append(client)
            release.wait()

        hogs = [asyncio.create_task(as_client(each, pool, work, each)) for each in (1, 2, 3, 4) for _ in range(20)]
        while len(began) < 8:
            await asyncio.sleep(0.001)
        assert await pool(Counter, began) == {1: 4, 2: 2, 3: 1, 4: 1}
        release.set()
        await asyncio.gather(*hogs)
        assert len(began) == 80

    run(scenario())


def test_clients_take_turns_however_much_each_has_asked_for():
    async def scenario():
        slots, order = shares.Slots(1), []

        async def work(client):
            shares.claimant.set(shares.Claimant(client))
            async with slots.held():
                order.append(client)
                await asyncio.sleep(0)

        await asyncio.gather(*map(work, "aaaaabbc"))
        return "".join(order)

    assert run(scenario()) == "aabcabaa"


def test_hanging_up_frees_no_thread_that_still_works_and_loses_no_slot(release):
    async def scenario():
        pool, began = pools.Pool("test", 2), threading.Event()
        hogs = [asyncio.create_task(as_client(1, pool, lambda: began.set() or release.wait())) for _ in range(5)]
        await asyncio.to_thread(began.wait)
        for hog in hogs:
            hog.cancel()
        await asyncio.wait(hogs)
        with pytest.raises(BridgeError) as caught:
            await as_client(1, pool, int, patience=0.01)
        assert (caught.value.code, caught.value.retryable) == ("busy", True)
        release.set()
        together = threading.Barrier(2, timeout=10)
        await asyncio.gather(*(as_client(client, pool, together.wait) for client in (1, 2)))

    run(scenario())


def test_what_a_call_leaves_to_the_server_is_not_in_its_clients_share():
    async def whose():
        return shares.claimant.get()

    async def scenario():
        shares.claimant.set(shares.Claimant(1))
        return await supervisor.spawn(whose())

    assert run(scenario()) is None


def test_a_flood_of_searches_is_bounded_and_holds_up_no_other_client(project, tool_caller, monkeypatch, release):
    hog, other, find = tool_caller(Group.WORKBENCH), tool_caller(Group.WORKBENCH), files.search
    monkeypatch.setattr(limits, "MAX_OPEN_CALLS", 32)
    monkeypatch.setattr(files, "search", lambda view, path, query: find(view, path, query) if path else release.wait())

    async def scenario():
        flood = [start(hog, "find", pattern="*") for _ in range(32)]
        with pytest.raises(BridgeError, match="32 of your calls"):
            await start(hog, "workspace")
        assert "a.txt" in await start(other, "find", pattern="*.txt", path=".")
        assert not any(each.done() for each in flood)
        release.set()
        await asyncio.gather(*flood)
        assert (await start(hog, "workspace"))["ok"]

    run(scenario())


def test_no_read_waits_for_a_write(project, tool_caller):
    config.change({"allow_delegate": "true"})
    caller = tool_caller(Group.WORKBENCH, Group.DELEGATE)

    async def scenario(database):
        writes = [start(caller, "hermes_chat", message="Hello", mode="async") for _ in range(20)]
        await asyncio.wait(writes, timeout=0.1)
        assert "words" in await start(caller, "read", paths=["a.txt"])
        assert "a.txt" in await start(caller, "find", pattern="*.txt")
        assert (await start(caller, "hermes_tasks_list"))["count"] == 0
        assert (await start(caller, "changes"))["changes"] == []
        with pytest.raises(BridgeError, match="no task"):
            await start(caller, "hermes_task_get", task_id="none")
        assert not any(each.done() for each in writes)
        database.rollback()
        await asyncio.gather(*writes)

    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as database:
        database.execute("BEGIN IMMEDIATE")
        run(scenario(database))


def test_a_rate_limit_says_when_to_come_back_and_keeps_its_word(owner, project, tool_caller, monkeypatch):
    limited, other = tool_caller(Group.WORKBENCH), tool_caller(Group.WORKBENCH)
    now = [limits.time.monotonic() + 1000]
    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=lambda: now[0]))
    assert "3 calls a minute" in owner.run("client", "limit", limited.client.name, "3")
    assert all(limited("workspace")["ok"] for _ in range(3))
    for _ in range(5):
        error = limited.refusal("workspace")
        assert (error.code, error.retryable, error.retry_after) == ("rate_limited", True, 20)
    assert other("workspace")["ok"]
    now[0] += 20.001
    assert limited("workspace")["ok"] and limited.refusal("workspace")
    assert "no rate limit" in owner.run("client", "limit", limited.client.name, "0")
    assert limited("workspace")["ok"]


def test_rest_and_a2a_count_together_and_say_when_in_a_header_too(local_bridge, project):
    local_bridge.configure(allow_delegate=True, a2a_server_enabled=True)
    client = local_bridge.client("--allow", "workbench,delegate", "--rate-limit", "1")
    assert client.rest("POST", "tools/workspace").status_code == 200
    rest = client.rest("POST", "tools/workspace")
    assert refusal(rest) == (429, "rate_limited")
    assert 30 < rest.json()["retry_after"] == int(rest.headers["retry-after"]) <= 60
    request = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}
    a2a = local_bridge.request("POST", "/a2a/rpc", json=request, headers=client.headers | {"A2A-Version": "1.0"})
    metadata = {"code": "rate_limited", "retry_after": a2a.headers["retry-after"]}
    assert (a2a.status_code, a2a.json()["error"]["data"][0]["metadata"]) == (429, metadata)


@pytest.mark.parametrize("revision", ["2025-06-18", "2026-07-28"])
def test_mcp_tells_the_model_when_and_has_the_header(shared_bridge, revision):
    client = shared_bridge.client("--rate-limit", "1")
    assert client.call("workspace").code == "no_roots"
    meta = {"io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "workspace"} | ({"_meta": meta} if revision > "2026" else {})
    headers = client.headers | {"MCP-Protocol-Version": revision, "Mcp-Method": "tools/call", "Mcp-Name": "workspace"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    response = shared_bridge.request("POST", "/mcp", json=request, headers=headers)
    result = response.json()["result"]
    assert result["isError"] and f'"retry_after":{response.headers["retry-after"]}}}' in result["content"][0]["text"]


@pytest.mark.parametrize(
    ("flags", "limit"), [([], 0), (["--remote"], 1200), (["--remote", "--rate-limit", "0"], 0), (["--rate-limit=9"], 9)]
)
def test_only_a_remote_client_starts_with_a_limit(owner, flags, limit):
    owner.run("client", "add", "new", *flags)
    assert clients.active()[Client.objects.get().pk].rate_limit == limit
    assert (f"{limit:,} calls a minute" in owner.run("client", "list")) == bool(limit)


@pytest.mark.parametrize("calls_a_minute", [-1, 10**30])
def test_a_limit_out_of_range_is_refused(owner, calls_a_minute):
    with pytest.raises(BridgeError, match="rate_limit"):
        clients.change(clients.add("new", []), rate_limit=calls_a_minute)
    assert Client.objects.get().rate_limit is None


def test_refusals_are_recorded_at_a_bounded_rate_and_size_and_all_are_counted(owner, tool_caller):
    hog, other = tool_caller(), tool_caller()
    audit._unrecorded_refusals.clear()

    async def flood():
        await asyncio.gather(*(start(hog, "read", paths=["😀" * 1000]) for _ in range(500)), return_exceptions=True)

    run(flood())
    other.refusal("read", paths=["a"])
    audit.sum_up_refusals()
    asyncio.run(audit.flush())
    *single, summary = AuditRecord.objects.filter(client=hog.client.name).order_by("id")
    assert 120 <= len(single) < 150 and max(len(each.subject.encode()) for each in single) <= 1000
    assert f"not_allowed {500 - len(single)}." in summary.detail
    assert AuditRecord.objects.filter(client=other.client.name).count() == 1


def test_a_flood_pushes_out_only_its_own_reads(owner, monkeypatch):
    monkeypatch.setattr(audit, "MAX_RECORDS", 20)
    made = [("quiet", "read", "ok")] * 5 + [("hog", "edit", "ok"), ("hog", "edit", "read_only")]
    made += [("hog", "read", "ok")] * 100
    AuditRecord.objects.bulk_create(AuditRecord(client=c, tool=t, outcome=o, duration_ms=1) for c, t, o in made)
    newest = AuditRecord.objects.first()
    audit.forget(datetime(2000, 1, 1, tzinfo=UTC))
    assert list(AuditRecord.objects.order_by("id").values_list("client", "tool", "outcome")) == made[:20]
    assert AuditRecord.objects.first() == newest


def test_the_admin_sets_the_same_limit(owner, client):
    admin = LocalAdmin(client)
    admin.save("hermesbridge/client/add/", name="cloud", remote="on")
    pk = Client.objects.get().pk
    assert clients.active()[pk].rate_limit == 1200
    admin.save(f"hermesbridge/client/{pk}/change/", rate_limit="7")
    assert "errornote" in admin.save(f"hermesbridge/client/{pk}/change/", rate_limit="-1")
    assert clients.active()[pk].rate_limit == 7


@pytest.mark.slow
@pytest.mark.new_interpreter
def test_a_remote_client_from_an_earlier_version_has_no_limit(tmp_path):
    with closing(Bridge(tmp_path)) as bridge:
        Recording("0.1.1", bridge).restore_files()
        bridge.sql("UPDATE hermesbridge_client SET remote = 1")
        bridge.run("migrate")
        assert bridge.sql("SELECT DISTINCT rate_limit FROM hermesbridge_client") == [(0,)]


def test_the_last_command_slot_goes_only_to_a_client_that_has_none(owner, project, tool_caller, monkeypatch):
    config.change({"read_only": "false", "allow_exec": "true"})
    owner.run("rule", "add", "true", "--no-sandbox")
    busy, newcomer = tool_caller(Group.WORKBENCH), tool_caller(Group.WORKBENCH)
    monkeypatch.setattr(sessions, "_running", Counter({busy.client.pk: 1, 0: sessions.MAX_RUNNING_IN_ALL - 2}))
    assert busy.refusal("exec_command", cmd="true").code == "too_many_processes"
    assert newcomer("exec_command", cmd="true")["exit_code"] == 0
