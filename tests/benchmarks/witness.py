"""What witnessing adds to a test run and to a package install, and how often a signal fails a call under it."""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from importlib.metadata import distribution
from zipfile import ZIP_DEFLATED, ZipFile

from tests.benchmarks.timing import Mcp, Row, compare

CLICK = "click==8.1.7"
WRITING_SUITES = "test_pathlib test_glob test_tarfile test_zipfile"
"""These write files all the time, as an install does."""
CALLS = 20_000
STORM = f"""
import os, signal
signal.signal(signal.SIGCHLD, lambda *_: None)
failed = 0
for number in range({CALLS}):
    if number % 20 == 0 and os.fork() == 0:
        os._exit(0)
    try:
        os.mkdir(f"/tmp/{{os.getpid()}}-{{number}}")
    except InterruptedError:
        failed += 1
print(failed)
"""


def measure(bridge):
    for key, value in {"read_only": "false", "allow_exec": "true", "unlisted_commands": "sandbox"}.items():
        bridge.run("config", "set", key, value)
    project = bridge.folder / "project"
    project.mkdir()
    bridge.run("root", "add", project)
    ours = Mcp(bridge.url, bridge.client().headers)

    def run(line):
        reply = _reply(ours, "exec_command", cmd=line, workdir=str(project))
        output = reply["output"]
        while "exit_code" not in reply:
            reply = _reply(ours, "write_stdin", session_id=reply["session_id"])
            output += reply["output"]
        assert (reply["exit_code"], reply["sandbox"]) == (0, "bubblewrap"), output[-2000:]
        return output

    def timed(line, witnessed):
        bridge.run("config", "set", "witness_commands", witnessed)
        started = time.perf_counter()
        run(line)
        return time.perf_counter() - started

    def with_and_without(work, line, goal):
        return compare(work, partial(timed, line, "true"), partial(timed, line, "false"), goal, rounds=7)

    subprocess.run([sys._base_executable, "-m", "venv", project / ".venv"], check=True)
    wheel = _wheel_of("django", project)
    install = f".venv/bin/pip install -q --no-index --no-deps --force-reinstall {wheel.name}"
    yield with_and_without("`pip install` of Django, beside no witness", install, 1.75)

    pip = [project / ".venv/bin/pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", CLICK, "pytest==7.4.4"], check=True)
    subprocess.run([*pip, "download", "--no-deps", "--no-binary", "click", CLICK], cwd=project, check=True)
    shutil.unpack_archive(next(project.glob("click-*.tar.gz")), project, filter="data")
    yield with_and_without("pytest on click's tests, beside no witness", "cd click-*/ && ../.venv/bin/pytest -q", 1.1)

    tests = f".venv/bin/python -m test {WRITING_SUITES}"
    yield with_and_without("Python's suites for paths and archives, beside no witness", tests, 1.75)

    (project / "storm.py").write_text(STORM, encoding="utf-8")
    bridge.run("config", "set", "witness_commands", "true")
    failed = int(run(".venv/bin/python storm.py"))
    work = f"Calls that fail under a signal for every twenty, of {CALLS:,}"
    yield Row(work, f"{failed:,}", "0", 100 * failed / CALLS, 1, "%")


def _reply(ours, tool, **arguments):
    result = json.loads(ours.call(tool, "output", yield_time_ms=30_000, **arguments))["result"]
    return json.loads(result["content"][0]["text"])


def _wheel_of(name, folder):
    """Pack an installed package again, so that no network is needed."""
    installed = distribution(name)
    wheel = folder / f"{name}-{installed.version}-py3-none-any.whl"
    with ZipFile(wheel, "w", ZIP_DEFLATED) as archive:
        for file in installed.files:
            if ".." not in file.parts and "__pycache__" not in file.parts:
                archive.write(file.locate(), str(file))
    return wheel
