"""A stand-in for Hermes's worker command misbehaves on request: its task is a Python program."""

import json
import sys

import pytest

from a2a.models import DelegationSettings
from tests.support.processes import eventually, is_alive
from tests.support.workers import Agents

STAND_IN = """
import json, os, sys, time
order = json.load(sys.stdin)
task, usage = order["prompt"], order["options"]["usage_file"]
def done(report, **verdict):
    with open(usage, "w") as file:
        json.dump({"completed": True, "failed": False, "total_tokens": 7} | verdict, file)
    print(report)
def hang():
    print(os.getpid(), flush=True)
    time.sleep(170)
done(task) if task.startswith("You worked") else exec(task)
"""


@pytest.fixture(scope="module")
def bridge(new_bridge, project):
    bridge = new_bridge()
    program = bridge.folder / "stand-in"
    program.write_text(f"#!{sys.executable} -S{STAND_IN}", encoding="utf-8")
    program.chmod(0o700)
    bridge.configure(read_only=False, agents_enabled=True, hermes_bin=str(program))
    bridge.add_root(project)
    bridge.other = bridge.client("--allow", "workers")
    bridge.env |= {"MCP_CHATBRIDGE_API_KEY": bridge.other.token, "HEADER": f"Bearer {bridge.other.token}", "KEPT": "1"}
    return bridge.start()


def hanging(agents):
    worker = agents.spawn("hang()")
    return worker, int(eventually(lambda: agents("status", worker).json["output"], "the worker's pid"))


def test_the_tool_is_listed_only_once_switched_on(bridge):
    bridge.configure(agents_enabled=DelegationSettings().agents_enabled)
    by_default = bridge.other.tools()
    bridge.configure(agents_enabled=True)
    assert (by_default, bridge.other.tools()) == ([], ["agents"])


@pytest.mark.parametrize(
    ("table", "column", "forbidding", "code"),
    [
        ("hermesbridge_bridgesettings", "read_only", 1, "read_only"),
        ("a2a_delegationsettings", "agents_enabled", 0, "switched_off"),
        ("hermesbridge_client", "revoked", 1, "client_revoked"),
        ("hermesbridge_client", "workers", 0, "not_allowed"),
        ("hermesbridge_client", "read_only", 1, "read_only"),
        ("tools_root", "enabled", 0, "no_roots"),
        ("tools_root", "read_only", 1, "read_only"),
    ],
)
def test_what_forbids_a_worker_ends_it(bridge, agents, table, column, forbidding, code):
    worker, pid = hanging(agents)
    bridge.sql(f"UPDATE {table} SET {column} = ?", forbidding)
    try:
        eventually(lambda: not is_alive(pid), "the worker to die", seconds=5)
        eventually(lambda: not bridge.sql("SELECT 1 FROM a2a_task WHERE state = 'working'"), "the ledger")
        if code != "client_revoked":
            assert agents("spawn", text="done(1)").code == code
    finally:
        bridge.sql(f"UPDATE {table} SET {column} = ?", 1 - forbidding)
    shown = agents("status", worker).json
    assert (shown["state"], shown["error"]["code"]) == ("canceled", code)


def test_what_happened_while_the_server_was_down_is_settled(bridge, agents, project):
    finishing = agents.spawn(
        f"os.chdir({str(project)!r})\nwhile not os.path.exists('go'): time.sleep(0.02)\n"
        "done('Meanwhile.'); open('gone', 'w')"
    )
    forbidden, pid = hanging(agents)
    bridge.stop()
    (project / "go").touch()
    eventually((project / "gone").exists, "the worker to finish")
    assert is_alive(pid)
    bridge.configure(read_only=True)
    bridge.start()
    eventually(lambda: not is_alive(pid), "the worker to die")
    bridge.configure(read_only=False)
    assert agents.ended(forbidden)["state"] == "canceled"
    shown = agents.ended(finishing)
    assert (shown["state"], shown["report"]) == ("completed", "Meanwhile.")


def test_a_run_whose_process_was_never_recorded_is_ended_and_not_repeated(bridge, agents):
    worker, pid = hanging(agents)
    bridge.kill()
    bridge.sql("UPDATE a2a_task SET state = 'submitted', hermes_id = '' WHERE state = 'working'")
    bridge.start()
    shown = agents.ended(worker)
    assert (shown["state"], shown["runs"], is_alive(pid)) == ("failed", 1, False)
    assert "The bridge stopped" in shown["error"]["message"]


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("sys.exit('unknown flag')", "unknown flag"),
        ("print('Looks fine.')", "without a usage file"),
        ("open(usage, 'w').write('[1'); print('x')", "without a usage file"),
        ("done('Half.', completed=False)", "before it had finished"),
        ("done('', failed=True, failure='no provider')", "no provider"),
        ("done('')", "no whole report"),
        ("done('⚠️ No reply: the model returned empty content.')", "without a whole answer"),
    ],
)
def test_only_the_usage_file_can_vouch_for_a_run(agents, task, said):
    shown = agents.ended(agents.spawn(task))
    assert shown["state"] == "failed"
    assert said in shown["error"]["message"]


def test_a_worker_inherits_no_token_and_its_process_is_not_in_the_project(bridge, agents):
    task = "done(json.dumps([os.getcwd(), dict(os.environ)]), total_tokens=float('nan'))"
    shown = agents.ended(agents.spawn(task))
    folder, environment = json.loads(shown["report"])
    assert (environment["HERMES_CHATBRIDGE_WORKER"], environment["KEPT"]) == ("1", "1")
    assert folder.startswith(str(bridge.home / "workers"))
    assert bridge.other.token not in shown["report"]
    assert "HERMESBRIDGE_HOME" not in environment
    assert shown["usage"]["total_tokens"] is None


@pytest.mark.parametrize(
    ("action", "arguments", "code"),
    [
        ("spawn", {"text": "é" * 60_001}, "message_too_large"),
        ("spawn", {"text": "--"}, "invalid_arguments"),
        ("spawn", {}, "invalid_arguments"),
        ("status", {"text": "meant for spawn"}, "invalid_arguments"),
        ("finish", {}, "invalid_arguments"),
        ("finish", {"worker_id": "w-nobody"}, "worker_not_found"),
    ],
)
def test_a_bad_call_starts_nothing(bridge, agents, action, arguments, code):
    before = bridge.sql("SELECT count(*) FROM a2a_task")
    assert agents(action, **arguments).code == code
    assert bridge.sql("SELECT count(*) FROM a2a_task") == before


def test_a_provider_needs_a_model(bridge, agents):
    bridge.configure(worker_provider="custom")
    refusal = agents("spawn", text="done(1)")
    bridge.configure(worker_provider="")
    assert refusal.code == "worker_model_missing"


def test_the_longest_task_runs_and_a_long_report_is_paged_and_revivable(agents):
    assert agents.ended(agents.spawn("done(len(task)) #".ljust(120_000, "x")))["report"] == "120000"
    worker = agents.spawn("done('é' * 99_999 + '.')")
    assert agents.ended(worker)["next_offset"] == 24_000
    assert agents("status", worker, report_offset=99_998).json["report"] == "é."
    agents("message", worker, text="Go on.")
    assert agents.ended(worker)["state"] == "completed"
    ending = agents("status", worker, report_offset=48_000).json["report"]
    assert "[Cut to fit." in ending and ending.endswith("Go on.")


def test_finishing_forgets_the_task_but_not_while_it_runs(bridge, agents):
    worker, pid = hanging(agents)
    kept = "SELECT first_task FROM a2a_worker WHERE public_id = ?"
    assert "still running" in agents("finish", worker).json["note"]
    assert is_alive(pid) and bridge.sql(kept, worker) == [("hang()",)]
    finished = agents("finish", worker, kill=True).json
    assert bridge.sql(kept, worker) == [("",)]
    assert agents("finish", worker).json == finished
    assert agents("message", worker, text="Again.").code == "worker_finished"


def test_a_finished_task_leaves_no_trace_on_disk(bridge, agents):
    def traces():
        return [file for file in bridge.home.glob("db.sqlite3*") if b"periwinkle" in file.read_bytes()]

    worker = agents.spawn("done('ok') # periwinkle")
    agents.ended(worker)
    assert traces()
    agents("finish", worker)
    eventually(lambda: not traces(), "the purge", seconds=20)


def test_retention_forgets_a_worker_nobody_finished(bridge, agents):
    worker = agents.spawn("done('old')")
    agents.ended(worker)
    [(run,)] = bridge.sql("SELECT public_id FROM a2a_task ORDER BY id DESC LIMIT 1")
    assert (bridge.home / "workers" / run).exists()
    bridge.stop()
    bridge.sql("UPDATE a2a_conversation SET updated_at = '2001-01-01' WHERE key = ?", worker)
    bridge.sql("UPDATE a2a_task SET updated_at = '2001-01-01' WHERE public_id = ?", run)
    bridge.start()
    eventually(lambda: not (bridge.home / "workers" / run).exists(), "retention")
    eventually(lambda: not bridge.sql("SELECT 1 FROM a2a_worker WHERE public_id = ?", worker), "the worker's deletion")


def test_a_worker_is_its_clients_alone_and_only_agents_drives_it(bridge, agents):
    worker, other = agents.spawn("done('mine')"), Agents(bridge.other)
    agents.ended(worker)
    assert other("status").json["workers"] == []
    assert other("finish", worker).code == other("message", worker, text="x").code == "worker_not_found"
    assert agents.client.call("hermes_chat", message="done(1)", conversation_key=worker).code == "routing_conflict"
    shown = agents("status", worker).json
    assert (shown["report"], shown["runs"]) == ("mine", 1)
    assert agents.client.call("hermes_tasks_list", conversation_key=worker).json["count"] == 1

    agents.client.call("hermes_contexts", action="close", conversation_key=worker)
    assert agents("message", worker, text="Again.").json["delivered"]
    assert agents.ended(worker)["state"] == "completed"


def test_the_owner_sees_spending_and_stops_a_worker(bridge, agents):
    spender = agents.spawn("done('<script>x</script>', total_tokens=1234, estimated_cost_usd=0.25)")
    agents.ended(spender)
    worker, pid = hanging(agents)
    keys = dict(bridge.sql("SELECT public_id, id FROM a2a_worker"))
    page = bridge.admin.get(f"a2a/worker/{keys[spender]}/change/")
    assert "1,234" in page and "$0.2500" in page and "&lt;script&gt;x" in page and "<script>x" not in page
    assert "$0.2500 by Hermes" in bridge.admin.get("a2a/worker/")
    form = bridge.admin.form("a2a/worker/") | {"action": "stop", "_selected_action": keys[worker]}
    assert "Stopping: " in bridge.admin.post("a2a/worker/", form).text
    assert agents.ended(worker)["state"] == "canceled"
    assert not is_alive(pid)
