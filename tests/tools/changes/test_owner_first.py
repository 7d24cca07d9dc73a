"""The owner's undo waits for no queue of patches, and a dry run waits for no lock."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from django.db import connections
from filelock import Timeout

from hermesbridge.storage import data_folder
from tests.support.files import put
from tests.support.processes import eventually
from tools.changes import journal
from tools.models import Change
from tools.undo import undo
from tools.undo.undo_plan import UndoRequest


def owner_waits():
    try:
        with data_folder.lock("owner").acquire(timeout=0):
            return False
    except Timeout:
        return True


def undo_on_this_thread(change_id):
    with closing(connections["default"]):
        return undo.undo(UndoRequest(change_id))


def test_the_owners_undo_goes_before_patches_that_were_waiting(root, patch, monkeypatch):
    first, arrived, locked = patch("a", "", "a"), threading.Semaphore(0), journal.locked
    with ThreadPoolExecutor(5) as threads, locked():
        monkeypatch.setattr(journal, "locked", lambda **who: arrived.release() or locked(**who))
        patches = [threads.submit(patch, name, "", name) for name in "bcde"]
        assert all(arrived.acquire(timeout=10) for _ in patches)
        undone = threads.submit(undo_on_this_thread, first)
        eventually(owner_waits)
    assert undone.result().record_id < min(int(each.result()) for each in patches)
    assert sorted(file.name for file in root.iterdir()) == list("bcde")


def test_a_dry_run_needs_no_lock(root, client):
    put(root / "a", "one\n")
    with journal.locked():
        assert client("apply_patch", patch="--- a\n+++ a\n@@\n-one\n+two\n", dry_run=True)["dry_run"]
    assert not Change.objects.exists()
