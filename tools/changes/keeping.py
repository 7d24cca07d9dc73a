"""Keeping the undo data within its bounds of size and age."""

import sqlite3
import time
from contextlib import suppress
from datetime import datetime

from django.db import DatabaseError
from django.db.models import Sum

from hermesbridge.storage import data_folder
from tools.access import paths
from tools.changes import earlier_format, journal, store
from tools.models import Change
from tools.models.changes import Checkpoint

MAX_KEPT_BYTES = 4 * 1024**3
UNUSED_TREE_SECONDS = 7 * 24 * 3600


def keep_within_size() -> None:
    """Drop the data of the oldest changes, under the journal's lock. The newest and deleted git history go last."""
    with suppress(OSError, DatabaseError, sqlite3.Error):
        kept = Change.objects.filter(kept_bytes__gt=0)
        if (total := kept.aggregate(total=Sum("kept_bytes"))["total"] or 0) <= MAX_KEPT_BYTES:
            return
        *older, _newest = kept.order_by("id").values_list("pk", "token", "kept_bytes", "holds_history")
        with store.opened(data_folder.folder()) as opened:
            for pk, token, size, _ in sorted(older, key=lambda row: row[3]):
                if total <= MAX_KEPT_BYTES * 0.9:  # With room to spare, so that not every change pays for a sweep.
                    break
                Change.objects.filter(pk=pk).update(kept_bytes=None, holds_history=False, diff="", steps=[])
                earlier_format.kept_file(token).unlink(missing_ok=True)
                opened.release(token)
                total -= size or 0
            opened.sweep()


def has_room_for_history() -> bool:
    """Tell whether more deleted history could be kept, without pushing out what is kept already."""
    kept = Change.objects.filter(holds_history=True).aggregate(total=Sum("kept_bytes"))["total"] or 0
    return bool(kept < MAX_KEPT_BYTES / 2)


def forget(cutoff: datetime) -> None:
    """Delete old changes, the indexes of folders that are out of use, and then the contents that nothing names."""
    while old := list(Change.objects.filter(at__lt=cutoff).order_by().values_list("pk", "token")[:200]):
        with journal.locked(), store.opened(data_folder.folder()) as opened:
            for _, token in old:
                earlier_format.kept_file(token).unlink(missing_ok=True)
                opened.release(token)
            Change.objects.filter(pk__in=[pk for pk, _ in old]).delete()
    if not store.file_in(data_folder.path()).exists():
        return
    with journal.locked(), store.opened(data_folder.folder()) as opened:
        Checkpoint.objects.filter(at__lt=cutoff).delete()
        still_open = dict(Checkpoint.objects.values_list("token", "roots"))
        held = opened.sql("SELECT token FROM holds UNION SELECT token FROM seen").fetchall()
        recorded = set(Change.objects.filter(kept_bytes__gt=0).values_list("token", flat=True))
        for token in {token for (token,) in held} - recorded - still_open.keys():
            opened.release(token)
        in_use = {*paths.writable_roots(), *(top for tops in still_open.values() for top in tops)}
        for top, at in opened.sql("SELECT top, at FROM trees").fetchall():
            if top not in in_use and at < max(cutoff.timestamp(), time.time() - UNUSED_TREE_SECONDS):
                opened.drop_tree(top)
        opened.sweep()
