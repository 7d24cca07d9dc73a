"""A failure of the bridge's own, injected while it watches or winds up a command."""

import asyncio
import threading

import pytest

from hermesbridge.auth import clients
from hermesbridge.background import pools
from hermesbridge.gate import audit, calls
from tests.support.processes import working_in
from tools.changes import checkpoints
from tools.commands import sessions
from tools.fs import trees
from tools.models import Process
from tools.sandbox import caps, sandbox

pytestmark = pytest.mark.needs("landlock", "bwrap")


@pytest.fixture
def project(owner, monkeypatch):
    (project := owner.folder / "project").mkdir()
    monkeypatch.setenv("SHELL", "/bin/true")
    owner.run("setup", project, "--yes", "--connect", "codex")
    yield project
    asyncio.run(audit.flush())


async def call(tool, **arguments):
    [codex] = clients.active().values()
    return await calls.call(codex, tool, {"yield_time_ms": 30_000} | arguments)


def fail(*_):
    raise RuntimeError("can't start new thread")


@pytest.mark.parametrize("broken", [(sandbox.Sandbox, "watch"), (caps.Meter, "check")])
def test_a_command_that_cannot_be_watched_is_ended_and_the_reply_says_so(project, monkeypatch, broken):
    monkeypatch.setattr(*broken, fail)
    reply = asyncio.run(call("exec_command", cmd="sleep 80"))
    assert (reply["ended_by"], "failed to watch it" in reply["note"]) == ("error", True)
    assert (Process.objects.get().state, working_in(project)) == ("ended: error", [])


def test_a_command_whose_change_cannot_be_recorded_ends_all_the_same(project, monkeypatch):
    monkeypatch.setattr(checkpoints, "finish", fail)
    reply = asyncio.run(call("exec_command", cmd="touch made"))
    assert (reply["exit_code"], "could not be recorded" in reply["note"]) == (0, True)
    assert (Process.objects.get().state, sessions._running.total()) == ("exit code 0", 0)


def test_with_no_thread_to_be_had_a_command_is_killed_and_none_starts(project, monkeypatch):
    async def scene():
        pools.start_threads()
        running = await call("exec_command", cmd="sleep 80", yield_time_ms=0)
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", fail)
            refused = await asyncio.gather(call("exec_command", cmd="sleep 80"), return_exceptions=True)
            return await call("write_stdin", session_id=running["session_id"], kill=True), *refused

    killed, refused = asyncio.run(scene())
    assert (killed["ended_by"], refused.code, working_in(project)) == ("kill", "busy", [])


def test_removing_a_folder_follows_no_link(tmp_path):
    (kept := tmp_path / "kept").mkdir(mode=0o500)
    (private := tmp_path / "private").mkdir()
    (private / "link").symlink_to(kept)
    (tmp_path / "top").symlink_to(private)
    trees.remove(str(tmp_path / "top"))
    assert (private / "link").is_symlink()
    trees.remove(str(private))
    assert (private.exists(), kept.stat().st_mode & 0o777) == (False, 0o500)
