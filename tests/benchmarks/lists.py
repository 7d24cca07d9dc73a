"""Lists at 100,000 tasks and a million audit records, beside the same at a tenth of that."""

from functools import partial

from tests.benchmarks.timing import Http, Mcp, compare
from tests.support.bridge import Bridge

PAGES = {
    "The dashboard": "",
    "Admin: tasks": "a2a/task/",
    "Admin: failed tasks": "a2a/task/?state__exact=failed",
    "Admin: one client's A2A tasks": "a2a/task/?holder=client:1&kind__exact=a2a",
    "Admin: a search for a task's id": f"a2a/task/?q=bt-{7:032}",
    "Admin: workers": "a2a/worker/",
    "Admin: conversations": "a2a/conversation/",
    "Admin: audit records": "hermesbridge/auditrecord/",
    "Admin: audit records of one tool": "hermesbridge/auditrecord/?tool=find",
}

# Evenly over 29 days, so that retention keeps them all and the dashboard's last day grows with the rest.
_TIME = "strftime('%Y-%m-%d %H:%M:%f', 'now', '-' || ((:rows - n) * 29 * 86400 / :rows) || ' seconds')"


def measure(bridge):
    tenth = Bridge(bridge.folder / "tenth")
    try:
        sides = [_filled(bridge, 100_000), _filled(tenth.start(), 10_000)]
        for work in sides[0]:
            yield compare(f"{work}, at ten times the rows", sides[0][work], sides[1][work], 1.5, rounds=10, calls=3)
    finally:
        tenth.close()


def _filled(bridge, tasks):
    """What to time, on a bridge whose first real task and audit record are copied many times."""
    bridge.run("config", "set", "hermes_backend", "runs")  # With no gateway, it calls nothing.
    for key, value in (("a2a_server_enabled", "true"), ("agents_enabled", "true"), ("read_only", "false")):
        bridge.run("config", "set", key, value)
    client = bridge.client("--allow", "delegate,workers")
    task_id = client.call("hermes_chat", message="Hello", mode="async").json["bridge_task_id"]
    client.call("hermes_task_cancel", task_id=task_id)
    times = {"created_at": _TIME, "updated_at": _TIME}
    _copy(bridge, "a2a_conversation", tasks // 5, key="'k' || n", context_id="'c' || n", session_id="'s' || n", **times)
    _copy(
        bridge,
        "a2a_task",
        tasks,
        public_id="printf('bt-%032d', n)",
        kind="iif(n % 3, 'a2a', 'chat')",
        conversation_id="1 + n / 5",
        state="iif(n % 20, 'completed', 'failed')",
        result="hex(randomblob(200))",
        usage="json_object('total_tokens', n % 1000)",
        **times,
    )
    bridge.sql(
        "INSERT INTO a2a_chainlink (task_id, chain_id, latest, withdrawn) "
        "SELECT id, public_id, 1, 0 FROM a2a_task WHERE kind = 'a2a'"
    )
    _copy(bridge, "hermesbridge_auditrecord", tasks * 10, at=_TIME, tool="iif(n % 10, 'read', 'find')")
    mcp, rest = Mcp(bridge.url, client.headers), Http(bridge.url, client.headers)
    a2a = partial(_list_a2a_tasks, Http(bridge.url, client.headers | {"A2A-Version": "1.0"}))
    return {
        "`hermes_tasks_list`": lambda: mcp.call("hermes_tasks_list", "completed"),
        "`hermes_tasks_list` by state": lambda: mcp.call("hermes_tasks_list", "failed", status="failed"),
        "`hermes_tasks_list` by a rare state": lambda: mcp.call("hermes_tasks_list", "canceled", status="canceled"),
        "`hermes_tasks_list` by key": lambda: mcp.call("hermes_tasks_list", "completed", conversation_key="k7"),
        "`hermes_contexts` by key": lambda: mcp.call("hermes_contexts", "turn_count", conversation_key="k7"),
        "`agents`": lambda: mcp.call("agents", "max_workers"),
        "`ListTasks`": a2a,
        "`ListTasks` by state": partial(a2a, status="TASK_STATE_FAILED"),
        "`ListTasks` by context": partial(a2a, contextId="c7"),
        "`hermes_contexts`": lambda: mcp.call("hermes_contexts", "turn_count"),
        "`GET /api/v1/tasks`": lambda: rest.request("GET", "/api/v1/tasks"),
    } | {work: partial(bridge.admin.get, path) for work, path in PAGES.items()}


def _list_a2a_tasks(http, **params):
    reply = http.request("POST", "/a2a/rpc", {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": params})
    assert b"bridgeTaskId" in reply, reply[:500]


def _copy(bridge, table, rows, **changed):
    columns = [name for (name,) in bridge.sql("SELECT name FROM pragma_table_info(?) WHERE name != 'id'", table)]
    quoted = [f'"{name}"' for name in columns]
    values = [changed.get(name, same).replace(":rows", str(rows)) for name, same in zip(columns, quoted, strict=True)]
    bridge.sql(
        f"INSERT INTO {table} ({', '.join(quoted)}) "
        f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows}) "
        f"SELECT {', '.join(values)} FROM numbers CROSS JOIN {table} WHERE id = 1"
    )
