"""Drafts are out of the host's sight, and make no difference to their command. `SEEDS` makes a longer run."""

import os
import random
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from tests.support.files import put
from tests.support.processes import eventually
from tests.tools.witness.test_files_that_others_run import answer, files, requests, to_its_end
from tools.access.known_content import MAX_BYTES

pytestmark = pytest.mark.needs("landlock", "bwrap")

GUARDED = [".envrc", ".mcp.json", ".vscode/tasks.json", ".vscode/new", "a/.envrc", "b/.envrc", ".claude/tasks.json"]
FILES = [*GUARDED, "plain", "other", "x/tasks.json"]
FOLDERS = [".vscode", ".claude", "a", "b", "x"]
OWNERS = {".envrc": "env", ".vscode/tasks.json": "tasks", "a/.envrc": "env a", "plain": "run", "x/tasks.json": "run"}
LINES = [
    "echo run > {file}",
    "echo run >> {file}",
    "(set -C; umask 027; echo run > {file})",
    "(exec 3> {file}; mv {file} {other}; echo run >&3)",
    "(echo run > /dev/stdout) > {file}",
    "sed -i s/e/run/ {file}",
    "truncate -s 2 {file}",
    "perl -e 'truncate q({file}), 1 or exit 1'",
    "chmod u+x {file}",
    "chmod 640 {file}",
    "touch {file}",
    ": > {file}; sleep 0.05",
    "rm {file}",
    "rmdir {file}",
    "cat -v {file}",
    "cp {file} {other}",
    "cp -a {file} {other}",
    "install -m 755 {file} {other}",
    "mv {file} {other}",
    "mv -n {file} {other}",
    "mkdir {folder}",
    "rm -r {folder}",
    "mv -T {folder} {place}",
    "cp -aT {folder} {place}",
    "tar -cf - {folder} > /tmp/all.tar && tar -xf /tmp/all.tar",
]
LISTING = "find . -mindepth 1 -printf '%p %y %m\\n' | sort; find . -type f | sort | xargs -r tail -v | cat -v"


@contextmanager
def watching(folder):
    """Collect all that another program would find in the guarded files."""
    seen, is_over = set(), threading.Event()

    def watch():
        while not is_over.wait(0.0002):
            for name in GUARDED:
                with suppress(OSError):
                    seen.add((name, (folder / name).read_text()))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield seen
    finally:
        is_over.set()
        thread.join()


def bash(line, folder):
    return subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, text=True, check=False).stdout


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 5))))
@pytest.mark.parametrize("how", ["approve", "deny"])
def test_random_work_is_unseen_until_the_yes_and_then_as_with_no_sandbox(sh, tmp_path, seed, how):
    chance = random.Random(seed)
    for name, text in OWNERS.items():
        put(sh.folder / name, text)
    shutil.copytree(sh.folder, twin := tmp_path / "twin")
    lines = ["echo > began"]
    for line in chance.choices(LINES, k=40):
        (file, other), (folder, place) = chance.sample(FILES, 2), chance.sample(FOLDERS, 2)
        lines.append(f"{{ {line.format(file=file, other=other, folder=folder, place=place)}; }} 2>/dev/null; echo $?")
    script = "\n".join([*lines, LISTING])
    before, expected = bash(LISTING, twin), bash(script.replace("/tmp/all", f"{tmp_path}/all"), twin)

    with watching(sh.folder) as seen:
        reply = sh(script)
        output = reply["output"]
        while "exit_code" not in reply:
            output += (reply := sh.go_on(reply))["output"]
    assert output.splitlines() == expected.splitlines(), script
    assert {each for each in seen if "run" in each[1]} == set(), script
    if "approval" in reply:
        answer(sh, reply, how)
    if how == "approve":
        assert bash(LISTING, sh.folder) == bash(LISTING, twin), script
    sh.server.run("undo", reply["change_id"])
    assert bash(LISTING, sh.folder) == before, script


def test_more_known_files_than_there_can_be_drafts_are_all_written(sh):
    for number in range(2100):
        put(sh.folder / f"a/.claude/{number % 30}/{number}.md", f"skill {number}")
    reply = sh("mv a b && cp -r b c")
    assert ("approval" in reply, "note" in reply) == (False, False)
    assert bash(LISTING, sh.folder / "c") == bash(LISTING, sh.folder / "b")


def test_a_move_of_a_folder_that_holds_a_secret_is_still_refused(sh):
    put(sh.folder / "x/.env", "dummy-secret")
    assert sh.can("echo run > x/tasks.json && mv x .vscode") == []
    assert [(sh.folder / "x" / name).read_text() for name in (".env", "tasks.json")] == ["dummy-secret", "run\n"]


def test_folders_that_move_at_once_bring_nothing_in(sh):
    for number in range(96):
        put(sh.folder / f"p{number % 12}/x/{number}", "run")
    before = files(sh)
    reply = to_its_end(sh, sh("for each in p*; do mv $each/x $each/.claude & done; wait; cat p*/.claude/* | wc -c"))
    assert files(sh) == before
    answer(sh, reply)
    assert (files(sh).keys(), list(sh.folder.glob("*/x"))) == ({name.replace("x", ".claude") for name in before}, [])


@pytest.mark.parametrize(
    "line",
    [
        "mv notes.md .claude/",
        "mv docs .claude/docs",
        "mv .claude/a.md .claude/b.md; sed -i s/a/b/ .claude/b.md",
        "ln -sfn notes.md .envrc",
        "sed -i s/env/run/ .envrc",
        ": > .claude/a.md; sleep 0.2; echo run >> .claude/a.md",
        "rm .claude/large; echo run > .claude/large",
        "mv film .claude/",
    ],
)
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_no_leaves_the_owners_files_where_they_were(sh, line, goes_on):
    for name in ("notes.md", "docs/deep/guide.md", ".claude/a.md", "env.sh"):
        put(sh.folder / name, name)
    for name in ("film", ".claude/large"):
        put(sh.folder / name, os.urandom(1_500_000))
    (sh.folder / ".envrc").symlink_to("env.sh")
    before = files(sh)
    reply = sh(f"{line}; read" if goes_on else line, yield_time_ms=50 if "film" in line else 30_000)
    if "approval" in reply:
        answer(sh, reply, "deny", sees_it_out=False)
    if goes_on:
        reply = sh.go_on(reply, chars="\n")
    to_its_end(sh, reply)
    assert (files(sh), os.readlink(sh.folder / ".envrc"), requests(sh)) == (before, "env.sh", [])


def test_a_file_that_is_too_large_takes_no_other_with_it(sh):
    put(sh.folder / "film", bytes(2_000_000))
    answer(sh, reply := to_its_end(sh, sh("echo run > .envrc; mkdir .claude; mv film .claude/")))
    assert ("too large" in reply["note"], sorted(files(sh))) == (True, [".envrc", "film"])


def test_a_large_file_can_be_moved_out_or_along(sh):
    put(sh.folder / "a/.idea/index", bytes(MAX_BYTES + 1))
    sh.out(f"mv a b && head -c {MAX_BYTES + 2} /dev/zero > b/.idea/part && mv b/.idea/part whole")
    assert [(sh.folder / name).stat().st_size - MAX_BYTES for name in ("b/.idea/index", "whole")] == [1, 2]


def test_a_database_of_the_owners_can_be_read_and_loses_nothing(sh):
    (sh.folder / ".codex").mkdir()
    with closing(sqlite3.connect(sh.folder / ".codex/state.db", isolation_level=None)) as owners:
        owners.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1)")
        code = "import sqlite3; print(*sqlite3.connect('.codex/state.db').execute('SELECT x FROM t'))"
        reply = sh(f'python3 -c "{code}"')
        assert (reply["output"], "approval" in reply) == ("(1,)\n", False)
        assert (sh.folder / ".codex/state.db-wal").stat().st_size


def test_a_yes_holds_for_what_was_shown_when_the_command_has_written_on(sh):
    waiting = sh("echo first > .envrc; read; echo second > .envrc; touch written; read")
    sh.go_on(waiting, chars="\n", yield_time_ms=0)
    eventually((sh.folder / "written").exists)
    answer(sh, waiting, sees_it_out=False)
    assert files(sh) == {".envrc": b"first\n"}
    answer(sh, to_its_end(sh, sh.go_on(waiting, chars="\n")), "deny")
    assert files(sh) == {".envrc": b"first\n"}


def test_an_approved_link_is_asked_about_again_once_it_leads_to_something_new(sh):
    put(sh.folder / "plain", "old")
    waiting = sh("ln -s plain .envrc; read; rm .envrc; sleep 1.1; echo run > plain; ln -s plain .envrc; read")
    answer(sh, waiting, sees_it_out=False)
    again = sh.go_on(waiting, chars="\n")
    assert "+run" in requests(sh)[0]["diff"]
    sh.go_on(again, kill=True)


@pytest.mark.parametrize("path", [".claude/hooks/dist/hook.js", ".claude/skills/tidy/SKILL.md", "skills/tidy/SKILL.md"])
def test_a_hooks_build_output_and_a_linked_skill_wait_too(sh, path):
    sh.repository(**{".gitignore": "dist\n", "skills/tidy/SKILL.md": "old"})
    put(sh.folder / ".claude/hooks/dist/hook.js", "old")
    put(sh.folder / ".claude/skills/README").with_name("tidy").symlink_to("../../skills/tidy")
    assert ("approval" in sh(f"echo run > {path}"), (sh.folder / path).read_text()) == (True, "old")


@pytest.mark.parametrize("path", ["app/.envrc", "common/env.sh"])
def test_what_a_nested_link_leads_to_waits_too(sh, path):
    sh.repository(**{"app/README": "text", "common/env.sh": "old"})
    (sh.folder / "app/.envrc").symlink_to("../common/env.sh")
    reply = to_its_end(sh, sh(f"echo run > {path}"))
    assert files(sh)["app/.envrc"] == b"old"
    answer(sh, reply)
    assert files(sh)["app/.envrc"] == b"run\n"
    assert "approval" not in sh("git stash && git stash pop")


def test_git_asks_nothing_about_nested_files_a_stash_or_a_repository_among_the_skills(sh):
    sh.repository(**{"app/.envrc": "app", "shop.code-workspace": "{}", ".envrc": "top"})
    put(sh.folder / ".envrc", "stashed")
    sh.git("stash")
    sh.repository(sh.folder / ".claude/skills/tidy")
    for line in (
        "git worktree add -b w wt",
        "git stash pop",
        "cd .claude/skills/tidy && git commit --allow-empty -m x",
    ):
        reply = sh(line)
        assert (reply["exit_code"], "approval" in reply) == (0, False), line
