"""Undo takes git back by its refs and index entries, beside the owner's own git, and leaves it sound."""

import os
import shutil
import subprocess
from itertools import count

import pytest

from tests.support.files import put, tree
from tests.tools.changes.trees import dying_at, exactly, git, repository
from tools.changes import git_rescue, journal, timeline
from tools.git import lock_files
from tools.git.objects import ObjectFolder
from tools.models import Change
from tools.undo import undo
from tools.undo.undo_plan import UndoRequest

GC = ("gc", "-q", "--prune=now")


@pytest.fixture
def project(root):
    put(root / "a.txt", "one\n")
    put(root / "src/b.txt", "one\n")
    repository(root)
    yield root
    assert_sound(root)


def assert_sound(folder):
    said = subprocess.run(["git", "fsck", "--full", "--no-dangling"], cwd=folder, capture_output=True, text=True)
    assert (said.returncode, "error" in said.stderr, said.stdout) == (0, False, ""), said
    git(folder, "log", "--all", "--reflog", "--stat")
    assert not list((folder / ".git").rglob("*.lock"))


def commit(folder, text, name="a.txt"):
    put(folder / name, f"{text}\n")
    git(folder, "add", name)
    git(folder, "commit", "-qm", text)


def view(folder):
    """Give all that a user sees of a repository."""
    words = (["for-each-ref"], ["status", "-sb"], ["ls-files", "-s"], ["stash", "list"], ["rev-parse", "HEAD"])
    return [git(folder, *each) for each in words]


LINES = {
    "commit": "echo two > a.txt; git commit -qam Two",
    "amend": "echo two > src/b.txt; git commit -qa --amend -m Two",
    "reset": "git reset -q --hard HEAD~",
    "new branch": "git checkout -qb topic/x; git rm -q a.txt; git commit -qm Less",
    "switch": "git checkout -q idea",
    "detach": "git checkout -q --detach idea",
    "deleted branch": "git branch -qD idea",
    "renamed branch": "git branch -m trunk",
    "branch into folder": "git branch -qD idea; git branch idea/new",
    "merge": "git merge -q --no-edit idea",
    "rebase": "git checkout -q idea; git rebase -q main",
    "moved tag": "git tag -f v1 idea",
    "deleted tag": "git tag -d v1",
    "stash": "echo two > a.txt; git stash -q",
    "dropped stash": "git stash drop -q stash@{1}",
    "cleared stashes": "git stash clear",
    "popped stash": "git stash pop -q",
    "worktree": "git worktree add -q -b side side",
    "commit and gc": "echo two > a.txt; git commit -qam Two; git branch -qD idea; git gc -q --prune=now",
}


@pytest.mark.slow
@pytest.mark.parametrize("packed", ["never", "before", "after", "both"])
@pytest.mark.parametrize("line", LINES)
def test_each_use_of_git_is_undone_and_redone_whenever_the_owner_collects_garbage(
    project, client, command, line, packed
):
    git(project, "config", "user.name", "Test")
    git(project, "config", "user.email", "test@example.com")
    git(project, "checkout", "-qb", "idea")
    commit(project, "idea", "idea.txt")
    git(project, "checkout", "-q", "main")
    commit(project, "later")
    git(project, "tag", "-a", "v1", "-m", "One")
    for text in ("first", "second"):
        put(project / "src/b.txt", text)
        git(project, "stash", "-q")
    if packed in ("before", "both"):
        git(project, *GC)
    before = view(project)
    with command():
        subprocess.run(["sh", "-ec", LINES[line]], cwd=project, check=True, capture_output=True)
    after, undoing = view(project), {}
    for wanted in (before, after, before):
        if packed in ("after", "both"):
            git(project, *GC)
        undoing = {"change_id": client("undo_patch", **undoing)["undo_id"]}
        assert view(project) == wanted
        assert_sound(project)


def test_what_the_owner_staged_stays_staged(project, client, command):
    first = git(project, "rev-parse", "HEAD")
    with command():
        commit(project, "two")
    second = git(project, "rev-parse", "HEAD")
    put(project / "NOTES.md")
    git(project, "add", "NOTES.md")
    git(project, *GC)
    undone = client("undo_patch")
    assert (git(project, "rev-parse", "HEAD"), git(project, "status", "-s")) == (first, "A  NOTES.md\n")
    assert git(project, "rev-parse", "main@{1}") == second
    client("undo_patch", change_id=undone["undo_id"])
    assert (git(project, "rev-parse", "HEAD"), git(project, "status", "-s")) == (second, "A  NOTES.md\n")


@pytest.mark.parametrize(
    ("owners", "words"),
    [
        (["commit", "-qm", "Mine", "--allow-empty"], "refs/heads/main has changed"),
        (["checkout", "-qb", "mine"], "belongs to another branch"),
        (["rm", "-q", "--cached", "a.txt"], "a.txt staged anew"),
    ],
)
def test_a_commit_that_the_owner_built_on_stays(project, client, command, owners, words):
    with command():
        commit(project, "two")
    git(project, *owners)
    before = exactly(project)
    assert words in client.refusal("undo_patch").message
    assert exactly(project) == before


def test_a_dropped_stash_comes_back_whole_after_a_gc_beside_a_newer_one(project, client, command):
    put(project / "src/b.txt", "old idea\n")
    put(project / "untracked", "kept too\n")
    git(project, "stash", "-qum", "old")
    git(project, *GC)
    with command():
        git(project, "stash", "drop", "-q")
    put(project / "a.txt", "new idea\n")
    git(project, "stash", "-qm", "new")
    git(project, *GC)
    client("undo_patch")
    assert git(project, "stash", "list", "--format=%s") == "On main: new\nOn main: old\n"
    git(project, "stash", "pop", "-q", "stash@{1}")
    assert (tree(project)["src/b.txt"], tree(project)["untracked"]) == (b"old idea\n", b"kept too\n")


@pytest.mark.parametrize("option", ["--shared", "--filter=blob:none"])
def test_a_stash_comes_back_in_a_clone_that_has_only_some_of_its_objects(root, client, command, tmp_path, option):
    put(tmp_path / "origin/src/a.txt")
    put(tmp_path / "origin/b.txt")
    repository(tmp_path / "origin")
    git(tmp_path / "origin", "config", "uploadpack.allowFilter", "true")
    source = str(tmp_path / "origin") if option == "--shared" else (tmp_path / "origin").as_uri()
    git(root, "clone", "-q", option, source, ".")
    put(root / "b.txt", "idea\n")
    git(root, "stash", "-q")
    with command():
        git(root, "stash", "drop", "-q")
    git(root, *GC)
    client("undo_patch")
    assert "+idea" in git(root, "stash", "show", "-p")
    assert_sound(root)


def test_no_ref_comes_back_without_its_objects(project, client, command, monkeypatch):
    monkeypatch.setattr(git_rescue, "MAX_OBJECTS", 1)
    put(project / "a.txt", "idea\n")
    git(project, "stash", "-q")
    with command():
        git(project, "stash", "drop", "-q")
    git(project, *GC)
    assert "objects that git has since deleted" in client.refusal("undo_patch").message


@pytest.mark.parametrize("owners", [["checkout", "-q", "topic"], ["worktree", "add", "-q", "side", "topic"]])
def test_a_branch_that_is_checked_out_stays(project, client, command, owners):
    with command():
        git(project, "branch", "topic")
    git(project, *owners)
    assert "is checked out. Nothing was undone. Check out another branch" in client.refusal("undo_patch").message


def test_a_first_commit_is_undone(root, client, command):
    put(root / "a.txt")
    git(root, "init", "-q", "-b", "main")
    with command():
        git(root, "add", "-A")
        git(root, "commit", "-qm", "First")
    client("undo_patch")
    assert git(root, "status", "-sb") == "## No commits yet on main\n?? a.txt\n"
    assert_sound(root)


@pytest.mark.parametrize("is_used", [False, True])
def test_a_clone_goes_whole_or_stays_whole(root, client, command, tmp_path, is_used):
    put(tmp_path / "origin/a.txt")
    repository(tmp_path / "origin")
    with command():
        git(root, "clone", "-q", "--template=", "--no-local", str(tmp_path / "origin"), "y")
    os.utime(root / "y/a.txt", (1000, 1000))
    git(root / "y", "status")
    if is_used:
        commit(root / "y", "mine", "mine.txt")
    before = exactly(root / "y")
    undone = client("undo_patch")
    if is_used:
        assert f"{root}/y." in undone["note"]
    else:
        assert tree(root) == {}
        undo.undo(UndoRequest(undone["undo_id"]))
    assert exactly(root / "y") == before
    assert_sound(root / "y")


def test_nothing_is_restored_into_a_repository_that_the_owner_deleted(root, client, command):
    repository(root)
    git(root, "branch", "idea")
    with command():
        git(root, "branch", "-qD", "idea")
    shutil.rmtree(root / ".git")
    client("undo_patch")
    assert tree(root) == {}


def test_it_waits_for_the_owners_git_and_needs_no_git_of_its_own(project, client, command, monkeypatch):
    before = view(project)
    with command():
        commit(project, "two")
    lock = put(project / ".git/index.lock", "")
    after = exactly(project)
    monkeypatch.setattr(lock_files, "WAIT_SECONDS", 0)
    assert (client.refusal("undo_patch").code, exactly(project)) == ("busy", after)
    lock.unlink()
    with monkeypatch.context() as without:
        without.setattr(subprocess, "Popen", None)
        client("undo_patch")
    assert view(project) == before


@pytest.mark.slow
def test_a_kill_at_each_step_leaves_all_or_nothing_and_no_lock(project, command):
    before = view(project)
    with command() as ran:
        commit(project, "two")
    after = view(project)
    for step in count(1):
        with dying_at(step) as died:
            undo.undo(UndoRequest(ran.change_id))
        if not died:
            break
        journal.recover()
        is_undone = not Change.objects.get(pk=ran.change_id).can_be_undone
        assert view(project) == (before if is_undone else after), f"after a kill at step {step}"
        assert_sound(project)
        if is_undone:
            undo.undo(UndoRequest(Change.objects.first().pk))
    assert step > 20


def test_objects_that_a_gc_only_moved_are_not_kept_again(project, command):
    git(project, *GC)
    commit(project, "two")
    with command() as ran:
        git(project, *GC)
    steps = timeline.steps_of(Change.objects.get(pk=ran.change_id))
    assert [step.path for step in steps if step.before and step.before.is_file and "/objects/pack/" in step.path] == []


def test_every_object_reads_as_git_gives_it(project):
    for number in range(12):
        commit(project, "".join(f"line {line * (line != number)}\n" for line in range(300)).strip()[:2500])
    git(project, *GC)
    commit(project, "loose")
    assert "chain length" in git(project, "verify-pack", "-v", *map(str, project.glob(".git/objects/pack/*.idx")))
    with ObjectFolder(str(project / ".git/objects")) as objects:
        for row in git(project, "cat-file", "--batch-check", "--batch-all-objects").splitlines():
            object_id, kind, _ = row.split()
            expected = subprocess.check_output(["git", "cat-file", kind, object_id], cwd=project)
            assert objects.read(object_id) == (kind, expected)
