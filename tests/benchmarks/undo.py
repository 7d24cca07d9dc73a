"""Undoing a command that changed 500 files, beside `git checkout` of the same files."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import django

from tests.benchmarks.timing import Mcp, compare

FILES = 500
GOAL = 4


def measure(bridge):
    for key, value in (("read_only", "false"), ("allow_exec", "true"), ("allow_patch", "true")):
        bridge.run("config", "set", key, value)
    bridge.run("config", "set", "unlisted_commands", "sandbox")
    project = bridge.folder / "project"
    shutil.copytree(Path(django.__file__).parent, project, ignore=shutil.ignore_patterns("__pyc*"))

    def git(*words):
        who = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
        return subprocess.run(
            ["git", *who, *words], cwd=project, env=bridge.env, check=True, capture_output=True
        ).stdout

    for words in (["init"], ["add", "-A"], ["commit", "-m", "First"], ["gc"]):
        git(*words)
    bridge.run("root", "add", project)
    ours = Mcp(bridge.url, bridge.client().headers)
    line = f"git ls-files '*.py' | grep -v __init__ | head -{FILES} | while read f; do echo '# edited' >> $f; done"

    def timed(take_back):
        reply = ours.call("exec_command", "change_id", cmd=line, workdir=str(project), yield_time_ms=30_000)
        assert git("status", "-s").count(b"\n") == FILES
        change_id = re.search(r"change_id\W+(\d+)", json.dumps(json.loads(reply)))[1]
        started = time.perf_counter()
        take_back(change_id)
        seconds = time.perf_counter() - started
        assert git("status", "-s") == b""
        return seconds

    def undo():
        return timed(lambda change_id: ours.call("undo_patch", "undo_id", change_id=change_id))

    def checkout():
        return timed(lambda _: git("checkout", "--", "."))

    yield compare(f"Undoing {FILES} files, beside `git checkout`", undo, checkout, GOAL, rounds=7)
