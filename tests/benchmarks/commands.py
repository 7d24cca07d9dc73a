"""What the sandbox and the checkpoints add to a command, beside `git status` in the same tree."""

import shutil
import subprocess
import time
from pathlib import Path

import django

from tests.benchmarks.timing import Mcp, Row, compare

GOALS = {1: 6, 10: 3}
"""This gives the most that `true` may cost, in units of `git status`, for each number of copies of Django."""


def measure(bridge):
    bridge.run("config", "set", "read_only", "false")
    bridge.run("config", "set", "allow_exec", "true")
    bridge.run("config", "set", "unlisted_commands", "sandbox")
    ours, megabytes = Mcp(bridge.url, bridge.client().headers), []
    for copies, goal in GOALS.items():
        project = bridge.folder / f"project{copies}"
        files = _make_repository(project, copies, bridge.env)
        bridge.run("root", "add", project)
        _wait_until_covered(ours, project)
        yield _true_beside_git(ours, project, bridge.env, f"`true` in a clean tree of {files:,} files", goal)
        megabytes.append(bridge.megabytes())
        bridge.run("root", "remove", project)
    small, large = megabytes
    yield Row("The server's memory at ten times the files", f"{large:.1f} MB", f"{small:.1f} MB", large / small, 1.05)


def _make_repository(project, copies, environment):
    """Commit copies of Django, and give the number of files."""
    for copy in range(copies):
        shutil.copytree(Path(django.__file__).parent, project / f"copy{copy}", ignore=shutil.ignore_patterns("__pyc*"))
    git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    for words in (["init"], ["add", "-A"], ["commit", "-m", "First"], ["gc"], ["ls-files"]):
        done = subprocess.run([*git, *words], cwd=project, env=environment, check=True, capture_output=True)
    return done.stdout.count(b"\n")


def _wait_until_covered(ours, project):
    """A command that ran without a checkpoint would be quick for the wrong reason."""
    deadline = time.monotonic() + 600
    for line in ("touch probe", "rm -f probe"):
        while b"change_id" not in _run(ours, project, line):
            assert time.monotonic() < deadline, "The project never got a checkpoint."
            (project / "probe").unlink(missing_ok=True)


def _true_beside_git(ours, project, environment, work, goal):
    def true():
        reply = _run(ours, project, "true")
        assert b"note" not in reply and b"change_id" not in reply, reply

    def git_status():
        done = subprocess.run(["git", "status"], cwd=project, env=environment, check=True, capture_output=True)
        assert b"working tree clean" in done.stdout, done.stdout

    return compare(work, true, git_status, goal, rounds=15, calls=3)


def _run(ours, project, line):
    reply = ours.call("exec_command", "exit_code", cmd=line, workdir=str(project), yield_time_ms=30_000)
    assert b'"exit_code":0,' in (plain := reply.replace(b"\\", b"").replace(b" ", b"")), reply
    assert b'"sandbox":"bubblewrap"' in plain, f"This needs the full sandbox: {reply}"
    return reply
