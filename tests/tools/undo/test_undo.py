"""Undoing one change or all since it, and what stands in the way."""

import json
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest
from django.utils import timezone

from hermesbridge.errors import BridgeError
from hermesbridge.lib import processes
from hermesbridge.storage import data_folder
from tests.support.files import put, tree
from tests.tools.changes.trees import exactly
from tools.access import roots
from tools.changes import checkpoints, retention, store
from tools.models import Change, Process, Root
from tools.undo import undo
from tools.undo.undo_plan import UndoRequest


def contents():
    with store.opened(data_folder.path()) as opened:
        return opened.sql("SELECT count(DISTINCT digest) FROM chunks").fetchone()[0]


def test_a_formatter_blocks_the_patch_alone_and_since_takes_back_both(root, client, patch, command):
    put(root / "a.py", "old\n")
    first = patch("a.py", "old", "new")
    with command(label="black .") as formatted:
        put(root / "a.py", "NEW\n")
    refusal = client.refusal("undo_patch", change_id=first)
    assert refusal.code == "file_changed"
    assert f"{root}/a.py has changed since Change {first}, in Change {formatted.change_id} (command: b" in refusal.cause
    reply = client("undo_patch", change_id=first, since=True)
    assert (reply["change_id"], reply["change_ids"]) == (first, [first, formatted.change_id])
    assert (reply["project"], reply["files"]) == (str(root), [{"path": "a.py", "action": "restore"}])
    assert tree(root) == {"a.py": b"old\n"}
    assert client.refusal("undo_patch", change_id=first, since=True).code == "already_undone"


def test_with_no_id_it_is_the_newest_change_and_each_repeat_goes_further_back(root, owner, client, patch, command):
    first, second = patch("a", "", "a"), patch("b", "", "b")
    with command() as ran:
        (root / "a").unlink()
    assert client("undo_patch")["change_id"] == ran.change_id
    assert set(tree(root)) == {"a", "b"}
    assert client("undo_patch")["change_id"] == second
    assert f"Undid change {first}, by caller1" in owner.run("undo")
    assert client.refusal("undo_patch").code == "change_not_found"
    assert tree(root) == {}


@pytest.mark.parametrize("when", ["between", "after"])
def test_an_edit_by_hand_is_never_lost_and_no_later_change_is_blamed(root, client, patch, when):
    first = patch("a", "", "one")
    patch("b", "", "one")
    put(root / "a", "one\nthe owner's\n")
    if when == "between":
        patch("a", "one", "two")
    before = exactly(root)
    refusal = client.refusal("undo_patch", change_id=first, since=True)
    assert (refusal.code, exactly(root)) == ("file_changed", before)
    assert f"{root}/a has changed since Change {first}, by an edit that is on no record" in refusal.cause
    assert "Undo" not in refusal.remedy


def test_another_clients_changes_stay_and_are_named_when_they_came_between(root, owner, client, other, patch):
    first = patch("a", "", "one")
    theirs = patch("theirs", "", "one", by=other)
    client("undo_patch", change_id=first, since=True)
    assert set(tree(root)) == {"theirs"}
    again = patch("a", "", "two")
    between = patch("a", "two", "three", by=other)
    patch("a", "three", "four")
    assert f"in Change {between} (patch, by caller2)" in client.refusal("undo_patch", change_id=again, since=True).cause
    assert client.refusal("undo_patch", change_id=theirs, since=True).code == "change_not_found"
    assert "by caller1, caller2" in owner.run("undo", theirs, "--since")
    assert tree(root) == {"a": b"one\n"}


def test_changes_that_are_undone_already_are_passed_over(root, client, patch):
    first, second, third = patch("a", "", "a"), patch("b", "", "b"), patch("c", "", "c")
    client("undo_patch", change_id=second)
    undo.undo(UndoRequest(third))
    put(root / "b", "the owner's")
    assert client("undo_patch", change_id=first, since=True)["change_ids"] == [first]
    assert tree(root) == {"b": b"the owner's"}


def test_an_undo_can_be_undone_any_number_of_times(root, client, patch):
    first = last = patch("folder/a", "", "a")
    for number in range(4):
        last = client("undo_patch", change_id=last)["undo_id"]
        assert (bool(tree(root)), Change.objects.get(pk=first).can_be_undone) == (bool(number % 2),) * 2


def test_a_new_folder_stays_for_what_the_owner_put_in_it_and_a_mode_set_since_stays(root, client, command):
    put(root / "script", "old")
    with command() as ran:
        put(root / "new/made")
        put(root / "script", "new")
    put(root / "new/mine")
    (root / "script").chmod(0o700)
    assert f"{root}/new/mine" in client("undo_patch", change_id=ran.change_id)["note"]
    assert set(tree(root)) == {"new", "new/mine", "script"}
    assert exactly(root)["script"] == ("0o100700", b"old")


def test_nothing_is_restored_through_a_link_that_took_a_folders_place(root, client, command, tmp_path):
    put(root / "src/a")
    put(root / "src/b")
    with command() as ran:
        (root / "src/a").unlink()
    shutil.move(root / "src", outside := tmp_path / "outside")
    (root / "src").symlink_to(outside)
    assert f"{root}/src has changed" in client.refusal("undo_patch", change_id=ran.change_id).cause
    assert set(tree(outside)) == {"b"}


def test_a_client_cannot_undo_in_a_root_that_is_read_only_now(root, client, command, tmp_path):
    with command() as ran:
        put(root / "a")
    put(tmp_path / "second/file")
    roots.approve(str(tmp_path / "second"), read_only=False)
    roots.approve(str(root), read_only=True)
    assert client.refusal("undo_patch", change_id=ran.change_id).code == "read_only"
    Root.objects.filter(path=str(root)).delete()
    assert client.refusal("undo_patch", change_id=ran.change_id).code in ("outside_roots", "root_off")
    assert (root / "a").exists()


def test_a_project_that_was_moved_is_not_made_anew(root, client):
    put(root / "src/z.txt", "z\n")
    client("apply_patch", patch="*** Begin Patch\n*** Delete File: src/z.txt\n*** End Patch")
    Root.objects.all().delete()
    root.rename(root.with_name("renamed"))
    with pytest.raises(BridgeError) as caught:
        undo.undo(UndoRequest())
    assert (caught.value.code, root.exists()) == ("root_missing", False)


def test_contents_are_shared_and_go_with_the_last_change_that_names_them(root, client, patch):
    patch("a", "", "same")
    patch("b", "", "same")
    assert contents() == 1
    assert store.file_in(data_folder.path()).stat().st_mode & 0o777 == 0o600
    Change.objects.filter(pk=Change.objects.last().pk).update(at=timezone.now() - timedelta(days=2))
    retention.forget(timezone.now() - timedelta(days=1))
    assert (Change.objects.count(), contents()) == (1, 1)
    retention.forget(timezone.now())
    assert (Change.objects.count(), contents()) == (0, 0)


def test_past_the_bound_the_oldest_lose_their_data_and_since_undoes_nothing(root, client, patch, monkeypatch):
    monkeypatch.setattr(retention, "most_bytes", lambda: 6000)
    first, _ = patch("a", "", "a"), patch("b", "", "b")
    assert contents() == 1
    assert client.refusal("undo_patch", change_id=first, since=True).code == "undo_expired"
    assert "no longer kept" in client("changes", change_id=first)
    client("undo_patch")
    assert set(tree(root)) == {"a"}


def test_damaged_undo_data_is_not_written(root, client, patch):
    put(root / "a", "old\n")
    patch("a", "old", "new")
    with store.opened(data_folder.path()) as opened:
        opened.sql("UPDATE chunks SET data = x'00'")
    assert client.refusal("undo_patch").code == "undo_expired"
    assert tree(root) == {"a": b"new\n"}


def test_the_command_lists_changes_and_shows_them_as_text(root, owner, patch, command):
    first = patch("a", "", "one")
    with command(label="sed \x1b[2J") as ran:
        put(root / "a", "two \u202e\n")
    assert "command: sed \\u001b[2J" in owner.run("changes")
    listed = json.loads(owner.run("changes", "--json"))
    assert [(each["change_id"], each["cause"], each["project"]) for each in listed] == [
        (ran.change_id, "command", str(root)),
        (first, "patch", str(root)),
    ]
    assert "-one\n+two \\u202e" in owner.run("changes", "show", ran.change_id)
    assert "one" not in json.loads(owner.run("changes", "show", first, "--since", "--json"))["diff"].split("@@")[-1]


def test_a_command_that_still_runs_is_named_as_what_may_have_come_between(root, client, patch, begin):
    patch("a.txt", "", "one")
    begin()
    (root / "a.txt").write_text("two\n", encoding="utf-8")
    assert "perhaps by command 7" in client.refusal("undo_patch").message


def test_where_the_newest_change_cannot_go_back_the_next_is_named(root, client, patch, command):
    oldest, expired = patch("zero", "", "0"), patch("old", "", "0")
    Change.objects.filter(pk=expired).update(kept_bytes=None)
    way_past = f"undo {oldest} by its id"
    assert way_past in client.refusal("undo_patch").message
    with command() as ran:
        put(root / "a")
        put(root / "b")
    put(root / "a", "the owner's")
    client("undo_patch", skip_conflicts=True)
    assert way_past in client.refusal("undo_patch").message
    assert way_past not in client.refusal("undo_patch", change_id=ran.change_id).message
    assert set(tree(root)) == {"zero", "old", "a"}


def test_since_for_a_client_with_no_changes_does_not_call_a_standing_change_undone(patch):
    with pytest.raises(BridgeError, match="no change by 'nobody' left to undo from Change"):
        undo.undo(UndoRequest(patch("a", "", "a"), since=True, client_name="nobody"))


def test_no_earlier_change_passes_for_the_newest_while_a_command_waits_to_be_recorded(root, client, patch, begin):
    earlier, begun = patch("a", "", "a"), begin()
    with subprocess.Popen([sys.executable, "-ISc", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as command:
        Process.objects.create(pk=7, sandboxed=False, mark=processes.mark(command.pid))
        put(root / "b")
        assert client("undo_patch", dry_run=True)["change_id"] == earlier
    assert client.refusal("undo_patch").code == "busy"
    assert client.refusal("undo_patch", change_id=earlier, since=True).code == "busy"
    assert client("undo_patch", change_id=earlier, dry_run=True)["change_id"] == earlier
    checkpoints._overdue.add(begun.id)
    assert [change["cause"] for change in client("changes")["changes"]] == ["command", "patch"]


def test_an_overdue_command_is_recorded_before_a_witnessed_one_begins(root, begin):
    checkpoints._overdue.add(begin().id)
    put(root / "b")
    begin(witnessed=True)
    assert Change.objects.get().summary == "b"
