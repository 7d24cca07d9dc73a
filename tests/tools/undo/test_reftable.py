"""Undo in repositories whose refs are in the reftable format, made by a git that has it."""

import os
import subprocess

import pytest

from hermesbridge.storage import data_folder
from tests.support.files import tree
from tests.support.processes import CHECKOUT
from tests.tools.changes.trees import git
from tests.tools.undo.test_git_in_use import GC, assert_refused, sh
from tools.changes import commits, states, store
from tools.changes.review import Scope
from tools.git import reftable
from tools.models import Change

NEWER_GIT = (CHECKOUT / ".venv-git/bin").resolve()
pytestmark = pytest.mark.heavy
INIT = "git init -q -b main --ref-format=reftable"
COMMIT = "echo more >> a.txt; git commit -qam More"
PRUNE = f"git reflog expire --expire-unreachable=now HEAD; {GC}"


@pytest.fixture(autouse=True)
def newer_git(monkeypatch):
    monkeypatch.setenv("PATH", f"{NEWER_GIT}{os.pathsep}{os.environ['PATH']}")
    if "--ref-format" not in subprocess.run(["git", "init", "-h"], capture_output=True, text=True).stdout:
        pytest.skip("This needs git 2.45 or later, which make test installs where there is micromamba.")


def fill(folder, options=""):
    sh(folder, f"{INIT} {options}; echo a > a.txt; git add .; git commit -qm First; git tag -am One v1")
    sh(folder, "git checkout -qb idea; echo i > i.txt; git add .; git commit -qm Idea; git commit -q --amend -m Better")
    sh(folder, "git checkout -q main; for n in 1 2; do echo $n > a.txt; git stash -q; done")
    return folder


@pytest.fixture
def repo(root):
    return fill(root)


def view(folder):
    git(folder, "fsck", "--full")
    asked = ("for-each-ref", "status -sb", "stash list", "reflog --all", "worktree list")
    return [git(folder, *words.split()) for words in asked]


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
def test_tables_of_many_blocks_are_read_as_git_reads_them(tmp_path, hashing):
    fill(tmp_path, f"--object-format={hashing}")
    sh(tmp_path, "seq -f 'create refs/heads/b%g HEAD' 3000 | git update-ref --stdin; git branch -qD b7 idea")
    stack = reftable.current(str(tmp_path / ".git"))
    listed = dict(line.split()[::-1] for line in git(tmp_path, "show-ref").splitlines())
    assert stack.tips == {"HEAD": "ref: refs/heads/main", **listed}
    assert sorted(new for _, new in stack.logs.values()) == sorted(
        git(tmp_path, "reflog", "--all", "--format=%H").split()
    )


@pytest.mark.parametrize("owners", ["git status", PRUNE])
@pytest.mark.parametrize(
    "line", [COMMIT, "git branch -qD idea", "git stash drop -q stash@{1}", "git tag -d v1", "git checkout -qb new"]
)
def test_a_change_of_refs_is_undone_and_redone(repo, client, command, line, owners):
    sh(repo, "git reflog expire --expire=now HEAD")
    before = view(repo)
    with command():
        sh(repo, line)
    after = view(repo)
    sh(repo, owners)
    undone = client("undo_patch")
    assert view(repo) == before
    sh(repo, GC)
    client("undo_patch", change_id=undone["undo_id"])
    assert view(repo) == after


def test_several_changes_go_back_across_a_gc(repo, client, command):
    before = view(repo)
    for line in ("git branch new", COMMIT, "git branch -qD idea"):
        with command():
            sh(repo, line)
        sh(repo, GC)
    for _ in range(3):
        client("undo_patch")
    assert view(repo) == before


def test_a_change_of_the_format_is_refused(repo, client, command):
    with command():
        sh(repo, "git refs migrate --ref-format=files")
    assert_refused(client, repo, "cannot check")


def test_a_damaged_table_is_refused(repo, client, command):
    with command():
        sh(repo, COMMIT)
    table = next((repo / ".git/reftable").glob("*.ref"))
    table.write_bytes(table.read_bytes()[:-9])
    assert_refused(client, repo, "damaged")


def test_what_the_owner_staged_since_stays(repo, client, command):
    with command():
        sh(repo, COMMIT)
    sh(repo, "echo mine > mine.txt; git add mine.txt")
    client("undo_patch")
    assert view(repo)[1] == "## main\nA  mine.txt\n"
    assert git(repo, "log", "--format=%s") == "First\n"


@pytest.mark.parametrize(
    "owners", ["git branch mine", "git stash drop -q stash@{1}", f"{COMMIT}; git reset -q --hard @~"]
)
def test_a_ref_that_was_touched_since_is_a_conflict(repo, client, command, owners):
    with command():
        sh(repo, "git branch -qD idea")
    sh(repo, owners)
    assert_refused(client, repo, "one of them has been changed since")


def test_no_log_comes_back_whose_commit_is_gone(repo, client, command):
    with command():
        sh(repo, COMMIT)
    sh(repo, f"git reflog expire --expire-unreachable=now HEAD idea; {GC}")
    assert_refused(client, repo, "since deleted")


def test_nothing_is_written_under_gits_lock(repo, client, command):
    with command():
        sh(repo, COMMIT)
    (repo / ".git/reftable/tables.list.lock").touch()
    assert_refused(client, repo, "tables.list.lock")


@pytest.mark.parametrize(
    "line",
    [
        "git worktree add -q other",
        "git worktree remove side",
        f"cd side; {COMMIT}",
        f"cd side; git switch -qd; {COMMIT}",
    ],
)
def test_work_with_worktrees_is_undone(repo, client, command, line):
    sh(repo, "git worktree add -q side idea")
    before = view(repo), view(repo / "side")
    with command():
        sh(repo, line)
    client("undo_patch")
    assert (view(repo), view(repo / "side")) == before


def test_a_branch_that_a_worktree_has_checked_out_stays(repo, client, command):
    sh(repo, "git worktree add -q side idea")
    with command():
        sh(repo, "git branch new")
    sh(repo / "side", "git switch -q new")
    assert_refused(client, repo, "checked out")


@pytest.mark.parametrize("owners", ["true", f"git fetch -q --all; {GC}", "git branch mine"])
@pytest.mark.parametrize("line", ["git clone -q --ref-format=reftable ../origin new", "cp -r ../origin new"])
def test_a_new_repository_goes_whole_unless_it_was_used(root, tmp_path, client, command, line, owners):
    (tmp_path / "origin").mkdir()
    origin, before = fill(tmp_path / "origin"), tree(root)
    with command():
        sh(root, line)
    sh(origin, COMMIT)
    sh(root / "new", owners)
    if "mine" in owners:
        used = view(root / "new")
        assert "new" in client("undo_patch")["note"]
        assert view(root / "new") == used
    else:
        client("undo_patch")
        assert tree(root) == before


def test_a_changes_commits_are_told_with_their_files_and_without_those_merged_into_its_tables(repo, client, command):
    with command():
        sh(repo, "mkdir -p src/deep; echo n > src/deep/n.py; git add .; git commit -qm New")
        sh(repo, "git rm -q a.txt; git commit -qm Less; git pack-refs")
    with store.opened(data_folder.folder()) as opened:
        moves = commits.moves_in(states.stretches(Scope(Change.objects.latest("pk")).steps), opened)
    told = [(move.words, move.branch, commits.files_of(move)) for move in moves]
    assert told == [("New", "main", ["src/deep/n.py"]), ("Less", "main", ["a.txt"])]
    assert moves[-1].object_id == git(repo, "rev-parse", "HEAD").strip()
