"""Undoing what real, witnessed commands did with git and with databases."""

import json
import os
import sqlite3
import struct
import time
from contextlib import closing

import pytest

from tests.support.files import put
from tests.tools.changes.trees import git, repository

pytestmark = pytest.mark.needs("landlock", "bwrap")

GIT = "git -c user.name=Test -c user.email=test@example.com"


def test_a_commit_is_undone_beside_what_the_owner_staged(sh):
    put(sh.folder / "a.txt", "one\n")
    repository(sh.folder)
    first = git(sh.folder, "rev-parse", "HEAD")
    committed = sh(f"echo two > a.txt && {GIT} commit -qam Two")
    put(sh.folder / "NOTES.md")
    git(sh.folder, "add", "NOTES.md")
    sh.undo(committed)
    assert (git(sh.folder, "rev-parse", "HEAD"), git(sh.folder, "status", "-s")) == (first, "A  NOTES.md\n")
    git(sh.folder, "fsck", "--full")


def test_a_clone_goes_after_the_owners_fetch_and_gc(sh):
    put(sh.folder / "x/a.txt")
    repository(sh.folder / "x")
    cloned = sh("git clone -q x y")
    git(sh.folder / "x", "commit", "-qm", "Second", "--allow-empty")
    for word in ("fetch", "gc", "status"):
        git(sh.folder / "y", word)
    sh.undo(cloned)
    assert os.listdir(sh.folder) == ["x"]


def test_an_old_stash_that_was_dropped_outlives_the_owners_gc(sh):
    put(sh.folder / "a.txt", "one\n")
    repository(sh.folder)
    put(sh.folder / "a.txt", "idea\n")
    git(sh.folder, "stash", "-q")
    for file in sh.folder.glob(".git/objects/*/*"):
        os.utime(file, (time.time() - 21 * 86400,) * 2)
    dropped = sh("git stash drop")
    git(sh.folder, "gc", "-q")
    sh.undo(dropped)
    git(sh.folder, "gc", "-q")
    assert "+idea" in git(sh.folder, "stash", "show", "-p")


def test_a_new_repository_and_a_clone_go_whole_but_for_what_undo_has_no_copy_of(sh):
    made = sh(f"git init -q x && echo a > x/a && git -C x add a && {GIT} -C x commit -qm A && git clone -q x y")
    empty = sh("git init -q z")
    sh("mkdir -p y/node_modules/m && touch y/node_modules/m/index.js")
    for name in "xyz":
        git(sh.folder / name, "status")
    sh.undo(empty)
    undone = sh.undo(made)
    assert ([os.listdir(sh.folder / name) for name in ".y"], "y/node_modules" in undone["note"]) == (
        [["y"], ["node_modules"]],
        True,
    )
    sh.server.run("undo", undone["undo_id"])
    assert git(sh.folder / "y", "log", "--format=%s") == "A\n"
    git(sh.folder / "y", "fsck", "--full")


def test_a_gc_does_not_store_the_history_again(sh):
    put(sh.folder / "noise", os.urandom(2_000_000))
    repository(sh.folder)
    git(sh.folder, "gc", "-q")
    put(sh.folder / "more")
    git(sh.folder, "add", "more")
    git(sh.folder, "commit", "-qm", "More")
    collected = sh("git gc -q")
    [(steps,)] = sh.server.sql("SELECT steps FROM tools_change WHERE id = ?", collected["change_id"])
    assert [path for _, path, before, _ in json.loads(steps) if before and before[2] > 100_000] == []
    sh.undo(collected)
    assert git(sh.folder, "log", "--format=%s") == "More\nFirst\n"
    git(sh.folder, "fsck", "--full")


def test_a_database_is_not_replaced_under_the_owners_program(sh):
    with closing(sqlite3.connect(sh.folder / "app.db")) as program:
        program.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1)")
        emptied = sh("""python3 -c 'import sqlite3; sqlite3.connect("app.db").executescript("DELETE FROM t")'""")
        assert program.execute("SELECT * FROM t").fetchall() == [], emptied
        refusal = sh.client.call("undo_patch", change_id=emptied["change_id"])
        assert "app.db is open in a program" in refusal.message


@pytest.mark.parametrize(
    "line",
    [
        "rm -r d",
        "chmod 777 d/f",
        """python3 -c 'import os; os.removexattr("d/f", "user.note"); os.setxattr("d", "user.note", b"new")'""",
    ],
)
def test_the_attributes_and_acls_of_files_and_folders_come_back(sh, line):
    nobody = 2**32 - 1
    entries = [(1, 6, nobody), (2, 4, 1234), (4, 4, nobody), (16, 4, nobody), (32, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    paths = [put(sh.folder / "d/f"), sh.folder / "d"]
    os.setxattr(paths[0], "system.posix_acl_access", acl)
    for path in paths:
        os.setxattr(path, "user.note", b"old")

    def marks():
        return [(path.stat().st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}) for path in paths]

    before = marks()
    reply = sh(line)
    assert "d/f" in sh.files(reply)
    sh.undo(reply)
    assert marks() == before
