"""Retention: forgetting changes once they are old, and dropping their data once it takes too much room."""

import logging
import sqlite3
import time
from datetime import datetime

from django.db import DatabaseError
from django.db.models import Sum

from hermesbridge.storage import data_folder
from tools.access import paths
from tools.changes import journal, store
from tools.models import Change
from tools.models.changes import Checkpoint

logger = logging.getLogger(__name__)

MAX_KEPT_BYTES = 4 * 1024**3
UNUSED_TREE_SECONDS = 7 * 24 * 3600


def keep_within_size() -> None:
    """Drop the data of the oldest changes, if all of it takes too much room. A failure is left to the next change."""
    try:
        _drop_oldest_data()
    except (OSError, DatabaseError, sqlite3.Error) as error:
        logger.warning("The undo data could not be brought within its size: %s", error)


def _drop_oldest_data() -> None:
    """Drop data by age. Deleted git history goes last, and the newest change always stays."""
    kept = Change.objects.filter(kept_bytes__gt=0)
    total = kept.aggregate(total=Sum("kept_bytes"))["total"] or 0
    if total <= MAX_KEPT_BYTES:
        return
    *older, _newest = kept.order_by("id").values_list("pk", "token", "kept_bytes", "holds_history")
    with store.opened(data_folder.folder()) as opened:
        for pk, token, size, _ in sorted(older, key=lambda row: row[3]):
            if total <= MAX_KEPT_BYTES * 0.9:  # With room to spare, so that not every change pays for a sweep.
                break
            Change.objects.filter(pk=pk).update(kept_bytes=None, holds_history=False, steps=[])
            opened.release(token)
            total -= size or 0
        opened.sweep()


def has_room_for_history() -> bool:
    """Tell whether more deleted history could be kept, without pushing out what is kept already."""
    kept = Change.objects.filter(holds_history=True).aggregate(total=Sum("kept_bytes"))["total"] or 0
    return bool(kept < MAX_KEPT_BYTES / 2)


def forget(cutoff: datetime) -> None:
    """Delete old changes, the indexes of folders that are out of use, and then the contents that nothing names."""
    while True:
        old = list(Change.objects.filter(at__lt=cutoff).order_by().values_list("pk", "token")[:200])
        if not old:
            break
        with journal.locked(), store.opened(data_folder.folder()) as opened:
            for _, token in old:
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
