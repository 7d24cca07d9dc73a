"""What the sandbox and the checkpoints add to a command, beside `git status` in the same tree."""

import shutil
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import django

from tests.benchmarks.timing import Mcp, Row, compare
from tests.support.bridge import Bridge

GOALS = {1: 6, 10: 3}
"""This gives the most that `true` may cost, in units of `git status`, for each number of copies of Django."""


def measure(bridge):
    _allow_commands(bridge)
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
    yield from many_repositories(bridge.folder)


def many_repositories(folder):
    """Time `true` with many roots, and with many repositories in one. Each side has a server of its own."""
    with _true_in(folder / "single", roots=1, nested=0) as single:
        with _true_in(folder / "many", roots=36, nested=0) as many:
            yield compare("`true` with 36 roots, beside one", many, single, 1.25, rounds=15, calls=3)
        with _true_in(folder / "nested", roots=1, nested=100) as nested:
            yield compare("`true` with 100 nested repositories, beside none", nested, single, 1.5, rounds=15, calls=3)


@contextmanager
def _true_in(folder, *, roots, nested):
    with closing(Bridge(folder)) as bridge:
        tops = [folder / f"root{number}" for number in range(roots)]
        for top in (*tops, *(tops[0] / f"nested{number}" for number in range(nested))):
            subprocess.run(["git", "init", top], env=bridge.env, check=True, capture_output=True)
            (top / "README").write_bytes(b"text\n")
        _allow_commands(bridge)
        for top in tops:
            bridge.add_root(top)
        ours = Mcp(bridge.start().url, bridge.client().headers)
        _wait_until_covered(ours, tops[0])
        time.sleep(2)  # What has only just been written is read again by each command.
        yield lambda: _true(ours, tops[0])


def _allow_commands(bridge):
    bridge.run("config", "set", "read_only", "false")
    bridge.run("config", "set", "allow_exec", "true")
    bridge.run("config", "set", "unlisted_commands", "sandbox")


def _true(ours, project):
    reply = _run(ours, project, "true")
    assert b"note" not in reply and b"change_id" not in reply, reply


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
    def git_status():
        done = subprocess.run(["git", "status"], cwd=project, env=environment, check=True, capture_output=True)
        assert b"working tree clean" in done.stdout, done.stdout

    return compare(work, lambda: _true(ours, project), git_status, goal, rounds=15, calls=3)


def _run(ours, project, line):
    reply = ours.call("exec_command", "exit_code", cmd=line, workdir=str(project), yield_time_ms=30_000)
    assert b'"exit_code":0,' in (plain := reply.replace(b"\\", b"").replace(b" ", b"")), reply
    assert b'"sandbox":"bubblewrap"' in plain, f"This needs the full sandbox: {reply}"
    return reply
