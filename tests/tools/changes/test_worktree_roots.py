"""With no witness, a root's git folder is covered though it lies outside every root. On a real server."""

import os

import pytest

from tests.support.approvals import Asker, waiting
from tests.support.files import put
from tests.tools.changes.trees import git, repository

COMMIT = "git -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m Second"


@pytest.fixture(params=[True, False], ids=["sandbox", "no sandbox"])
def served(new_bridge, request):
    """Its roots, `one` and `two`, are worktrees of `main-one` and `main-two`, which are no roots."""
    bridge = new_bridge()
    for name in ("one", "two"):
        put(bridge.folder / f"main-{name}/a.txt")
        repository(bridge.folder / f"main-{name}")
        git(bridge.folder / f"main-{name}", "worktree", "add", "-q", bridge.folder / name)
        bridge.add_root(bridge.folder / name)
    bridge.configure(read_only=False, allow_exec=True, allow_patch=True, witness_commands=False, undo_megabytes=4)
    bridge.configure(unlisted_commands="ask")
    bridge.add_rule("git", sandbox=request.param)
    bridge.add_rule("head", sandbox=request.param)
    return bridge.start()


def test_a_commit_is_undone_and_the_owners_in_another_repository_is_not_part_of_it(served):
    client, one, two = Asker(served, "worker"), served.folder / "one", served.folder / "two"
    reply = client.call("exec_command", cmd=COMMIT, workdir=str(one), yield_time_ms=30_000).json
    assert git(one, "log", "--format=%s").split() == ["Second", "First"]
    undone = client.call("undo_patch", change_id=reply["change_id"], paths=[each["path"] for each in reply["files"]])
    assert "undo_id" in undone.json
    assert git(one, "log", "--format=%s").split() == ["First"]

    session = client.call("exec_command", cmd="head -n 1", workdir=str(one), yield_time_ms=0).json["session_id"]
    git(two, "commit", "-q", "--allow-empty", "-m", "Owner's")
    reply = client.call("write_stdin", session_id=session, chars="\n").json
    assert "change_id" not in (client.end_of(session) if "session_id" in reply else reply)


@pytest.mark.parametrize("line", [COMMIT, "echo unlisted"])
def test_the_owner_is_asked_once_about_what_undo_cannot_keep_there(served, line):
    client, one = Asker(served, "worker"), served.folder / "one"
    large = put(served.folder / "main-one/.git/lfs/film", os.urandom(2 * 1024**2))
    approval, session = client.ask(line, workdir=str(one))
    assert f"In {one}, undo keeps no copy of: {large} (too large)" in str(waiting(served))
    served.run("approve", approval)
    assert client.end_of(session)["exit_code"] == 0
    assert client.call("exec_command", cmd="git status", workdir=str(one), yield_time_ms=30_000).json["exit_code"] == 0
