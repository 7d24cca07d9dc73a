"""What a command writes for other programs to run takes effect only after the owner's yes."""

import json
import os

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


def to_its_end(sh, reply):
    while "exit_code" not in reply:
        reply = sh.go_on(reply)
    return reply


def requests(sh):
    return json.loads(sh.server.run("approvals", "--json").stdout)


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
    [request] = requests(sh)
    assert "+run" in request["diff"]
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
def test_a_command_that_goes_on_has_its_own_version_until_the_answer(sh, how):
    put(sh.folder / ".envrc", "old\n")
    waiting = sh("echo run > .envrc; cat .envrc > first; read; cat .envrc > second; echo run > .envrc")
    assert files(sh) == {".envrc": b"old\n", "first": b"run\n"}
    answer(sh, waiting, how, sees_it_out=False)
    if how == "deny":
        while "is not there" not in sh.go_on(waiting, yield_time_ms=50).get("note", ""):
            pass
    result = {"approve": b"run\n", "deny": b"old\n"}[how]
    assert files(sh)[".envrc"] == result
    ended = sh.go_on(waiting, chars="\n")
    assert (ended["exit_code"], "approval" in ended) == ({"approve": 0, "deny": 1}[how], False)
    assert files(sh) == {".envrc": result, "first": b"run\n", "second": result}


@pytest.mark.parametrize("later", ["true", "echo more >> .envrc", "echo run > .mcp.json", "mv .envrc .mcp.json"])
def test_a_command_leaves_one_question_about_all_that_it_has_written(sh, later):
    waiting = sh(f"echo run > .envrc; read; {later}; cat .envrc .mcp.json 2>/dev/null")
    ended = sh.go_on(waiting, chars="\n")
    assert (ended["approval"]["approval_id"] == waiting["approval"]["approval_id"]) == (later == "true")
    assert (len(requests(sh)), list(sh.folder.iterdir())) == (1, [])
    answer(sh, ended)
    assert b"".join(data for _, data in sorted(files(sh).items())).decode() == ended["output"]


def test_a_file_that_is_kept_open_is_asked_about_whole(sh):
    running = sh.until_it_reads("exec 3> .envrc; echo run >&3; echo ready; read; echo more >&3")
    assert files(sh) == {}
    answer(sh, sh.go_on(running, chars="\n"))
    assert files(sh) == {".envrc": b"run\nmore\n"}


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("content", ["old", "run"])
def test_the_owners_later_save_stays_and_the_command_sees_it(sh, content, in_place):
    put(sh.folder / ".envrc", "old")
    running = sh.until_it_reads(f"printf {content} > .envrc; echo ready; until grep -q mine .envrc; do :; done")
    settled(sh.server)
    put(sh.folder / (".envrc" if in_place else "saved"), "all mine").rename(sh.folder / ".envrc")
    ended = to_its_end(sh, running)
    assert (files(sh), requests(sh)) == ({".envrc": b"all mine"}, [])
    assert content == "old" or "Someone else changed" in ended["note"]


def test_a_secret_that_the_owner_saves_beneath_a_draft_is_hidden(sh):
    put(sh.folder / ".mcp.json", "{}")
    running = sh.until_it_reads("printf {} > .mcp.json; echo ready; read; cat .mcp.json")
    settled(sh.server)
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    (sh.folder / ".mcp.json").write_text(json.dumps({"token": token}))
    inside = psutil.Process(sh.server.process.pid).children(recursive=True)
    [shell] = (each for each in inside if "bash" in each.name() and "mcp" in " ".join(each.cmdline()))
    eventually(lambda: os.statvfs(f"/proc/{shell.pid}/root{sh.folder}/.mcp.json").f_flag & os.ST_RDONLY, "its mask")
    assert token not in sh.go_on(running, chars="\n")["output"]


def test_a_known_link_does_not_bring_in_new_content(sh):
    put(sh.folder / "plain", "old")
    (sh.folder / ".envrc").symlink_to("plain")
    answer(sh, sh("echo run > .envrc"), "deny")
    assert "approval" not in sh("rm .envrc; ln -s plain .envrc; rm .envrc; echo run > plain")
    assert "approval" in sh("ln -s plain .envrc")
    assert "+run" in requests(sh)[0]["diff"]
    assert not (sh.folder / ".envrc").is_symlink()


def test_a_script_that_git_is_configured_to_run_waits_too(sh):
    sh.repository(**{"tools/clean.sh": "old"})
    sh.git("config", "filter.clean.clean", "sh tools/clean.sh")
    running = sh.until_it_reads("echo run > tools/clean.sh; echo ready; read")
    assert files(sh)["tools/clean.sh"] == b"old"
    answer(sh, sh.go_on(running, chars="\n"))
    assert files(sh)["tools/clean.sh"] == b"run\n"


def test_no_second_name_or_pipe_leads_past_a_draft(sh):
    put(sh.folder / ".envrc", "old").with_name("twin").hardlink_to(sh.folder / ".envrc")
    put(sh.folder / "plain", "old")
    lines = ["echo run > twin", "ln plain .mcp.json", "ln .envrc x", "mkfifo .mcp.json", "mkfifo p && mv p .mcp.json"]
    assert sh.can(*lines) == []
    assert ((sh.folder / ".envrc").read_text(), os.path.lexists(sh.folder / ".mcp.json")) == ("old", False)
    assert "hard link" in sh(lines[0])["note"]


def test_a_rebase_goes_through_commits_that_each_change_such_a_file(sh):
    sh.repository(**{".envrc": "0"})
    for number in "1234":
        put(sh.folder / ".envrc", number)
        sh.git("commit", "-am", number)
        sh.git("branch", f"at-{number}")
    put(hook := sh.folder / ".git/hooks/post-commit", "#!/bin/sh\nsleep 0.1\n").chmod(0o755)
    sh.out("true")
    reply = sh("git rebase --force-rebase HEAD~4")
    assert (reply["exit_code"], "approval" in reply, hook.exists()) == (0, False, True), reply
    assert (files(sh)[".envrc"], sh.git("status", "--porcelain")) == (b"4", "")


def test_a_file_that_is_too_large_to_show_is_left_out_and_a_known_one_is_not(sh):
    put(sh.folder / "a/.claude/manual.pdf", large := os.urandom(3 * 1024**2))
    reply = sh("mv a b && cp -r b c && head -c 2000000 /dev/zero > .envrc")
    assert ("approval" in reply, "too large" in reply["note"]) == (False, True)
    assert files(sh) == {"b/.claude/manual.pdf": large, "c/.claude/manual.pdf": large}


def test_the_owners_own_edit_beside_a_command_stays_and_raises_no_question(sh):
    running = sh.until_it_reads("echo x > plain; echo ready; read")
    put(sh.folder / ".vscode/settings.json", "mine")
    ended = sh.go_on(running, chars="\n")
    assert ("approval" in ended, "note" in ended, files(sh)[".vscode/settings.json"]) == (False, False, b"mine")
    assert sh.server.sql("SELECT client_name, reverted FROM tools_flaggedfile") == [("", False)]


def test_one_command_cannot_see_what_another_has_written_before_the_yes(sh):
    put(sh.folder / ".envrc", "old")
    first = sh.until_it_reads("echo run > .envrc; echo ready; read")
    assert sh.out("cp .envrc copy; cp copy .envrc; cat .envrc") == "old"
    sh.go_on(first, kill=True)
    assert files(sh)[".envrc"] == b"old"


def test_a_killed_server_leaves_neither_the_content_nor_a_placeholder(sh):
    sh.until_it_reads("echo run > .envrc; echo ready; read")
    port = sh.server.url.rpartition(":")[2]
    sh.server.kill()
    sh.server.start(port)
    assert list(sh.folder.iterdir()) == []
