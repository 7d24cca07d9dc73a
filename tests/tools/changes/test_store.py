"""The store keeps what is named, frees the rest in slices, shares its room among projects, and outlives damage."""

import hashlib
import io
import os
import sqlite3
import zlib
from contextlib import closing

import pytest
from django.utils import timezone

from hermesbridge import config
from hermesbridge.storage import backups, data_folder
from tests.support.files import put, tree
from tools.changes import large_files, retention, store
from tools.models import Change
from tools.models.changes import Cause

MIB = 1024**2

pytestmark = pytest.mark.usefixtures("root")


def opened():
    return store.opened(data_folder.folder())


def content(digest, folder=None):
    with store.opened(folder or data_folder.path()) as kept:
        return b"".join(kept.chunks(digest))


def files():
    return list(store.folder_of_files(data_folder.path()).glob("*"))


def change(project, data, cause=Cause.COMMAND):
    token = os.urandom(8).hex()
    with opened() as kept:
        kept.hold(token, [kept.put(io.BytesIO(data))[0]])
    made = Change.objects.create(
        token=token, project=project, cause=cause, files=[], steps=[], kept_bytes=2 * len(data)
    )
    retention.keep_within_size()
    return made.pk


def still_kept():
    return set(Change.objects.filter(kept_bytes__gt=0).values_list("pk", flat=True))


@pytest.mark.parametrize(
    ("data", "suffix"), [(os.urandom(MIB // 4) * 8, ""), (b"line\n" * MIB, ".gz")], ids=["noise", "text"]
)
def test_a_large_content_is_one_private_file_that_is_packed_only_where_that_pays(data, suffix):
    with opened() as kept:
        digest, size = kept.put(io.BytesIO(data))
        assert kept.put(io.BytesIO(data)) == (digest, size)
    [file] = files()
    assert (file.name, file.stat().st_mode & 0o777, size, content(digest)) == (digest + suffix, 0o600, len(data), data)
    os.truncate(file, 100)
    with pytest.raises(store.MissingContent):
        content(digest)


def test_others_write_and_sweep_while_a_large_file_is_copied(monkeypatch):
    copy = large_files.copy

    def copy_and_meddle(*arguments):
        draft = copy(*arguments)
        retention.forget(timezone.now())
        return draft

    monkeypatch.setattr(large_files, "copy", copy_and_meddle)
    data = os.urandom(2 * MIB)
    with opened() as kept:
        digests = [kept.put(io.BytesIO(each))[0] for each in (b"small", data)]
    retention.forget(timezone.now())
    assert [content(digest) for digest in digests] == [b"small", data]
    monkeypatch.setattr(store, "ABANDONED_SECONDS", -1)
    retention.forget(timezone.now())
    with opened() as kept:
        assert (files(), kept.has(digests[0])) == ([], False)


def test_a_saved_file_is_adopted_without_a_copy_and_again_after_a_crash():
    data = os.urandom(2 * MIB)
    saved = put(data_folder.folder("witness") / "saved", data)
    for _ in range(2):
        with opened() as kept:
            assert kept.adopt(saved) == (hashlib.sha256(data).hexdigest(), len(data))
    [file] = files()
    assert file.samefile(saved)


@pytest.mark.parametrize("way", ["link", "descriptor"])
def test_a_saved_file_that_can_still_be_written_is_copied(root, way):
    data = os.urandom(2 * MIB)
    saved = put(data_folder.folder("witness") / "saved", data)
    with open(saved, "r+b") as writer:
        if way == "link":
            writer.close()
            os.link(saved, root / "twin")
        with opened() as kept:
            digest, _ = kept.adopt(saved)
    saved.write_bytes(b"later")
    assert content(digest) == data


def test_a_backup_has_the_large_contents_though_they_expire_meanwhile(tmp_path, monkeypatch):
    data = os.urandom(2 * MIB)
    change("a", data)
    copy_file = backups._copy_file

    def expire_and_copy(file, copy):
        with opened() as kept:
            kept.release(Change.objects.get().token)
        retention.free_space(0)
        copy_file(file, copy)

    monkeypatch.setattr(backups, "_copy_file", expire_and_copy)
    backups.write(tmp_path / "backup")
    assert content(hashlib.sha256(data).hexdigest(), tmp_path / "backup") == data
    retention.free_space()
    assert files() == []


def test_an_earlier_store_opens_whole_and_is_freed_in_slices():
    chunks = [os.urandom(MIB) for _ in range(12)]
    digest, file = hashlib.sha256(b"".join(chunks)).hexdigest(), data_folder.folder("undo") / "store.sqlite3"
    with closing(sqlite3.connect(file)) as old, old:
        old.executescript(f"PRAGMA auto_vacuum=FULL; {store._TABLES.partition('CREATE TABLE files')[0]}")
        old.execute("PRAGMA user_version=1")
        old.executemany(
            "INSERT INTO chunks VALUES (?, ?, ?)", [(digest, *row) for row in enumerate(map(zlib.compress, chunks))]
        )
        old.execute("INSERT INTO holds VALUES ('token', ?)", [digest])
    assert content(digest) == b"".join(chunks)
    sizes = [file.stat().st_size]
    with opened() as kept:
        kept.release("token")
        while kept.needs_a_sweep():
            kept.sweep_slice(MIB)
            assert os.path.getsize(f"{file}-wal") < 3 * MIB
            sizes.append(file.stat().st_size)
    assert sizes == sorted(set(sizes), reverse=True)
    assert (len(sizes), sizes[-1] < MIB) == (13, True)


def test_only_the_bytes_that_are_stored_count_and_each_once():
    config.change({"undo_megabytes": 1})
    noise = os.urandom(600_000)
    made = {change("a", noise) for _ in range(3)} | {change("a", bytes([number]) * 3 * MIB) for number in range(5)}
    assert still_kept() == made


def test_unknown_changes_go_first_and_then_the_oldest_of_the_project_that_uses_most():
    config.change({"undo_megabytes": 1})
    precious = change("a", os.urandom(100_000))
    first = change("b", os.urandom(300_000))
    change("a", os.urandom(400_000), Cause.UNKNOWN)
    second = change("b", os.urandom(300_000))
    assert still_kept() == {precious, first, second}
    third = change("b", os.urandom(400_000))
    assert still_kept() == {precious, second, third}
    huge = change("b", os.urandom(3 * MIB))
    assert still_kept() == {precious, huge}


def test_the_room_of_a_command_follows_the_setting_and_the_disk(monkeypatch):
    config.change({"undo_megabytes": 1000})
    for free, room in [(5000, 1000), (756, 500), (100, 50)]:
        monkeypatch.setattr(retention.files, "room", lambda _path, free=free: free * MIB)
        assert retention.room() == room * MIB


@pytest.mark.parametrize(("harm", "status"), [("deleted", "warn"), ("start", "fail"), ("middle", "fail")])
def test_a_damaged_or_missing_store_is_named_and_starts_afresh(root, owner, client, patch, harm, status):
    put(root / "a", "old\n")
    first, file = patch("a", "old", "new"), store.file_in(data_folder.path())
    assert owner.status("undo store") == "ok"
    if harm == "deleted":
        file.unlink()
    else:
        kept = file.read_bytes()[: 0 if harm == "start" else 16384]
        file.write_bytes(kept.ljust(file.stat().st_size, b"x"))
    assert owner.status("undo store") == status
    if harm == "middle":
        refusal = client.refusal("apply_patch", patch="--- /dev/null\n+++ b\n@@\n+b\n")
        assert str(file) in refusal.message and "db.sqlite3" not in refusal.message
    second = patch("b", "", "b")
    assert Change.objects.get(pk=first).state == "undo data lost"
    assert owner.status("undo store") == ("ok" if harm == "deleted" else "warn")
    client("undo_patch", change_id=second)
    assert tree(root) == {"a": b"new\n"}
