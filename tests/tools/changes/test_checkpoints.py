"""What changes while a command runs becomes a change, and what is not covered is said."""

import asyncio
import os
import resource
import shutil

import psutil
import pytest

from hermesbridge import config
from hermesbridge.errors import BridgeError
from hermesbridge.storage import data_folder
from tests.support.files import put, tree
from tests.tools.changes.trees import exactly
from tools.access import roots
from tools.changes import checkpoints, locks, recorder, snapshots, store
from tools.models import Change, Root
from tools.models.changes import Checkpoint
from tools.scanner import scanner
from tools.undo import undo
from tools.undo.undo_plan import UndoRequest


def actions(result, root):
    return {os.path.relpath(file["path"], root): file["action"] for file in result.files}


def refusal_of(begin):
    still_open = Checkpoint.objects.count()
    with pytest.raises(BridgeError) as refused:
        begin()
    assert (refused.value.retryable, Checkpoint.objects.count()) == (True, still_open)
    return refused.value


def stored():
    with store.opened(data_folder.path()) as opened:
        digests = [digest for (digest,) in opened.sql("SELECT DISTINCT digest FROM chunks")]
        return {b"".join(opened.chunks(digest)) for digest in digests}


def test_each_kind_of_change_is_listed_and_taken_back(root, client, command):
    for name in ("src/a.py", "src/deep/b.py", "edited", "run.sh"):
        put(root / name, name)
    big = put(root / "picture.bin", os.urandom(2_500_000))
    before = exactly(root)
    with command() as ran:
        shutil.rmtree(root / "src")
        put(root / "edited", "new")
        (root / "run.sh").chmod(0o755)
        (root / "link").symlink_to("edited")
        (root / "empty").mkdir()
        big.rename(root / "moved.bin")
    assert actions(ran, root) == {
        **dict.fromkeys(["src/a.py", "src/deep/b.py", "picture.bin"], "delete"),
        **dict.fromkeys(["link", "empty", "moved.bin"], "add"),
        **dict.fromkeys(["edited", "run.sh"], "update"),
    }
    assert ran.note == ""
    client("undo_patch", change_id=ran.change_id)
    assert exactly(root) == before


def test_a_command_that_changed_nothing_makes_no_change(root, command):
    put(root / "a", "a")
    with command() as ran:
        put(root / "a", "a")
        put(root / "temporary").unlink()
    assert (ran.change_id, ran.note, Change.objects.count(), Checkpoint.objects.count()) == (None, "", 0, 0)


def test_what_the_owner_did_between_commands_belongs_to_neither(root, command):
    with command():
        put(root / "first")
    put(root / "the owner's")
    with command() as ran:
        put(root / "second")
    assert actions(ran, root) == {"second": "add"}


def test_the_list_of_files_is_bounded_and_all_are_undone(root, client, command):
    with command() as ran:
        for number in range(60):
            put(root / f"{number}.txt")
    assert (len(ran.files), len(ran.every_file), ran.note) == (50, 60, "")
    assert client("undo_patch", change_id=ran.change_id)["more_files"] == 10
    assert tree(root) == {}


def test_the_rules_of_the_repository_above_apply_and_stop_at_a_nested_one(root, command):
    for name in (".git/HEAD", "app/dist/x", "app/inner/.git/HEAD", "app/inner/dist/x"):
        put(root / name)
    put(root / ".git/info/exclude", "dist\n")
    with command(cause="task", folder=str(root / "app")) as ran:
        for name in ("app/dist/x", "app/inner/dist/x", "elsewhere"):
            put(root / name, "new")
    assert actions(ran, root) == {"app/inner/dist/x": "update"}


def test_a_cache_that_has_been_ignored_since_does_not_block_the_undo(root, client, command):
    with command() as first:
        put(root / "a.py")
        put(root / ".gitignore", ".cache/\n")
        put(root / ".cache/v/last", "1")
    with command() as second:
        put(root / ".cache/v/last", "2")
    assert second.change_id is None
    assert ".cache/v/last" in client("undo_patch", change_id=first.change_id)["note"]
    assert {name for name, data in tree(root).items() if data} == {".cache/v/last"}


def test_protected_files_are_never_copied_under_any_name(root, client, command):
    put(root / ".env", "SECRET=1")
    put(root / ".ssh/key", "SECRET=2")
    put(root / "server.pem", "SECRET=3")
    with command() as ran:
        put(root / ".env", "SECRET=44")
        (root / "server.pem").rename(root / "innocent.txt")
        (root / ".ssh").rename(root / "plain")
        put(root / "a.txt", "public")
    assert stored() == {b"public"}
    assert "cannot be undone: .env, .ssh, innocent.txt, plain, server.pem (protected)" in ran.note
    assert "(protected)" in client("undo_patch", change_id=ran.change_id)["note"]
    assert set(tree(root)) == {".env", "innocent.txt", "plain", "plain/key"}


def test_a_file_that_is_protected_later_is_no_longer_shown_or_restored_for_a_client(root, client, command):
    put(root / "notes.txt", "private\n")
    with command() as ran:
        (root / "notes.txt").unlink()
    config.change({"protected_patterns": "notes.txt"})
    assert "private" not in client("changes", change_id=ran.change_id)
    assert client.refusal("undo_patch", change_id=ran.change_id).code == "protected_path"


def test_a_file_past_the_budget_is_named_and_one_that_grew_past_it_gets_its_content_back(root, client, command, limit):
    limit(tree_bytes=100)
    Root.objects.update(partial_undo=True)
    put(root / "large", "x" * 200)
    put(root / "small", "small")
    with command() as lost:
        (root / "large").unlink()
    assert (lost.files, "large (too large)" in lost.note) == ([], True)
    assert client("changes")["changes"][0]["state"] == "not covered"
    assert client.refusal("undo_patch", change_id=lost.change_id).code == "not_covered"
    with command() as grown:
        put(root / "small", "y" * 200)
    undone = client("undo_patch", change_id=grown.change_id)
    assert (root / "small").read_bytes() == b"small"
    client("undo_patch", change_id=undone["undo_id"])
    assert (root / "small").read_bytes() == b"y" * 200


@pytest.mark.parametrize("limits", [{"entries": 10}, {"tree_bytes": 50}])
def test_in_a_root_with_gaps_work_needs_a_yes_and_the_rest_is_covered(
    root, owner, client, begin, command, limit, limits
):
    limit(**limits)
    config.change({"allow_exec": True})
    put(root / "precious", "precious")
    for number in range(20):
        put(root / f"many/{number}", "some long text")
    assert "many" in refusal_of(begin).gaps[0].words
    assert "You are asked" in owner.doctor("checkpoints")["checkpoints"].detail
    assert "partial undo" in owner.run("root", "partial-undo", str(root), "on")
    with command() as ran:
        (root / "precious").unlink()
    assert "many" in snapshots.gaps()[str(root)]
    assert "partial-undo PATH off" in owner.doctor("checkpoints")["checkpoints"].detail
    client("undo_patch", change_id=ran.change_id)
    assert (root / "precious").read_bytes() == b"precious"
    owner.run("root", "partial-undo", str(root), "off")
    assert [gaps.root for gaps in refusal_of(begin).gaps] == [str(root)]


def test_work_does_not_start_while_its_root_is_locked(root, begin, monkeypatch):
    monkeypatch.setattr(checkpoints, "FIRST_SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "NET_SECONDS", 0)
    with locks.roots_of([str(root)]):
        assert refusal_of(begin).code == "busy"


def test_the_first_snapshot_goes_in_slices_and_shows_its_progress(root, begin, command, monkeypatch):
    config.change({"allow_exec": True})
    for number in range(1200):
        put(root / str(number), "")
    monkeypatch.setattr(snapshots, "SLICE_SECONDS", 0.002)
    assert not snapshots._advance(str(root))
    assert "being taken" in snapshots.gaps()[str(root)]
    with monkeypatch.context() as hurry:
        hurry.setattr(scanner, "SLICE_SECONDS", 0.002)
        hurry.setattr(checkpoints, "FIRST_SNAPSHOT_SECONDS", -1)
        assert "still taking its copy" in refusal_of(begin).cause
    scanner.stop()
    with command() as ran:
        (root / "7").unlink()
    assert (actions(ran, root), snapshots.gaps()) == ({"7": "delete"}, {})


def test_on_a_full_disk_it_says_so_and_records_the_change_once_there_is_room(root, client, begin, finish):
    put(root / "precious", "precious")
    begun, scanning = begin(), psutil.Process(scanner._process.popen.pid)
    usual = scanning.rlimit(resource.RLIMIT_FSIZE)
    scanning.rlimit(resource.RLIMIT_FSIZE, (200_000, usual[1]))
    try:
        put(root / "precious", os.urandom(400_000))
        assert "is not covered yet" in finish(begun).note
        assert refusal_of(begin).code == "storage_failed"
    finally:
        scanning.rlimit(resource.RLIMIT_FSIZE, usual)
    asyncio.run(checkpoints.close_overdue())
    assert client.refusal("undo_patch", change_id=Change.objects.get().pk).code == "owner_only"
    undo.undo(UndoRequest(Change.objects.get().pk, paths=[str(root / "precious")]))
    assert tree(root) == {"precious": b"precious"}


def test_a_scanner_that_outgrows_its_memory_is_ended_and_the_next_command_is_covered(root, begin, command, monkeypatch):
    for number in range(500):
        put(root / str(number))
    scanner.stop()
    with monkeypatch.context() as tight:
        tight.setattr(scanner, "MAX_MEMORY_BYTES", 1024**2)
        assert "the scan needs too much time or memory" in refusal_of(begin).cause
    with command() as ran:
        (root / "7").unlink()
    assert actions(ran, root) == {"7": "delete"}


def test_the_next_start_closes_a_command_and_leaves_a_task_open(root, begin, finish):
    task, _ = begin("task", folder=str(root)), begin()
    put(root / "before the kill")
    scanner.stop()
    checkpoints.recover()
    assert [(change.cause, change.summary) for change in Change.objects.all()] == [("command", "before the kill")]
    put(root / "after it")
    done = finish(task)
    assert actions(done, root) == {"before the kill": "add", "after it": "add"}
    assert finish(task) == done


def test_a_root_that_is_away_at_the_next_start_does_not_pass_for_deleted(root, begin):
    put(root / "kept")
    begin()
    put(root / "new")
    away = root.rename(root.with_name("away"))
    checkpoints.recover()
    assert not Change.objects.exists()
    away.rename(root)
    asyncio.run(checkpoints.close_overdue())
    assert Change.objects.get().summary == "new"


def test_a_discarded_checkpoint_records_nothing(root, begin, finish):
    begun = begin("task")
    put(root / "the owner's")
    asyncio.run(checkpoints.discard(begun.id))
    assert (finish(begun).change_id, Change.objects.count()) == (None, 0)


def test_overlapping_commands_are_marked_and_a_patch_meanwhile_is_not_theirs(root, client, other, begin, finish, patch):
    slow, quick = begin(), begin(by=other)
    put(root / "either's")
    first = finish(quick)
    patch("patched", "", "text")
    put(root / "the slow one's")
    second = finish(slow)
    assert actions(second, root) == {"either's": "add", "the slow one's": "add"}
    assert all("at the same time" in each.note for each in (first, second))
    assert [change.overlapped for change in Change.objects.all()] == [True, False, True]
    for done in (first, second):
        undo.undo(UndoRequest(done.change_id, paths=[file["path"] for file in done.files]))
    assert set(tree(root)) == {"patched"}


def test_nested_roots_are_covered_only_if_writable(root, client, command):
    for name, read_only in (("vendor", True), ("vendor/mine", False), ("inner", False)):
        put(root / name / "file", name)
        roots.approve(str(root / name), read_only=read_only)
    with command() as ran:
        put(root / "vendor/file", "the owner's")
        put(root / "vendor/mine/file", "new")
        shutil.rmtree(root / "inner")
    assert actions(ran, root) == {"vendor/mine/file": "update", "inner/file": "delete"}
    client("undo_patch", change_id=ran.change_id)
    assert [data for _, data in sorted(tree(root).items()) if data] == [b"inner", b"the owner's", b"vendor/mine"]


def test_a_change_is_recorded_though_flagging_it_fails(root, command, monkeypatch):
    monkeypatch.setattr(recorder.flags, "flag_change", lambda _change, _paths: 1 / 0)
    with command() as ran:
        put(root / ".envrc")
    assert Change.objects.get(pk=ran.change_id).flag == ""
