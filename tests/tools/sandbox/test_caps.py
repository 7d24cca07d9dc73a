"""Caps on memory and processes. Each runaway here stops by itself soon after the low cap that its test sets."""

import os
import re
from pathlib import Path

import psutil
import pytest

from tests.support.first_setup import Codex, set_up
from tests.support.processes import eventually, working_in
from tools.sandbox import caps

pytestmark = pytest.mark.needs("landlock", "bwrap", "python3")


@pytest.fixture(scope="module")
def server(new_bridge):
    set_up(server := new_bridge())
    return server.start()


@pytest.fixture
def codex(server):
    yield Codex(server)
    server.configure(command_memory_megabytes=0, command_processes=4096, sandbox_megabytes=4096)
    server.sql("DELETE FROM tools_rule")


def test_a_command_is_capped_yields_the_processor_and_is_the_kernels_first_victim(codex, server):
    line = "ulimit -Hu; nice; cat /proc/self/oom_score_adj; echo 0 > /proc/self/oom_score_adj || echo refused"
    processes, niceness, score, *_, last = codex.run(line)["output"].split()
    assert (int(processes) <= 4096, int(niceness), score, last) == (True, min(os.nice(0) + 10, 19), "1000", "refused")
    assert psutil.Process(server.process.pid).nice() == os.nice(0)
    if Path("/proc/self/autogroup").exists():
        assert codex.run("until grep -q 'nice 10' /proc/self/autogroup; do sleep 0.05; done")["exit_code"] == 0


def test_by_default_it_may_have_half_of_the_memory():
    usable = min(psutil.virtual_memory().total, caps.group_limit("memory.max"))
    assert caps.Caps.of(0, 4096, ()).memory_bytes == usable // 2


def test_the_tightest_limit_of_the_groups_above_the_bridge_counts(tmp_path):
    (inner := tmp_path / "user.slice" / "bridge.service").mkdir(parents=True)
    (tmp_path / "own").write_bytes(b"0::/user.slice/bridge.service\n")
    (inner / "pids.max").write_bytes(b"max\n")
    (inner.parent / "pids.max").write_bytes(b"500\n")
    assert caps.group_limit("pids.max", tmp_path, tmp_path / "own") == 500


@pytest.mark.parametrize("sandboxed", [True, False])
def test_processes_that_together_pass_the_cap_on_memory_are_ended(codex, server, sandboxed):
    server.configure(command_memory_megabytes=100)
    holder = "python3 -c 'import time; kept = b\"x\" * 40_000_000; time.sleep(80)'"
    line = f"(setsid {holder} &); (setsid {holder} &); {holder}"
    if not sandboxed:
        server.add_rule(line, shell=True, exact=True, sandbox=False)
    reply = codex.run(line)
    assert (reply["ended_by"], reply["sandboxed"]) == ("memory", sandboxed)
    assert "command_memory_megabytes 200" in reply["note"]
    assert working_in(server.folder / "project") == []


def test_memory_that_forked_workers_share_counts_once(codex, server):
    server.configure(command_memory_megabytes=100)
    source = "import os, time; kept = b'x' * 40_000_000; os.fork(); os.fork(); os.fork(); time.sleep(1)"
    assert codex.run(f'python3 -c "{source}"')["exit_code"] == 0


def test_a_command_does_not_get_past_the_cap_on_processes(codex, server):
    server.configure(command_processes=20, command_memory_megabytes=100)
    source = """
import os, time
try:
    for _ in range(60):
        if not os.fork():
            time.sleep(80)
except BlockingIOError:
    kept = b"x" * 150_000_000
time.sleep(80)
"""
    reply = codex.run(f"python3 -c '{source}'")
    # Root's command is ended. The kernel refuses an ordinary user's fork, and then the meter's next look ends it.
    assert reply["ended_by"] == ("processes" if os.geteuid() == 0 else "memory")
    assert "command_processes 40" in reply["note"]


def test_a_deleted_file_that_is_still_open_counts_for_the_private_folders(codex, server):
    server.configure(sandbox_megabytes=5)
    reply = codex.run("exec 3>/tmp/gone; rm /tmp/gone; head -c 12000000 /dev/zero >&3; sleep 80")
    assert reply["ended_by"] == "size"


def test_folders_nested_too_deep_for_a_path_are_measured_and_removed(codex, server):
    nest = "import os\nos.chdir('/tmp')\nfor _ in range(1200): os.mkdir('nested'); os.chdir('nested')\n"
    server.configure(sandbox_megabytes=10)
    reply = codex.run(f"python3 -c \"{nest}open('large', 'wb').write(bytes(9_000_000))\"; sleep 80")
    assert reply["ended_by"] == "size"

    assert codex.run(f"python3 -c \"{nest}os.chmod('..', 0)\"")["exit_code"] == 0
    server.kill()
    server.start()
    eventually(lambda: not any(re.match("scratch", name) for name in os.listdir(server.home / "sandbox")))
