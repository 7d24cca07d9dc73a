"""A turn through the bridge beside the same turn sent straight to Hermes, and a task's tools beside its client's."""

import json
import time
import uuid
from statistics import median

from tests.benchmarks.timing import Http, Mcp, Row, compare
from tests.support.files import put
from tests.support.hermes import Hermes
from tests.support.model import ScriptedModel, call, say

CALLS = 20
ROUNDS = 5

_TIMER = """
import time


def register(ctx):
    ctx.register_middleware("tool_execution", time_it)


def time_it(args, next_call, **_):
    began = time.perf_counter()
    result = next_call(args)
    with open({file!r}, "a") as file:
        print(time.perf_counter() - began, file=file)
    return result
"""


def measure(bridge):
    model, times = ScriptedModel(), bridge.folder / "times"
    hermes = Hermes(bridge.folder, model).enable_api().enable_plugin()
    put(hermes.home / "plugins" / "timer" / "plugin.yaml", "name: timer\nkind: standalone\n")
    put(hermes.home / "plugins" / "timer" / "__init__.py", _TIMER.format(file=str(times)))
    hermes.write_config(hermes.home, plugins={"enabled": ["hermesbridge", "timer"]})
    project = put(bridge.folder / "project" / "small.txt", "A line of some length, in a file.\n" * 120).parent
    put(project / "large.txt", "A line of some length, in a file.\n" * 1800)
    bridge.run("setup", project, "--yes", "--connect", "codex")
    try:
        hermes.start()
        ours = Mcp(bridge.url, bridge.client("--allow", "workbench,delegate").headers)
        gateway = Http(hermes.url, {"Authorization": f"Bearer {hermes.key}"})

        def straight():
            run = json.loads(gateway.request("POST", "/v1/runs", {"input": "Hello", "session_id": uuid.uuid4().hex}))
            assert b"echo: Hello" in gateway.request("GET", f"/v1/runs/{run['run_id']}/events")

        def bridged():
            ours.call("hermes_chat", "echo: Hello", message="Hello", mode="sync")

        yield compare("`hermes_chat` with an instant model", bridged, straight, 1.2, rounds=60)
        for work, pair in _PAIRS.items():
            yield _added(work, pair, ours, model, times)
    finally:
        hermes.kill()
        model.close()


def _reading(name):
    # Hermes notices a call that is repeated, so no two are the same.
    return lambda n: (
        call("read_file", path=name, offset=n % 9 + 1),
        call("read", paths=[name], start_line=n % 9 + 1, max_bytes=80_000),
        "A line",
    )


def _searching(n):
    limit = 40 + n % 9
    return call("search_files", pattern="some", limit=limit), call("find", text="some", max_results=limit), "A line"


def _writing(n):
    text = f"{n} {uuid.uuid4().hex}"
    by_client = call("write_file", path="own.txt", content=text, overwrite=True)
    return call("write_file", path="new.txt", content=text), by_client, "own.txt"


def _running(n):
    return call("terminal", command=f"echo ran {n}"), call("exec_command", cmd=f"echo ran {n}"), "ran"


_PAIRS = {
    "a read of 4 KiB": _reading("small.txt"),
    "a read of 60 KiB": _reading("large.txt"),
    "a search": _searching,
    "a write": _writing,
    "a command": _running,
}


def _added(work, pair, ours, model, times):
    """The time inside Hermes, from its hand-over of the call to the result, less the client's for the same call."""
    in_task, by_client = [], []
    for round_number in range(ROUNDS):
        pairs = [pair(round_number * CALLS + n) for n in range(CALLS if "60" not in work else 2)]
        steps = [*(step for step, _, _ in pairs), say("Finished.")]
        model.improvise = lambda _request, steps=steps: steps
        times.unlink(missing_ok=True)
        ours.call("hermes_chat", "Finished.", message=f"Go on {uuid.uuid4().hex}", mode="sync")
        assert not any('"code"' in result for result in model.requests[-1].results), model.requests[-1].results
        in_task += map(float, times.read_text(encoding="ascii").split())
        for _, step, expected in pairs:
            began = time.perf_counter()
            ours.call(step["call"], expected, **step["arguments"])
            by_client.append(time.perf_counter() - began)
    task_ms, client_ms = median(in_task) * 1000, median(by_client) * 1000
    return Row(
        f"What a task adds to {work}", f"{task_ms:.1f} ms", f"{client_ms:.1f} ms", task_ms - client_ms, 50, " ms"
    )
