"""Retention: forgetting changes once they are old, and dropping their data once it takes too much room.

It takes no lock that a patch or a command needs, and frees space in slices.
"""

import logging
import sqlite3
import time
from collections import Counter
from datetime import datetime
from typing import NamedTuple

from django.db import DatabaseError
from django.db.models import Sum

from hermesbridge.lib import files
from hermesbridge.storage import backups, data_folder
from tools.access import paths
from tools.changes import states, store
from tools.changes.states import Step
from tools.changes.store import Store
from tools.models import Change, workbench_settings
from tools.models.changes import DATA_LOST, Cause, Checkpoint

logger = logging.getLogger(__name__)

UNUSED_TREE_SECONDS = 7 * 24 * 3600
PROMPT_SECONDS = 0.05
"""A change or a scan sweeps for this long. The background does the rest."""
ROW_BYTES = 4096
HOLD_BYTES = 150
"""Records take room too, so that many small changes are bounded as well."""

_PAUSE_SECONDS = 0.03
_LEAST_SLICE_BYTES = 16 * 1024
_FAILURES = (OSError, DatabaseError, sqlite3.Error)


class _KeptChange(NamedTuple):
    pk: int
    token: str
    project: str
    cause: str
    holds_history: bool


def most_bytes() -> int:
    return workbench_settings().undo_megabytes * 1024**2


def room() -> int:
    """Give how many bytes one command may still save. Older changes make way for it, but the disk must have room."""
    return min(most_bytes(), store.spare_room(files.room(data_folder.folder())))


def has_room_for_history() -> bool:
    """Tell whether more deleted history could be kept, without pushing out what is kept already."""
    kept = Change.objects.filter(holds_history=True).aggregate(total=Sum("kept_bytes"))["total"] or 0
    return bool(kept < most_bytes() / 2)


def keep_within_size() -> None:
    """Drop the data of some changes, if all of it takes too much room. A failure is left to the next change."""
    try:
        with store.opened(data_folder.folder()) as opened:
            _note_losses(opened)
            for change in _too_many(opened):
                Change.objects.filter(pk=change.pk).update(kept_bytes=None, holds_history=False, steps=[])
                opened.release(change.token)
                opened.commit()
            _sweep(opened, PROMPT_SECONDS)
    except _FAILURES as error:
        logger.warning("The undo data could not be brought within its size: %s", error)


def free_space(seconds: float = PROMPT_SECONDS) -> None:
    """Delete the contents that nothing names, for about this long at most. A failure is left to the next time."""
    if not store.file_in(data_folder.path()).exists():
        return
    try:
        with store.opened(data_folder.folder()) as opened:
            _note_losses(opened)
            _sweep(opened, seconds)
    except _FAILURES as error:
        logger.warning("Undo data that is no longer needed could not be deleted: %s", error)


def sweep_all(opened: Store) -> None:
    opened.find_strays()
    _sweep(opened, float("inf"))


def forget(cutoff: datetime) -> None:
    """Delete old changes, the indexes of folders that are out of use, and then the contents that nothing names."""
    if not store.file_in(data_folder.path()).exists() and not Change.objects.exists():
        return
    with store.opened(data_folder.folder()) as opened:
        while old := dict(Change.objects.filter(at__lt=cutoff).order_by().values_list("pk", "token")[:50]):
            Change.objects.filter(pk__in=old).delete()
            for token in old.values():
                opened.release(token)
            opened.commit()
        Checkpoint.objects.filter(at__lt=cutoff).delete()
        _note_losses(opened)
        _release_the_abandoned(opened)
        in_use = {*paths.writable_roots()}
        for tops in Checkpoint.objects.values_list("roots", flat=True):
            in_use.update(tops)
        for top, at in opened.sql("SELECT top, at FROM trees WHERE top IS NOT NULL").fetchall():
            if top not in in_use and at < max(cutoff.timestamp(), time.time() - UNUSED_TREE_SECONDS):
                opened.drop_tree(top)
        sweep_all(opened)
    aside = store.set_aside_in(data_folder.path())
    if aside.exists() and aside.stat().st_ctime < cutoff.timestamp():
        aside.unlink()


def _release_the_abandoned(opened: Store) -> None:
    """Release the tokens that nothing has recorded. A young one may be about to be."""
    before = time.time() - store.ABANDONED_SECONDS
    old = {token for (token,) in opened.sql("SELECT token FROM holders WHERE at < ?", [before])}
    # In this order, since a checkpoint may become a change meanwhile.
    old -= set(Checkpoint.objects.values_list("token", flat=True))
    old -= set(Change.objects.filter(kept_bytes__gt=0).values_list("token", flat=True))
    for token in old:
        opened.release(token)
        opened.commit()


def _note_losses(opened: Store) -> None:
    """If the store has started afresh, mark the changes whose data was in the one before it."""
    if not opened.sql("SELECT 1 FROM marks WHERE name = 'new'").fetchone():
        return
    kept = list(Change.objects.filter(kept_bytes__gt=0).order_by("pk").values_list("pk", "token"))
    held = {token for (token,) in opened.sql("SELECT token FROM holders")}
    lost: set[int] = set()
    for change in (Change.objects.filter(pk=pk).first() for pk, token in kept if token not in held):
        if change and (states.kept_files(map(Step.from_json, change.steps)) or lost.intersection(change.parts)):
            lost.add(change.pk)
            note = f"{DATA_LOST} {change.note}".strip()
            Change.objects.filter(pk=change.pk).update(kept_bytes=None, holds_history=False, steps=[], note=note)
    if lost:
        logger.error("The undo store was damaged or missing, so %d changes can no longer be undone.", len(lost))
    opened.sql("DELETE FROM marks WHERE name = 'new'")
    opened.commit()


def _too_many(opened: Store) -> list[_KeptChange]:
    """Pick the changes whose data must go: those of unknown cause, and then those of the project that uses most."""
    kept, most = Change.objects.filter(kept_bytes__gt=0), most_bytes()
    # Both of these count too much, and are quick to tell.
    if (kept.aggregate(total=Sum("kept_bytes"))["total"] or 0) <= most:
        return []
    if opened.size() + ROW_BYTES * kept.count() <= most:
        return []
    changes = [_KeptChange(*row) for row in kept.order_by("pk").values_list(*_KeptChange._fields)]
    known = [change for change in changes if change.cause != Cause.UNKNOWN]
    unknown = [change for change in changes if change.cause == Cause.UNKNOWN]
    staying = changes[-1:] + known[-1:]
    in_order = unknown + sorted(known, key=lambda change: change.holds_history)  # Deleted git history goes last.
    sizes = _sizes(opened, [change for change in in_order if change not in staying] + staying)
    if sizes.total() <= most:
        return []
    used: Counter[str] = Counter()
    waiting: dict[str, list[_KeptChange]] = {change.project: [] for change in changes}
    for change in reversed(in_order):
        used[change.project] += sizes[change.token]
        if change not in staying:
            waiting[change.project].append(change)
    unknown = [change for change in reversed(unknown) if change not in staying]
    picked = []
    while used.total() > most * 0.9:  # With room to spare, so that not every change pays for this.
        project = unknown.pop().project if unknown else max(used, key=used.__getitem__)
        if waiting[project]:
            picked.append(waiting[project].pop())
            used[project] -= sizes[picked[-1].token]
        else:  # The newest change is large, for which no other project must pay.
            del used[project]
    return picked


def _sizes(opened: Store, in_order: list[_KeptChange]) -> Counter[str]:
    """Give the room that each token takes. A content counts once, for the last of its changes to go."""
    places = {change.token: place for place, change in enumerate(in_order)}
    sizes = Counter(dict.fromkeys(places, ROW_BYTES))
    last: dict[str, tuple[int, int]] = {}
    for token, digest, size in opened.held_bytes():
        if token in places:
            sizes[token] += HOLD_BYTES
            last[digest] = max(last.get(digest, (0, 0)), (places[token], size))
    for place, size in last.values():
        sizes[in_order[place].token] += size
    return sizes


def _sweep(opened: Store, seconds: float) -> None:
    """Sweep in slices, which are smaller while the disk is nearly full. During a backup, it is left for later."""
    opened.commit()
    deadline = time.monotonic() + seconds
    while opened.needs_a_sweep():
        began = time.monotonic()
        size = min(max(files.room(data_folder.path()) // 8, _LEAST_SLICE_BYTES), store.SLICE_BYTES)
        try:
            with data_folder.lock(backups.DELETING).acquire(timeout=min(seconds, 1) / 2):
                opened.sweep_slice(size)
        except TimeoutError:
            return
        if time.monotonic() > deadline:
            return
        if opened.needs_a_sweep():  # Those who wait for the store poll, and must find it free.
            time.sleep(min(time.monotonic() - began, _PAUSE_SECONDS))
