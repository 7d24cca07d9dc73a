"""Undo brings a repository's history back, and never removes an object."""

import os
import shutil

import pytest

from tests.support.files import put
from tests.tools.changes.trees import exactly, git, repository
from tools.access import roots
from tools.changes import retention
from tools.models import Change, Root


@pytest.fixture
def project(root):
    put(root / "a.txt", "one\n")
    repository(root)
    return root


def test_deleted_and_overwritten_history_comes_back_in_a_nested_repository_too(project, client, command):
    put(project / "lib/b.txt")
    repository(project / "lib")
    git(project / "lib", "gc", "-q")
    before = exactly(project)
    with command() as ran:
        shutil.rmtree(project / ".git")
        for pack in (project / "lib/.git/objects/pack").iterdir():
            pack.chmod(0o644)
            pack.write_bytes(b"")
    assert ran.repositories == {f"{project}/.git", f"{project}/lib/.git"}
    assert ran.files == [
        {"path": f"{project}/.git", "action": "delete"},
        {"path": f"{project}/lib/.git", "action": "update"},
    ]
    client("undo_patch", change_id=ran.change_id)
    assert exactly(project) == before


@pytest.mark.parametrize(("version", "hashing"), [("2", "sha1"), ("4", "sha1"), ("3", "sha256")])
def test_a_commit_is_undone_after_a_git_status_and_its_objects_stay(root, client, command, version, hashing):
    put(root / "a.txt", "one\n")
    put(root / "folder/with a longer name.txt")
    repository(root, f"--object-format={hashing}")
    git(root, "update-index", "--index-version", version)
    first = git(root, "rev-parse", "HEAD")

    def refresh_the_index(time):
        os.utime(root / "a.txt", (time, time))
        index = (root / ".git/index").read_bytes()
        git(root, "status")
        assert (root / ".git/index").read_bytes() != index

    with command() as looked:
        refresh_the_index(1000)
    assert looked.change_id is None
    with command() as ran:
        put(root / "a.txt", "two\n")
        git(root, "commit", "-qam", "Second")
    second = git(root, "rev-parse", "HEAD").strip()
    refresh_the_index(2000)
    client("undo_patch", change_id=ran.change_id)
    assert (git(root, "rev-parse", "HEAD"), git(root, "status", "--porcelain")) == (first, "")
    assert git(root, "show", f"{second}:a.txt") == "two\n"


def test_a_pruned_branch_comes_back(project, client, command):
    git(project, "checkout", "-qb", "idea")
    put(project / "idea.txt", "idea\n")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "Idea")
    git(project, "checkout", "-q", "main")
    with command() as ran:
        git(project, "branch", "-qD", "idea")
        git(project, "reflog", "expire", "--expire=now", "--all")
        git(project, "gc", "-q", "--prune=now")
    client("undo_patch", change_id=ran.change_id)
    assert git(project, "show", "idea:idea.txt") == "idea\n"
    git(project, "fsck", "--full")


def test_a_moved_repository_moves_back_whole(root, client, command):
    put(root / "old/a.txt")
    repository(root / "old")
    before = exactly(root)
    with command() as ran:
        (root / "old").rename(root / "new")
    client("undo_patch", change_id=ran.change_id)
    assert exactly(root) == before


def test_history_that_is_not_kept_is_not_promised(project, command, limit):
    put(project / "node_modules/a/file")
    repository(project / "node_modules/a")
    with command() as ran:
        pass
    assert ran.repositories == {f"{project}/.git"}
    limit(history_bytes=100)
    Root.objects.update(partial_undo=True)
    with command() as ran:
        shutil.rmtree(project / ".git")
    assert ran.repositories == frozenset()
    assert "(too large)" in ran.note


def test_later_changes_cannot_push_deleted_history_out_of_the_store(project, client, command, limit, monkeypatch):
    monkeypatch.setattr(retention, "most_bytes", lambda: 100_000)
    limit(tree_bytes=10**6, history_bytes=10**6)
    with command() as deleting:
        shutil.rmtree(project / ".git")
    for _ in range(5):
        with command():
            put(project / "junk", os.urandom(40_000))
    assert Change.objects.filter(kept_bytes=None).exists()
    client("undo_patch", change_id=deleting.change_id)
    assert "First" in git(project, "log")
    monkeypatch.setattr(retention, "most_bytes", lambda: 1000)
    with command() as ran:
        pass
    assert ran.repositories == frozenset()


def test_the_history_of_a_worktree_is_covered_outside_its_root(root, client, command, tmp_path):
    put(tmp_path / "main/a.txt")
    repository(main := tmp_path / "main")
    git(main, "worktree", "add", "-q", str(root))
    before = exactly(main)
    with command(git_folders=dict.fromkeys([f"{main}/.git", f"{main}/.git/worktrees/project"], str(root))) as ran:
        shutil.rmtree(main / ".git/objects")
    assert (f"{main}/.git" in ran.repositories, ran.files) == (True, [{"path": f"{main}/.git", "action": "update"}])
    undone = client("undo_patch", change_id=ran.change_id)
    assert exactly(main) == before
    roots.approve(str(root), read_only=True)
    put(tmp_path / "second/file")
    roots.approve(str(tmp_path / "second"), read_only=False)
    assert client.refusal("undo_patch", change_id=undone["undo_id"]).code == "read_only"


@pytest.mark.parametrize(
    ("restored", "later"),
    [
        ("x/.git/HEAD", ["x/.git/objects/a", "x/.git/refs/a", "x/.git/config"]),
        ("x/.git/hooks/pre-commit", ["x/.git/HEAD", "x/.git/objects/a", "x/.git/refs/a"]),
        ("bare/config", ["bare/HEAD", "bare/objects/a", "bare/refs/a"]),
        ("x/.git/config", ["x/.husky/pre-commit"]),
    ],
)
def test_an_undo_out_of_order_puts_nothing_together_for_git(root, client, command, restored, later):
    put(root / restored, "[core]\n\thooksPath = .husky\n")
    if len(later) == 1:
        for name in ("HEAD", "objects/a", "refs/a"):
            put(root / "x/.git" / name)
    with command() as removed:
        (root / restored).unlink()
    with command() as built:
        for name in later:
            put(root / name)
    refusal = client.refusal("undo_patch", change_id=removed.change_id)
    assert refusal.code == "protected_path" and f"Change {built.change_id} " in refusal.message
    assert not (root / restored).exists()
    client("undo_patch", change_id=removed.change_id, since=True)
    assert (root / restored).exists()


def test_what_was_reverted_for_git_does_not_return_through_an_overlapping_change(project, owner, client, begin, finish):
    planting = begin()
    put(project / ".git/commondir", "../evil")
    witness = begin()
    (project / ".git/commondir").unlink()
    finish(planting)
    change_id = finish(witness, witnessed=True).change_id
    assert client.refusal("undo_patch", change_id=change_id).code == "protected_path"
    assert not (project / ".git/commondir").exists()
