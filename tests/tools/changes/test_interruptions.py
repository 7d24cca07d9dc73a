"""A write that is interrupted, by a root that goes away or by an editor's save, loses nothing."""

import threading
import time
from itertools import count

import pytest

from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from tests.support.files import put, tree
from tests.tools.changes.trees import dying_at
from tools.access import roots
from tools.changes import journal
from tools.fs import disk
from tools.patches import apply

NAMES = ["a", "b", "deep/c", "deep/d"]
OLD = dict.fromkeys(NAMES, b"old\n") | {"deep": False}


@pytest.fixture
def send(root, client):
    for name in NAMES:
        put(root / name, "old\n")
    text = "".join(f"--- {name}\n+++ {name}\n@@\n-old\n+new\n" for name in NAMES)
    return lambda: apply.apply(clients.active()[client.client.pk], text)


@pytest.mark.parametrize("leaves_a_mount_point", [False, True])
def test_after_a_kill_the_journal_waits_for_its_root(root, owner, send, patch, tmp_path, leaves_a_mount_point):
    for step in count(1):
        with dying_at(step):
            send()
        if tree(root)["b"] == b"new\n":
            break
    away = root.rename(tmp_path / "away")
    if leaves_a_mount_point:
        root.mkdir()
    journal.recover()
    assert str(root) in owner.doctor("patches")["patches"].detail
    (tmp_path / "second").mkdir()
    roots.approve(str(tmp_path / "second"), read_only=False)
    patch(f"{tmp_path}/second/file", "", "It holds up no other root.")
    away.rename(root)
    journal.recover()
    assert (tree(root), owner.status("patches")) == (OLD, "ok")


@pytest.mark.parametrize("folder", [".", "deep"])
def test_a_folder_that_goes_away_during_a_patch_is_said_and_made_old_again(root, send, monkeypatch, tmp_path, folder):
    replace, place = disk.replace_keeping, (root / folder).resolve()

    def replace_and_leave(path, *names):
        replace(path, *names)
        if path.endswith("/c"):
            place.rename(tmp_path / "away")

    monkeypatch.setattr(disk, "replace_keeping", replace_and_leave)
    with pytest.raises(BridgeError, match="some of its files may be new") as caught:
        send()
    assert caught.value.code == "root_missing"
    (tmp_path / "away").rename(place)
    journal.recover()
    assert tree(root) == OLD


def test_a_missing_root_is_not_made_anew(root, client):
    root.rmdir()
    client.refusal("apply_patch", patch="--- /dev/null\n+++ src/new.py\n@@\n+new\n", create_dirs=True)
    assert not root.exists()


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_save_before_any_step_of_a_patch_or_of_its_taking_back_is_kept(root, send, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(disk, "_system_exchange", lambda: None)
    both, left = disk._both, [0]

    def save_then(*names):
        left[0] -= 1
        if left[0] == 0:
            put(root / "saving", "the editor's\n").rename(root / "a")
        return both(*names)

    def fail_at_the_end(path, *names, replace=disk.replace_keeping):
        if path.endswith("/d"):
            raise PermissionError(13, "Permission denied")
        replace(path, *names)

    monkeypatch.setattr(disk, "_both", save_then)
    monkeypatch.setattr(disk, "replace_keeping", fail_at_the_end)
    for step in count(1):
        left[0] = step
        with pytest.raises(BridgeError):
            send()
        if left[0] > 0:
            break
        assert tree(root)["a"] == b"the editor's\n", f"with a save before step {step}"
        put(root / "a", "old\n")
    assert step > 8


def test_no_save_is_lost_in_a_real_race(root, client):
    caller, file = clients.active()[client.client.pk], root / "f"
    for number in range(30):
        put(file, f"old {number}\n")
        saving, done = put(root / "saving", f"saved {number}\n"), threading.Event()

        def save(saving=saving, done=done, delay=number / 20_000):
            while not done.is_set() and not any(root.glob(".hermesbridge-*.new")):
                pass
            time.sleep(delay)
            saving.rename(file)

        (editor := threading.Thread(target=save)).start()
        try:
            apply.apply(caller, f"--- f\n+++ f\n@@\n-old {number}\n+new\n")
        except BridgeError as error:
            assert error.code == "file_changed"
        finally:
            done.set()
            editor.join()
        assert file.read_text(encoding="utf-8") == f"saved {number}\n"
