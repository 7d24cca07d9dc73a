"""A change holds what its command wrote, and nothing of what others wrote meanwhile."""

import os
import subprocess

import psutil
import pytest

from tests.support.files import put, tree
from tests.support.processes import eventually
from tests.tools.witness.conftest import settled

pytestmark = pytest.mark.needs("landlock", "bwrap")

LINES = "".join(f"line {number}\n" for number in range(40))


def test_what_the_owner_saves_adds_and_commits_beside_a_server_outlasts_an_undo_of_everything(sh):
    sh.repository(**{"app.py": "old\n", "notes.md": "old\n"})
    patched = sh.client.call("write_file", path="app.py", content="new\n", overwrite=True).json
    server = sh.until_it_reads("echo built > out.txt; echo ready; read")
    put(sh.folder / "notes.md", "mine\n")
    put(sh.folder / "added.md", "mine\n")
    sh.git("add", "notes.md", "added.md")
    sh.git("commit", "-m", "Mine")
    assert sh.files(sh.go_on(server, kill=True)) == {"out.txt": "add"}
    assert sh.client.call("undo_patch", change_id=patched["change_id"], since=True).json["ok"]
    assert (sh.git("status", "--porcelain"), sh.git("log", "--format=%s")) == ("", "Mine\nFirst\n")


def test_the_before_is_what_the_owner_saved_after_the_command_began(sh):
    put(sh.folder / "notes", "first")
    running = sh.until_it_reads("echo ready; read; echo theirs > notes")
    put(sh.folder / "notes", "second")
    sh.undo(sh.go_on(running, chars="\n"))
    assert tree(sh.folder) == {"notes": b"second"}


@pytest.mark.parametrize("saves", ["in place", "by a rename"])
def test_the_owners_edit_to_a_file_that_a_running_command_has_written_is_not_the_commands(sh, saves):
    path = put(sh.folder / "config", LINES)
    running = sh.until_it_reads("sed -i 's/line 2$/theirs/' config; echo ready; read; sed -i '/line 9/d' config")
    settled(sh.server)
    mine = path.read_text(encoding="utf-8").replace("line 30", "mine")
    if saves == "in place":
        put(path, mine)
    else:
        put(sh.folder / "draft", mine).rename(path)
    ended = sh.go_on(running, chars="\n")
    diff = sh.client.call("changes", change_id=ended["change_id"]).text
    assert ("+theirs" in diff, "-line 9" in diff, "mine" in diff) == (True, True, False)
    assert sh.undo(ended)["files"] == [{"path": path.name, "action": "merge"}]
    assert path.read_text(encoding="utf-8") == LINES.replace("line 30", "mine")


def test_a_log_that_the_command_keeps_open_is_its_own_to_the_end(sh):
    running = sh.until_it_reads("exec 3> dev.log; echo one >&3; echo ready; read; echo two >&3")
    sh.undo(sh.go_on(running, chars="\n"))
    assert tree(sh.folder) == {}


def test_commands_that_run_together_each_get_their_own_files(sh):
    other = sh.server.client()
    first = sh.until_it_reads("echo 1 > one; echo ready; read; echo 1 > later")
    second = sh.until_it_reads("echo 2 > two; echo ready; read", client=other)
    third = sh("echo 3 > three")
    first, second = sh.go_on(first, chars="\n"), sh.go_on(second, client=other, chars="\n")
    assert [sorted(sh.files(each)) for each in (first, second, third)] == [["later", "one"], ["two"], ["three"]]
    assert not any("note" in each for each in (first, second, third, sh.undo(second, other)))
    assert sorted(tree(sh.folder)) == ["later", "one", "three"]


def test_a_command_that_wrote_nothing_has_no_change_whatever_happened_beside_it(sh):
    put(sh.folder / "docs/a", "a")
    sleeping = sh.until_it_reads("echo ready; read")
    sh.server.run("undo", sh("rm -r docs")["change_id"])
    put(sh.folder / "docs/a", "mine")
    newest = sh.client.call("changes").json["changes"][0]
    assert "change_id" not in sh.go_on(sleeping, kill=True)
    assert sh.client.call("changes").json["changes"][0] == newest


def test_the_owners_growing_log_blocks_no_undo_and_is_not_stored_again(sh):
    sh.repository(**{".gitignore": "*.log\n", "d0/a": "a"})
    log = put(sh.folder / "dev.log", os.urandom(3_000_000))
    sizes = []
    with log.open("ab", buffering=0) as server:
        for _ in range(4):
            running = sh.until_it_reads("rm -rf d0; echo ready; read")
            server.write(b"request\n")
            sh.undo(sh.go_on(running, chars="\n"))
            sizes.append(sum(file.stat().st_size for file in (sh.server.home / "undo").rglob("*") if file.is_file()))
    assert log.read_bytes().endswith(b"request\n" * 4)
    assert sizes[-1] - sizes[0] < 3_000_000


def test_what_is_overwritten_unseen_is_kept_apart_for_the_owner(sh):
    """From outside the sandbox, a write is as unseen as one that got past the witness."""
    put(sh.folder / "thesis", "chapters")
    running = sh.until_it_reads("echo x > own; echo ready; read")
    (sh.folder / "thesis").unlink()
    assert sh.files(sh.go_on(running, chars="\n")) == {"own": "add"}
    [(unknown,)] = sh.server.sql("SELECT id FROM tools_change WHERE cause = 'unknown' AND summary = 'thesis'")
    assert sh.client.call("undo_patch", change_id=str(unknown)).code == "change_not_found"
    sh.server.run("undo", str(unknown), "--path", str(sh.folder / "thesis"))
    assert tree(sh.folder) == {"own": b"x\n", "thesis": b"chapters"}


def test_a_root_that_is_renamed_during_a_command_does_not_pass_for_deleted(sh):
    put(sh.folder / "kept", "kept")
    put(sh.folder / "edited", "old")
    running = sh.until_it_reads("echo new > edited; echo ready; read")
    away = sh.folder.rename(sh.folder.with_name("away"))
    ended = sh.go_on(running, chars="\n")
    away.rename(sh.folder)
    assert sh.files(ended) == {"edited": "update"}
    sh.undo(ended)
    assert tree(sh.folder) == {"kept": b"kept", "edited": b"old"}


def test_after_the_server_is_killed_the_change_holds_nothing_that_the_owner_did_until_the_next_start(sh):
    put(sh.folder / "edited", "old")
    sh.until_it_reads("echo new > edited; echo ready; read")
    port = sh.server.url.rpartition(":")[2]
    sh.server.kill()
    put(sh.folder / "mine", "mine")
    sh.server.start(port)
    newest = sh.client.call("changes").json["changes"][0]
    assert newest["files"] == [{"path": "edited", "action": "update"}]
    sh.undo(newest)
    assert tree(sh.folder) == {"edited": b"old", "mine": b"mine"}
    assert not list((sh.server.home / "witness").iterdir())


def test_a_command_whose_witness_dies_is_ended_and_can_write_nothing_more(sh):
    put(sh.folder / "first", "old")
    put(sh.folder / "second", "old")
    running = sh.until_it_reads("exec 3> first; echo ready; read; echo new > second; sleep 100")
    children = psutil.Process(sh.server.process.pid).children()
    [parent] = [child for child in children if "tools.witness.main" in " ".join(child.cmdline())]
    [witness] = eventually(parent.children)
    witness.kill()
    ended = sh.go_on(running, chars="\n")
    assert (ended["ended_by"], sh.files(ended)) == ("error", {"first": "update"})
    sh.server.run("undo", ended["change_id"], "--path", str(sh.folder / "first"))
    assert tree(sh.folder) == {"first": b"old", "second": b"old"}


def test_with_the_witness_off_a_change_keeps_to_its_project(sh):
    sh.server.configure(witness_commands=False)
    put(sh.folder / "a/README")
    put(sh.folder / "b/notes", "old")
    running = sh.until_it_reads("echo x > out.txt; echo ready; read", workdir="a")
    put(sh.folder / "b/notes", "mine")
    ended = sh.go_on(running, chars="\n")
    assert sh.files(ended) == {"a/out.txt": "add"}
    assert "outside its project" in ended["note"]
    assert sh.server.sql("SELECT witnessed FROM tools_change WHERE id = ?", ended["change_id"]) == [(False,)]


def test_a_command_waits_for_no_lock_of_another_root(sh, tmp_path):
    put(sh.folder / "d0/a", "a")
    sh.server.add_root(put(tmp_path / "other/file").parent)
    holding = (
        "from tools.changes import journal, locks\n"
        f"with journal.locked(for_owner=True), locks.roots_of([{str(tmp_path / 'other')!r}]):\n"
        "    print('held', flush=True); input()"
    )
    words = [*sh.server.command, "shell", "--no-imports", "-c", holding]
    with subprocess.Popen(words, env=sh.server.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"held\n"
        removed = sh("rm -rf d0")
        owner.communicate(b"\n")
    sh.undo(removed)
    assert tree(sh.folder)["d0/a"] == b"a"


def test_doctor_says_whether_commands_are_witnessed(sh):
    def said():
        return sh.server.run("doctor", "--json", check=False).stdout

    assert "A trial write was witnessed" in said()
    sh.server.configure(witness_commands=False)
    assert "since witness_commands is off" in said()


def test_commands_that_append_to_one_log_at_once_are_undone_together(sh):
    first = sh("touch began")
    loop = "echo ready; read; for n in {1..200}; do echo more >> log.txt; sleep 0.00$((RANDOM % 6)); done"
    loops = [sh.go_on(each, chars="\n", yield_time_ms=0) for each in [sh.until_it_reads(loop) for _ in range(3)]]
    assert all("exit_code" in each or sh.go_on(each)["exit_code"] == 0 for each in loops)
    sh.server.run("undo", first["change_id"], "--since")
    assert tree(sh.folder) == {}
