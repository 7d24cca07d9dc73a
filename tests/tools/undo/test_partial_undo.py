"""Undoing only some paths, one client's or one task's work, or what has no conflict."""

import json
import os
import random
import shutil
import socket

import pytest

from hermesbridge import notifications
from hermesbridge.errors import BridgeError
from tests.support.files import put, tree
from tests.tools.changes.trees import exactly
from tools.models import Change


def names(reply):
    return [os.path.basename(file["path"]) for file in reply["files"]]


def test_the_rest_can_be_undone_later_a_repeat_is_harmless_and_each_part_can_be_redone(root, client, command):
    put(root / "gone/old").chmod(0o600)
    (root / "gone").chmod(0o750)
    before = exactly(root)
    with command() as ran:
        shutil.rmtree(root / "gone")
        for name in ("new/a", "new/b", "docs/deep/c"):
            put(root / name)
    after, change = exactly(root), {"change_id": ran.change_id}
    part = client("undo_patch", paths=["new/a", "docs", "gone/old"], **change)
    assert set(tree(root)) == {"gone", "gone/old", "new", "new/b"}
    assert "(partly undone)" in client("changes", **change)
    assert "1 file:\nadded new/b" in client("changes", since=True, **change)
    assert client.refusal("undo_patch", paths=["new/a"], **change).code == "already_undone"
    assert client.refusal("undo_patch", paths=["new/b", "nwe/a"], **change).code == "not_found"
    rest = client("undo_patch", paths=["new/a", "new/b"], **change)
    assert (exactly(root), "(undone)" in client("changes", **change)) == (before, True)
    client("undo_patch", change_id=part["undo_id"])
    client("undo_patch", change_id=rest["undo_id"])
    assert (exactly(root), "(applied)" in client("changes", **change)) == (after, True)


@pytest.mark.parametrize("seed", range(3))
def test_since_gives_the_start_back_after_any_mix_of_partial_undos_and_redos(root, client, command, seed):
    chance, files = random.Random(seed), ["a", "d/b", "d/e/c"]
    put(root / "a", "start")
    before = exactly(root)
    for number in range(3):
        with command():
            for name in chance.sample(files, 2):
                put(root / name, f"version {number}")
    ids = list(Change.objects.values_list("pk", flat=True))
    for _ in range(12):
        try:
            reply = client("undo_patch", change_id=chance.choice(ids), paths=[chance.choice(files)])
            ids.append(int(reply["undo_id"]))
        except BridgeError as error:
            assert error.code in ("already_undone", "not_found", "file_changed")
    with command():
        put(root / "last")
    mixed = exactly(root)
    undone = client("undo_patch", change_id=min(ids), since=True)
    assert exactly(root) == before
    client("undo_patch", change_id=undone["undo_id"])
    assert exactly(root) == mixed


def test_conflicts_are_all_named_and_can_be_skipped(root, owner, client, command):
    with command() as ran:
        for number in range(30):
            put(root / f"new/{number:02}", "made\n")
    for number in range(25):
        put(root / f"new/{number:02}", "the owner's\n")
    before = exactly(root)
    refusal = client.refusal("undo_patch")
    assert all(words in refusal.message for words in (f"{root}/new/20 and 4 more", "rest (5)", "skip_conflicts"))
    dry = client("undo_patch", dry_run=True)
    assert (len(dry["conflicts"]), len(dry["files"]), "undo_id" in dry) == (25, 5, False)
    assert owner.run("undo", "--dry-run").count("  conflict  ") == 25
    assert (exactly(root), Change.objects.count()) == (before, 1)
    assert client("undo_patch", skip_conflicts=True)["conflicts"] == dry["conflicts"]
    assert len(list((root / "new").iterdir())) == 25
    assert client.refusal("undo_patch", skip_conflicts=True).code == "file_changed"
    for file in (root / "new").iterdir():
        put(file, "made\n")
    client("undo_patch", change_id=ran.change_id)
    assert tree(root) == {}


def test_since_can_be_limited_to_a_client_or_a_task(root, owner, client, other, patch, command):
    first = patch("mine", "", "one")
    patch("theirs", "", "one", by=other)
    for name in ("one", "two"):
        with command(task_id=name):
            put(root / name)
    assert [names(each) for each in client("changes", task_id="one")["changes"]] == [["one"]]
    assert [names(each) for each in client("changes", path="two")["changes"]] == [["two"]]
    assert client("changes", change_id=first, since=True, path="mine").count("+++") == 1
    assert names(client("undo_patch", change_id=first, since=True, task_id="one")) == ["one"]
    owner.run("undo", first, "--since", "--client", "caller1")
    assert set(tree(root)) == {"theirs"}
    with pytest.raises(BridgeError, match="no change by 'caller1' left"):
        owner.run("undo", "--client", "caller1")


def test_without_a_witness_only_named_paths_go_back_and_the_owner_is_told(root, owner, client, command, monkeypatch):
    told = []
    monkeypatch.setattr(notifications, "notify", lambda *notice: told.append(notice))
    with command(witnessed=False) as ran:
        put(root / "made")
        put(root / "the owner's")
    refusal = client.refusal("undo_patch")
    assert (refusal.code, f"{root}/made (delete)" in refusal.message) == ("paths_needed", True)
    assert client("undo_patch", dry_run=True)["needs_paths"]
    with pytest.raises(BridgeError, match="--path"):
        owner.run("undo", ran.change_id)
    assert len(tree(root)) == 2
    undone = client("undo_patch", paths=["made"])
    assert set(tree(root)) == {"the owner's"}
    assert [f"{root}/made" in notice[3] for notice in told] == [True]
    owner.run("undo", undone["undo_id"])
    assert len(tree(root)) == 2


def test_since_stops_at_a_change_with_no_witness(root, client, patch, command):
    first = patch("a", "", "one")
    with command(witnessed=False) as ran:
        put(root / "b")
    last = patch("c", "", "one")
    reply = client("undo_patch", change_id=first, since=True)
    assert (reply["change_ids"], reply["stopped_at"], set(tree(root))) == ([last], ran.change_id, {"a", "b"})
    assert client.refusal("undo_patch", change_id=first, since=True).code == "paths_needed"
    client("undo_patch", paths=["b"])
    client("undo_patch", change_id=first, since=True)
    assert tree(root) == {}


@pytest.mark.parametrize("mark", ["overlapped", "ran_long"])
def test_only_the_owner_undoes_what_may_well_hold_other_work(root, owner, client, command, mark):
    with command(witnessed=False):
        put(root / "a")
    Change.objects.update(**{mark: True})
    assert client.refusal("undo_patch", paths=["a"]).code == "owner_only"
    owner.run("undo", "--path", root / "a")
    assert tree(root) == {}


def test_a_change_of_unknown_cause_is_listed_and_undone_only_when_asked_for(root, owner, patch, command):
    first = patch("a", "", "one")
    with command(witnessed=False) as found:
        put(root / "b")
    Change.objects.filter(pk=found.change_id).update(cause="unknown", client=None)
    assert [each["change_id"] for each in json.loads(owner.run("changes", "--json"))] == [first]
    assert [each["change_id"] for each in json.loads(owner.run("changes", "--json", "--unknown"))] == [found.change_id]
    assert f"Would undo change {first}," in owner.run("undo", "--dry-run")
    owner.run("undo", first, "--since")
    assert set(tree(root)) == {"b"}
    owner.run("undo", found.change_id, "--path", root / "b")
    assert tree(root) == {}


def test_a_new_folder_goes_with_the_caches_in_it(root, client, command):
    with command():
        for name in ("web/package.json", "lib/a.py"):
            put(root / name)
    for name in ("web/.mypy_cache/x/data.json", "lib/__pycache__/a.pyc", "lib/mine.py"):
        put(root / name)
    undone = client("undo_patch")
    assert set(tree(root)) == {"lib", "lib/__pycache__", "lib/__pycache__/a.pyc", "lib/mine.py"}
    client("undo_patch", change_id=undone["undo_id"])
    assert (root / "web/package.json").exists()


def test_a_patch_keeps_a_files_attributes_and_its_undo_keeps_later_ones_or_brings_them_back(root, client, patch):
    file = put(root / "a", "one\n")
    os.setxattr(file, "user.first", b"1")
    patch("a", "one", "two")
    os.setxattr(file, "user.later", b"2")
    client("undo_patch")
    client("apply_patch", patch="*** Begin Patch\n*** Delete File: a\n*** End Patch")
    client("undo_patch")
    assert {name: os.getxattr(file, name) for name in os.listxattr(file)} == {"user.first": b"1", "user.later": b"2"}


def test_a_file_is_not_restored_over_a_socket_that_the_owner_put_there(root, client, command, monkeypatch):
    put(root / "f")
    with command():
        (root / "f").unlink()
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("f")
        assert client.refusal("undo_patch").code == "file_changed"


def test_the_preview_of_tasks_that_ran_at_once_warns_of_the_other_and_only_named_files_go(root, owner, begin, finish):
    tasks = [begin("task", folder=str(root)) for _ in "ab"]
    put(root / "a")
    put(root / "b")
    first, _ = (finish(task).change_id for task in tasks)
    assert "a task or command that ran at the same time" in owner.run("undo", first, "--dry-run")
    assert f"Undid part of change {first}," in owner.run("undo", first, "--path", root / "a")
    assert set(tree(root)) == {"b"}
    assert f"Undid change {first}," in owner.run("undo", first, "--path", root)
