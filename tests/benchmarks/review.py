"""Opening the review of a command that changed 3,000 files."""

import time
from statistics import median

from tests.benchmarks.timing import Mcp, Row
from tests.support.files import put

FILES = 3000
GOAL_MS = 2000


def measure(bridge):
    project = bridge.folder / "project"
    for number in range(FILES):
        lines = f"def total_{number}(items):\n    return sum(items)\n" + "# A remark.\n" * 60
        put(project / f"part{number % 50}/module{number}.py", lines)
    bridge.run("root", "add", project)
    for key, value in (("read_only", "false"), ("allow_exec", "true"), ("unlisted_commands", "sandbox")):
        bridge.run("config", "set", key, value)
    ours = Mcp(bridge.url, bridge.client().headers)
    ours.call("exec_command", "change_id", cmd="sed -i s/sum/max/ */*.py", yield_time_ms=30_000)

    def milliseconds():
        started = time.perf_counter()
        assert f"{FILES} files" in bridge.admin.get("tools/change/review/")
        return (time.perf_counter() - started) * 1000

    figure = median(milliseconds() for _ in range(7))
    yield Row(f"The admin's review of {FILES:,} changed files", f"{figure:,.0f} ms", "", figure, GOAL_MS, " ms")
