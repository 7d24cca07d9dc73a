"""What a command writes for other programs to run takes effect only after the owner's yes."""

import json

import psutil
import pytest

from tests.support.files import put, tree
from tests.support.processes import eventually
from tests.tools.witness.conftest import settled

pytestmark = pytest.mark.needs("landlock", "bwrap")


def answer(sh, reply, how="approve", *, sees_it_out=True):
    approval_id = reply["approval"]["approval_id"]
    sh.server.run(how, approval_id)
    query = "SELECT 1 FROM hermesbridge_approval WHERE public_id = ? AND state IN ('approved', 'denied')"
    eventually(lambda: sh.server.sql(query, approval_id), "the answer to be acted on")
    # On a busy machine, even a short line may be asked about before it has ended.
    return reply if "exit_code" in reply or not sees_it_out else sh.go_on(reply)


def files(sh):
    return {name: data for name, data in tree(sh.folder).items() if data and not name.startswith(".git")}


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
    reply = sh(line)
    assert files(sh) == {"plain": b"run\n"}
    [request] = json.loads(sh.server.run("approvals", "--json").stdout)
    assert "+run" in request["diff"] or "+plain" in request["diff"]
    answer(sh, reply)
    assert len(list(sh.folder.rglob(".envrc")) + list(sh.folder.rglob("*.json"))) == 1


@pytest.mark.parametrize("how", ["approve", "deny"])
def test_one_undo_takes_back_the_whole_command_whatever_the_answer(sh, how):
    put(sh.folder / ".envrc", "old")
    reply = sh("echo x > plain; echo new > .envrc")
    reply = answer(sh, reply, how)
    assert files(sh) == {"plain": b"x\n", ".envrc": {"approve": b"new\n", "deny": b"old"}[how]}
    sh.server.run("undo", reply["change_id"])
    assert files(sh) == {".envrc": b"old"}


def test_everyday_git_asks_about_nothing_that_the_owner_has_had_or_committed(sh):
    sh.repository(**{".envrc": "main", ".vscode/settings.json": "{}"})
    sh.git("checkout", "-b", "topic")
    put(sh.folder / ".envrc", "topic")
    sh.git("commit", "-am", "Topic")
    sh.git("checkout", "main")
    put(sh.folder / ".vscode/settings.json", "uncommitted")
    for line in ("git stash", "git stash pop", "git checkout topic", "git checkout main", "git worktree add wt topic"):
        assert sh(line).keys() & {"approval", "note"} == set(), line
    assert "approval" not in sh("git clone . clone && cp -r clone copy")
    assert [sh.git("status", "--porcelain", at=sh.folder / name) for name in ("wt", "clone", "copy")] == [""] * 3


def test_what_a_command_has_committed_is_asked_about_once(sh):
    sh.repository()
    sh.git("branch", "topic")
    staged = "git update-index --add --cacheinfo 100644,$(echo run | git hash-object -w --stdin),.envrc"
    sh.out(f"git checkout topic; {staged}")
    sh.git("commit", "-m", "With what was staged")
    sh.out("git checkout -f main")
    answer(sh, sh("git checkout topic"))
    assert "approval" not in sh("git checkout main && git checkout topic")
    assert (files(sh)[".envrc"], sh.git("status", "--porcelain")) == (b"run\n", "")


def test_a_project_is_moved_or_removed_unasked_and_a_hook_is_not_made_executable(sh):
    put(sh.folder / "a/.husky/pre-commit", "run")
    assert "approval" not in sh("mv a b")
    answer(sh, sh("chmod +x b/.husky/pre-commit"), "deny")
    assert not (sh.folder / "b/.husky/pre-commit").stat().st_mode & 0o111
    assert "approval" not in sh("rm -r b")


@pytest.mark.parametrize("how", ["approve", "deny"])
def test_a_command_that_goes_on_waits_for_the_answer(sh, how):
    waiting = sh("echo run > .envrc; read; cat .envrc > copy; echo run > .envrc")
    assert files(sh) == {}
    assert "exit_code" not in sh.go_on(waiting, chars="\n", yield_time_ms=300)
    ended = answer(sh, waiting, how)
    assert (ended["exit_code"], "approval" in ended) == ({"approve": 0, "deny": 1}[how], False)
    assert sorted(files(sh)) == {"approve": [".envrc", "copy"], "deny": []}[how]


def test_a_file_that_is_kept_open_is_taken_out_too(sh):
    waiting = sh("exec 3> .envrc; echo run >&3; read; echo more >&3")
    answer(sh, waiting, "deny", sees_it_out=False)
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
    first = sh("echo run > .envrc; sleep 0.05")
    replies = [each if "exit_code" in each else sh.go_on(each, kill=True) for each in (first, second)]
    assert files(sh) == {".envrc": b"old"}
    for reply in (each for each in replies if "approval" in each):
        answer(sh, reply, "deny")
    answer(sh, sh("echo run > .envrc"), "deny")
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
