"""Lists at 100,000 tasks and a million audit records, beside the same at a tenth of that."""

from functools import partial

from tests.benchmarks.timing import Http, Mcp, compare
from tests.support.bridge import Bridge

PAGES = {
    "The dashboard": "",
    "Admin: tasks": "a2a/task/",
    "Admin: failed tasks": "a2a/task/?state__exact=failed",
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
    client = bridge.client("--allow", "delegate")
    task_id = client.call("hermes_chat", message="Hello", mode="async").json["bridge_task_id"]
    client.call("hermes_task_cancel", task_id=task_id)
    times = {"created_at": _TIME, "updated_at": _TIME}
    _copy(bridge, "a2a_conversation", tasks // 5, key="'k' || n", context_id="'c' || n", session_id="'s' || n", **times)
    _copy(
        bridge,
        "a2a_task",
        tasks,
        public_id="'bt-' || n",
        conversation_id="1 + n / 5",
        state="iif(n % 20, 'completed', 'failed')",
        result="hex(randomblob(200))",
        usage="json_object('total_tokens', n % 1000)",
        **times,
    )
    _copy(bridge, "hermesbridge_auditrecord", tasks * 10, at=_TIME, tool="iif(n % 10, 'read', 'find')")
    mcp, rest = Mcp(bridge.url, client.headers), Http(bridge.url, client.headers)
    return {
        "`hermes_tasks_list`": lambda: mcp.call("hermes_tasks_list", "completed"),
        "`hermes_tasks_list` by state": lambda: mcp.call("hermes_tasks_list", "failed", status="failed"),
        "`hermes_contexts`": lambda: mcp.call("hermes_contexts", "turn_count"),
        "`GET /api/v1/tasks`": lambda: rest.request("GET", "/api/v1/tasks"),
    } | {work: partial(bridge.admin.get, path) for work, path in PAGES.items()}


def _copy(bridge, table, rows, **changed):
    columns = [name for (name,) in bridge.sql("SELECT name FROM pragma_table_info(?) WHERE name != 'id'", table)]
    quoted = [f'"{name}"' for name in columns]
    values = [changed.get(name, same).replace(":rows", str(rows)) for name, same in zip(columns, quoted, strict=True)]
    bridge.sql(
        f"INSERT INTO {table} ({', '.join(quoted)}) "
        f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows}) "
        f"SELECT {', '.join(values)} FROM numbers CROSS JOIN {table} WHERE id = 1"
    )
