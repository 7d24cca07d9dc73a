"""With no witness, what a command leaves for other programs to run is taken out, and the owner's work is not lost."""

import pytest

from tests.support.files import put
from tests.support.processes import eventually
from tests.tools.sandbox.test_owners_git import ASLEEP, BUSY, await_looks, begin, finish, flagged
from tests.tools.witness.test_files_that_others_run import answer, files, requests, to_its_end

pytestmark = pytest.mark.needs("landlock", "bwrap")


@pytest.fixture(params=["sh", "fallback"])
def shell(request, template):
    shell = request.getfixturevalue(request.param)
    shell.server.configure(witness_commands=False)
    shell.server.sql("UPDATE hermesbridge_approval SET state = 'withdrawn' WHERE state = 'waiting'")
    yield shell
    shell.server.configure(witness_commands=True)


def test_it_is_there_only_after_a_yes_and_can_then_be_undone(shell):
    shell.repository(**{".gitignore": ".claude/\n", ".envrc": "old"})
    reply = to_its_end(shell, shell("mkdir x; echo run > x/settings.json; mv x .claude; echo run > .envrc"))
    assert files(shell) == {"README": b"text", ".envrc": b"old"}
    [request] = requests(shell)
    assert request["diff"].count("+run") == 2
    answer(shell, reply)
    assert files(shell) == {"README": b"text", ".envrc": b"run\n", ".claude/settings.json": b"run\n"}
    assert "panel-flagged_files" not in shell.server.admin.get("")
    shell.server.run("undo")
    assert files(shell) == {"README": b"text", ".envrc": b"old"}


def test_a_command_builds_on_its_own_writes(shell):
    shell.repository(**{".envrc": "old\n"})
    reply = shell("(echo a; sleep 0.5; echo b) >> .envrc; sleep 0.5; echo c >> .envrc; git commit -am Run")
    answer(shell, to_its_end(shell, reply))
    assert (files(shell)[".envrc"], shell.git("status", "--porcelain")) == (b"old\na\nb\nc\n", "")


def test_switching_branches_asks_nothing(shell):
    shell.repository(**{".envrc": "main"})
    shell.git("checkout", "-b", "topic")
    put(shell.folder / ".envrc", "topic")
    shell.git("commit", "-am", "Topic")
    for branch in ("main", "topic"):
        assert "approval" not in shell(f"git checkout {branch}")
        assert files(shell)[".envrc"] == branch.encode()


def test_what_a_command_has_committed_is_not_taken_for_the_owners(shell):
    shell.repository()
    answer(shell, to_its_end(shell, shell("echo run > .envrc; git add .envrc; git commit -m Run")), "deny")
    assert "approval" in shell("git checkout .envrc")
    assert ".envrc" not in files(shell)


def test_the_owners_save_beside_a_sleeping_command_stays(shell):
    reply = begin(shell, ASLEEP)
    await_looks(shell)
    put(shell.folder / ".vscode/settings.json", "mine")
    await_looks(shell)
    assert "approval" not in finish(shell, reply)
    assert files(shell) == {".vscode/settings.json": b"mine"}


def test_the_owners_save_beside_a_busy_command_can_be_restored_after_a_no(shell):
    reply = begin(shell, BUSY)
    put(shell.folder / "saved", "mine").rename(path := shell.folder / ".envrc")
    eventually(lambda: requests(shell))
    assert (files(shell), flagged(shell)) == ({}, [("first", str(path), True)])
    answer(shell, shell.go_on(reply, yield_time_ms=0), "deny", sees_it_out=False)
    shell.server.run("processes", "restore", str(reply["session_id"]), str(path))
    await_looks(shell)
    finish(shell, reply)
    assert files(shell) == {".envrc": b"mine"}


def test_a_sleeping_command_does_not_vouch_for_what_another_writes(shell):
    put(shell.folder / ".envrc", "old")
    sleeper = begin(shell, ASLEEP)
    await_looks(shell)
    answer(shell, to_its_end(shell, shell("echo run > .envrc; sleep 0.5")), "deny")
    assert "approval" not in finish(shell, sleeper)
    assert "approval" in shell("echo run > .envrc")
    assert files(shell) == {".envrc": b"old"}


def test_a_file_that_is_too_large_to_ask_about_is_moved_out_of_the_way(shell):
    reply = to_its_end(shell, shell("head -c 2000000 /dev/zero > .envrc"))
    [(name, data)] = files(shell).items()
    assert (name.startswith("set-aside-"), len(data), "too large" in reply["note"]) == (True, 2_000_000, True)


def test_such_a_file_in_another_project_stays_and_is_flagged_once(shell):
    for name in ("here", "there"):
        shell.repository(shell.folder / name)
    reply = shell("echo run > ../there/.envrc", workdir=str(shell.folder / "here"))
    assert ("approval" in reply, flagged(shell)) == (False, [("first", f"{shell.folder}/there/.envrc", False)])
    assert ".envrc" in shell.server.admin.get("").partition('id="panel-flagged_files"')[2].partition("</section>")[0]
    chosen = {"_selected_action": [pk for (pk,) in shell.server.sql("SELECT id FROM tools_flaggedfile")]}
    shell.server.admin.post(
        "tools/flaggedfile/", shell.server.admin.form("tools/flaggedfile/") | chosen | {"action": "dismiss"}
    )
    assert "panel-flagged_files" not in shell.server.admin.get("")
