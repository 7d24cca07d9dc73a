"""Drafts are out of the host's sight, and make no difference to their command. `SEEDS` makes a longer run."""

import os
import random
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.support.files import put
from tests.tools.witness.test_files_that_others_run import answer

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


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 8))))
def test_random_work_is_unseen_until_the_yes_and_then_as_with_no_sandbox(sh, tmp_path, seed):
    chance = random.Random(seed)
    for name, text in OWNERS.items():
        put(sh.folder / name, text)
    shutil.copytree(sh.folder, twin := tmp_path / "twin")
    lines = []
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
        answer(sh, reply)
    assert bash(LISTING, sh.folder) == bash(LISTING, twin), script
    sh.server.run("undo", reply["change_id"])
    assert bash(LISTING, sh.folder) == before, script


def test_more_known_files_than_there_can_be_drafts_are_all_written(sh):
    for number in range(2100):
        put(sh.folder / f"a/.claude/{number % 30}/{number}.md", f"skill {number}")
    reply = sh("mv a b && cp -r b c")
    assert ("approval" in reply, "not there" in reply["note"]) == (False, False)
    assert bash(LISTING, sh.folder / "c") == bash(LISTING, sh.folder / "b")


def test_a_move_of_a_folder_that_holds_a_secret_is_still_refused(sh):
    put(sh.folder / "x/.env", "dummy-secret")
    assert sh.can("echo run > x/tasks.json && mv x .vscode") == []
    assert [(sh.folder / "x" / name).read_text() for name in (".env", "tasks.json")] == ["dummy-secret", "run\n"]
