"""What a command writes for other programs to run takes effect only after the owner's yes."""

import json

import psutil
import pytest

from tests.support.files import put, tree
from tests.support.processes import eventually
from tests.tools.witness.conftest import settled

pytestmark = pytest.mark.needs("landlock", "bwrap")


def answer(sh, reply, how="approve"):
    approval_id = reply["approval"]["approval_id"]
    sh.server.run(how, approval_id)
    query = "SELECT 1 FROM hermesbridge_approval WHERE public_id = ? AND state IN ('approved', 'denied')"
    eventually(lambda: sh.server.sql(query, approval_id), "the answer to be acted on")


def files(sh):
    return {name: data for name, data in tree(sh.folder).items() if data and not name.startswith(".git")}


def finished(sh, line):
    """On a busy machine, a short line may be asked about before it has ended."""
    reply = sh(line)
    return reply if "exit_code" in reply else sh.go_on(reply, kill=True)


@pytest.mark.parametrize(
    "line",
    [
        "echo run > .envrc",
        "mkdir .vscode; echo run > .vscode/tasks.json",
        "mkdir x; echo run > x/settings.json; mv x .claude",
        "ln -s plain .envrc",
        "mkdir .venv; echo run > .venv/.envrc",
    ],
)
def test_it_is_there_only_after_a_yes(sh, line):
    put(sh.folder / "plain", "run\n")
    reply = finished(sh, line)
    assert files(sh) == {"plain": b"run\n"}
    [request] = json.loads(sh.server.run("approvals", "--json").stdout)
    assert "+run" in request["diff"] or "+plain" in request["diff"]
    answer(sh, reply)
    assert len(list(sh.folder.rglob(".envrc")) + list(sh.folder.rglob("*.json"))) == 1


@pytest.mark.parametrize("how", ["approve", "deny"])
def test_one_undo_takes_back_the_whole_command_whatever_the_answer(sh, how):
    put(sh.folder / ".envrc", "old")
    reply = finished(sh, "echo x > plain; echo new > .envrc")
    answer(sh, reply, how)
    assert files(sh) == {"plain": b"x\n", ".envrc": {"approve": b"new\n", "deny": b"old"}[how]}
    sh.server.run("undo", reply["change_id"])
    assert files(sh) == {".envrc": b"old"}


def test_switching_branches_asks_only_about_what_the_owner_has_never_had(sh):
    sh.repository(**{".envrc": "main"})
    for branch in ("unseen", "seen"):
        sh.git("checkout", "-b", branch)
        put(sh.folder / ".envrc", branch)
        sh.git("commit", "-am", branch)
    sh.out("true")
    sh.git("checkout", "main")
    assert "approval" not in sh("git checkout seen && git checkout main")
    answer(sh, finished(sh, "git checkout unseen"))
    for branch in ("main", "unseen", "seen"):
        assert "approval" not in sh(f"git checkout {branch}")
        assert (files(sh)[".envrc"], sh.git("status", "--porcelain")) == (branch.encode(), "")


def test_a_project_is_moved_or_removed_unasked_and_a_hook_is_not_made_executable(sh):
    put(sh.folder / "a/.husky/pre-commit", "run")
    assert "approval" not in sh("mv a b")
    answer(sh, finished(sh, "chmod +x b/.husky/pre-commit"), "deny")
    assert not (sh.folder / "b/.husky/pre-commit").stat().st_mode & 0o111
    assert "approval" not in sh("rm -r b")


@pytest.mark.parametrize("how", ["approve", "deny"])
def test_a_command_that_goes_on_waits_for_the_answer(sh, how):
    waiting = sh("echo run > .envrc; read; cat .envrc > copy; echo run > .envrc")
    assert files(sh) == {}
    assert "exit_code" not in sh.go_on(waiting, chars="\n", yield_time_ms=300)
    answer(sh, waiting, how)
    ended = sh.go_on(waiting)
    assert (ended["exit_code"], "approval" in ended) == ({"approve": 0, "deny": 1}[how], False)
    assert sorted(files(sh)) == {"approve": [".envrc", "copy"], "deny": []}[how]


def test_a_file_that_is_kept_open_is_taken_out_too(sh):
    waiting = sh("exec 3> .envrc; echo run >&3; read; echo more >&3")
    answer(sh, waiting, "deny")
    sh.go_on(waiting, chars="\n")
    assert files(sh) == {}


def test_the_owners_own_edit_beside_a_command_stays_and_raises_no_question(sh):
    running = sh.until_it_reads("echo x > plain; echo ready; read")
    put(sh.folder / ".vscode/settings.json", "mine")
    ended = sh.go_on(running, chars="\n")
    assert ("approval" in ended, "note" in ended, files(sh)[".vscode/settings.json"]) == (False, False, b"mine")
    assert sh.server.sql("SELECT client_name, reverted FROM tools_flaggedfile") == [("", False)]


def test_one_command_cannot_pass_off_what_another_has_just_written_as_the_owners(sh):
    put(sh.folder / ".envrc", "old")
    second = sh.until_it_reads("echo ready; until grep -qs run .envrc; do :; done; echo other > .envrc")
    replies = [finished(sh, "echo run > .envrc; sleep 0.05"), sh.go_on(second, kill=True)]
    assert files(sh) == {".envrc": b"old"}
    for reply in (each for each in replies if "approval" in each):
        answer(sh, reply, "deny")
    answer(sh, finished(sh, "echo run > .envrc"), "deny")
    assert files(sh) == {".envrc": b"old"}


def test_what_a_killed_server_had_no_time_to_take_out_goes_at_the_next_start(sh):
    running = sh.until_it_reads("echo ready; until test -e go; do sleep 0.01; done; echo run > .envrc; sleep 100")
    port, server = sh.server.url.rpartition(":")[2], psutil.Process(sh.server.process.pid)
    server.suspend()
    put(sh.folder / "go", "")
    eventually(lambda: files(sh))
    settled(sh.server)
    sh.server.kill()
    sh.server.start(port)
    assert (files(sh), "exit_code" in running) == ({}, False)
