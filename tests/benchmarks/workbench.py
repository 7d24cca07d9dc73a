"""Reading, searching and memory, beside server-filesystem."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import django
import psutil

from tests.benchmarks import peers
from tests.benchmarks.timing import Mcp, Row, compare

SYMBOL = "get_object_or_404"


def measure(bridge):
    project = _project(bridge.folder / "project")
    bridge.run("root", "add", project)
    bridge.run("rule", "add", "echo")
    bridge.run("config", "set", "read_only", "false")
    for switch in ("allow_patch", "allow_exec", "allow_save", "agents_enabled"):
        bridge.run("config", "set", switch, "true")
    client = bridge.client()
    with peers.supergateway(project, bridge.folder / "user") as (gateway, url):
        ours, theirs = Mcp(bridge.url, client.headers), Mcp(url, {})
        theirs.call("list_allowed_directories", "project")
        tree = [psutil.Process(gateway.pid), *psutil.Process(gateway.pid).children(recursive=True)]
        their_megabytes = sum(each.memory_info().rss for each in tree) / 1e6
        yield from _listings(bridge, ours, theirs)
        yield from _reads(ours, theirs, project)
        yield from _searches(ours, theirs, project)
    yield from _memory(bridge, Mcp(bridge.url, client.headers), project, their_megabytes)
    yield _idle(bridge)


def _project(folder):
    for copy in range(10):
        shutil.copytree(Path(django.__file__).parent, folder / f"copy{copy}", ignore=shutil.ignore_patterns("*.pyc"))
    (folder / "small.txt").write_text(f"{'four kibibytes':63}\n" * 64, encoding="utf-8")
    return folder


def _listings(bridge, ours, theirs):
    everything = Mcp(bridge.url, bridge.client("--allow", "workbench,workers,delegate", "--may-approve").headers)
    beside = _listing(theirs)[1]
    for label, client, goal in (("workbench", ours, 9000), ("everything", everything, 16000)):
        size, text = _listing(client)
        yield Row(f"`tools/list`, {label}", text, beside, size, goal, " B")


def _listing(client):
    reply = client.rpc("tools/list")
    return len(reply), f"{len(reply):,} B, {len(json.loads(reply)['result']['tools'])} tools"


def _reads(ours, theirs, project):
    path = str(project / "small.txt")
    sides = (
        lambda: ours.call("read", "four kibibytes", paths=[path]),
        lambda: theirs.call("read_text_file", "four kibibytes", path=path),
    )
    yield compare("`read` of 4 KiB over HTTP, the first 2,000", *sides, 1.0, rounds=40, calls=50)
    for _ in range(8000):  # Node.js goes on getting quicker for thousands of calls.
        for side in sides:
            side()
    yield compare("`read` of 4 KiB over HTTP, after 10,000", *sides, 1.0, rounds=40, calls=50)


def _searches(ours, theirs, project):
    bare = ["rg", "--no-config", "--line-number", "--fixed-strings", "--ignore-case", SYMBOL, project]
    yield compare(
        "`find` by text",
        lambda: ours.call("find", "copy9/shortcuts.py", text=SYMBOL, max_results=500),
        lambda: subprocess.run(bare, check=True, capture_output=True),
        1.05,
        rounds=15,
    )
    yield compare(
        "`find` by name",
        lambda: ours.call("find", "copy9/db/models/query.py", pattern="query.py"),
        lambda: theirs.call("search_files", "copy9/db/models/query.py", path=str(project), pattern="**/query.py"),
        0.1,
        rounds=3,
    )


def _memory(bridge, ours, project, their_megabytes):
    with open(project / "big.log", "wb") as log:
        log.writelines(b"%099d\n" % number for number in range(1, 2_000_001))
    for line in (1, 1_500_000, -1):
        ours.call("read", "0000000", paths=["big.log"], start_line=line)
    readings = []
    for number in range(1, 20_001):
        _mixed_call(ours, number)
        if number % 10_000 == 0:
            readings.append(bridge.megabytes())
    work = "Memory after 10,000 mixed calls and a 200 MB log"
    ours_text = f"{readings[0]:.1f} MB; {readings[1]:.1f} MB after 10,000 more"
    yield Row(work, ours_text, f"{their_megabytes:.0f} MB", max(readings), 160, " MB")


def _mixed_call(ours, number):
    """Of each hundred: a patch, a command, five searches, three refusals, and reads."""
    match number % 100:
        case 0:
            ours.call("apply_patch", "change_id", patch=f"--- /dev/null\n+++ b/new{number}\n@@ -0,0 +1 @@\n+text\n")
        case 1:
            ours.call("exec_command", "exit_code", cmd=f"echo {number}")
        case 2 | 3 | 4 | 5 | 6:
            ours.call("find", "query.py", text="class QuerySet", path="copy0/db")
        case 7 | 8 | 9:
            ours.call("read", "not_found", paths=[f"missing{number}"])
        case line:
            ours.call("read", "\\t", paths=["copy0/db/models/query.py"], start_line=line * 20)


def _idle(bridge, seconds=20):
    server = psutil.Process(bridge.process.pid)
    before = sum(server.cpu_times()[:2])
    time.sleep(seconds)
    percent = (sum(server.cpu_times()[:2]) - before) / seconds * 100
    return Row("An idle server", f"over {seconds} s", "", percent, 1, "% of a core")
