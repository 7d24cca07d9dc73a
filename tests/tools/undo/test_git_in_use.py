"""Undo beside the rest of git: shallow and partial histories, operations in progress, worktrees and other indexes."""

import subprocess

import pytest

from tests.support.files import put, tree
from tests.tools.changes.trees import exactly, git, repository
from tests.tools.undo.test_git_undo import assert_sound, commit, view
from tools.git import index
from tools.undo import undo
from tools.undo.undo_plan import UndoRequest

GC = "git gc -q --prune=now"


def sh(folder, line):
    who = "export GIT_EDITOR=true GIT_{AUTHOR,COMMITTER}_{NAME=Test,EMAIL=test@example.com}"
    done = subprocess.run(["bash", "-ec", f"{who}; {line}"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def origin(tmp_path):
    for name in ("a.txt", "d/b.txt", "e/c.txt"):
        put(tmp_path / "origin" / name)
    repository(origin := tmp_path / "origin")
    git(origin, "config", "uploadpack.allowFilter", "true")
    commit(origin, "two")
    commit(origin, "three")
    return origin


@pytest.fixture
def clone(root, origin):
    """The origin then gets a branch of three more commits."""
    git(root, "clone", "-q", "--template=", origin.as_uri(), ".")
    git(origin, "checkout", "-qb", "pr")
    for text in ("four", "five", "six"):
        commit(origin, text)
    return root


def assert_refused(client, folder, words):
    before = exactly(folder)
    assert words in client.refusal("undo_patch").message
    assert exactly(folder) == before


def test_a_history_that_was_cut_off_comes_back(clone, client, command):
    with command():
        git(clone, "fetch", "-q", "--depth=1", "origin", "main")
    client("undo_patch")
    assert not (clone / ".git/shallow").exists()
    assert git(clone, "log", "--format=%s") == "three\ntwo\nFirst\n"


@pytest.mark.parametrize(("branch", "owners"), [("main", GC), ("pr", "git branch mine origin/pr")])
def test_a_history_stays_cut_off_where_its_past_is_not_there(clone, client, command, branch, owners):
    with command():
        git(clone, "fetch", "-q", "--depth=1", "origin", branch)
    sh(clone, owners)
    assert_refused(client, clone, "git fetch --unshallow")


def test_an_unused_shallow_fetch_is_undone_and_its_commit_stays_readable(clone, origin, client, command):
    before = view(clone)
    with command():
        git(clone, "fetch", "-q", "--depth=1", "origin", "pr")
    assert ".git/shallow" in client("undo_patch")["note"]
    assert view(clone) == before
    git(clone, "branch", "mine", git(origin, "rev-parse", "pr").strip())
    assert_sound(clone)


@pytest.mark.parametrize("option", ["--deepen=1", "--unshallow"])
def test_a_deeper_fetch_is_undone_and_redone_only_while_its_commits_are_there(root, origin, client, command, option):
    git(root, "clone", "-q", "--depth=1", origin.as_uri(), ".")
    with command():
        git(root, "fetch", "-q", option)
    deep = git(root, "log")
    redone = client("undo_patch", change_id=client("undo_patch")["undo_id"])
    assert git(root, "log") == deep
    undone = client("undo_patch", change_id=redone["undo_id"])
    assert git(root, "log", "--format=%s") == "three\n"
    sh(root, GC)
    assert "cuts off history" in client.refusal("undo_patch", change_id=undone["undo_id"]).message
    assert_sound(root)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("echo $PWD/../origin/.git/objects > .git/objects/info/alternates; git fetch -q", "cannot check"),
        ("mkdir -p .git/info; git rev-parse HEAD > .git/info/grafts", "cannot check"),
        ("mkdir .git/reftable; echo 1.ref > .git/reftable/tables.list", "cannot check"),
        ("git fetch -q --filter=blob:none origin", "filtered fetch"),
    ],
)
def test_what_decides_which_objects_git_needs_stays(clone, command, line, words):
    with command():
        sh(clone, line)
    assert words in undo.preview(UndoRequest()).conflicts[0].reason


def test_no_lender_comes_back_that_is_gone(root, origin, client, command):
    git(root, "clone", "-q", "--shared", str(origin), ".")
    with command():
        sh(root, "git repack -qa; rm .git/objects/info/alternates")
    origin.rename(origin.with_name("moved"))
    assert_refused(client, root, "a repository that is gone")


@pytest.fixture
def forked(clone):
    """The branches `main` and `idea` clash in two commits."""
    sh(clone, "git checkout -qb idea; echo i > a.txt; echo i > d/b.txt; git commit -qam Idea; git checkout -q main")
    commit(clone, "main")
    commit(clone, "main too", "d/b.txt")
    return clone


OPERATIONS = [
    "git rebase idea",
    "git rebase --apply idea",
    "git merge idea",
    "git cherry-pick idea",
    "git revert HEAD~3",
    "git bisect start HEAD HEAD~4",
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_no_branch_moves_under_the_owners_operation(forked, client, command, operation):
    with command():
        commit(forked, "new", "new.txt")
    sh(forked, f"{operation} || true")
    reasons = [conflict.reason for conflict in undo.preview(UndoRequest()).conflicts]
    assert any(reason.endswith("in progress") for reason in reasons), reasons


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_goes_with_the_change_that_began_it(forked, client, command, operation):
    before = view(forked), git(forked, "status")
    with command():
        commit(forked, "new", "new.txt")
        sh(forked, f"{operation} || true")
    client("undo_patch")
    assert (view(forked), git(forked, "status")) == before


def test_one_step_of_a_rebase_is_undone(forked, client, command):
    sh(forked, "git rebase idea || true")
    before = view(forked), git(forked, "status")
    with command():
        sh(forked, "echo both > a.txt; git add a.txt; git rebase --continue || true")
    client("undo_patch")
    assert (view(forked), git(forked, "status")) == before


@pytest.mark.parametrize(
    ("owners", "stays"),
    [
        ("git fetch -q", False),
        (f"git fetch -q; {GC}; git status", False),
        (f"git branch mine; {GC}", True),
        (f"git commit -q --allow-empty -m Mine; git reset -q HEAD~; {GC}", True),
        ("echo mine > a.txt; git stash -q", True),
        ("echo mine > mine; git add mine", True),
        ("git config user.name Me", True),
    ],
)
def test_a_clone_stays_with_its_files_only_if_it_holds_the_owners_work(root, origin, client, command, owners, stays):
    with command():
        git(root, "clone", "-q", "--template=", origin.as_uri(), "y")
        put(root / "beside.txt")
    commit(origin, "four")
    sh(root / "y", owners)
    before = exactly(root / "y")
    undone = client("undo_patch")
    assert [path.name for path in root.iterdir()] == (["y"] if stays else [])
    if not stays:
        undo.undo(UndoRequest(undone["undo_id"]))
    assert exactly(root / "y") == before


@pytest.mark.parametrize("option", ["--detach", "-bside"])
def test_a_used_worktree_stays_with_its_files(clone, client, command, option):
    with command():
        git(clone, "worktree", "add", "-q", option, "side")
        put(clone / "beside.txt")
    sh(clone / "side", "echo mine > mine; git add mine")
    client("undo_patch", skip_conflicts=True)
    assert git(clone / "side", "status", "-s") == "A  mine\n"
    assert not (clone / "beside.txt").exists()


@pytest.mark.parametrize("is_named", [False, True])
def test_a_worktrees_files_come_back_without_a_pointer_to_nowhere(clone, client, command, is_named):
    sh(clone, "git worktree add -q -b side side; cd side; echo mine > mine; git add mine")
    with command():
        git(clone, "worktree", "remove", "-f", "side")
    sh(clone, GC)
    client("undo_patch", **({"paths": [str(clone / "side")]} if is_named else {"skip_conflicts": True}))
    assert tree(clone / "side")["mine"] == b"mine\n"
    assert not (clone / "side/.git").exists()


SPLIT = "git config core.splitIndex true; git update-index --split-index"
SPARSE = "git sparse-checkout set --sparse-index d"


@pytest.mark.parametrize("setup", [SPLIT, f"{SPLIT} --index-version 4", SPARSE])
def test_a_split_or_sparse_index_keeps_what_the_owner_staged(clone, client, command, setup):
    sh(clone, setup)
    before = git(clone, "ls-files", "-st", "--sparse")
    with command():
        sh(clone, "echo new > a.txt; git rm -q d/b.txt; echo new > b.txt; git add .; git commit -qm New")
    sh(clone, "echo mine > mine; git add mine; git status")
    client("undo_patch")
    assert git(clone, "status", "-s") == "A  mine\n"
    assert git(clone, "ls-files", "-st", "--sparse").startswith(before)
    git(clone, "write-tree")  # Or fsck misses the tree that git itself works out for a sparse index.
    assert_sound(clone)


def test_no_entry_comes_back_into_a_folder_that_has_become_sparse(clone, client, command):
    sh(clone, SPARSE)
    with command():
        sh(clone, "echo new > d/new.txt; git add .; git commit -qm New")
    git(clone, "sparse-checkout", "set", "e")
    assert_refused(client, clone, "d/new.txt staged anew")


def test_a_large_split_index_reads_as_git_gives_it(root):
    for number in range(700):
        put(root / f"{number:03}")
    repository(root)
    sh(
        root,
        f"git config splitIndex.maxPercentChange 100; {SPLIT}; rm 1* 2* 333; for f in 4* 5* 6?7; do echo >> $f; done",
    )
    sh(root, "echo > 0new; git add -A")
    data = (root / ".git/index").read_bytes()
    assert b"link" in data
    listed = git(root, "ls-files", "-s")
    entries = index.entries_in(data, 20, lambda name: [(root / ".git" / name).read_bytes()])
    (root / ".git/index").write_bytes(index.as_bytes(entries, 20))
    assert git(root, "ls-files", "-s") == listed
