"""Recording a change with the data that undo needs, finding it again, and forgetting it.

Whatever writes here does so under `journal.locked`.
"""

import io
import logging
import os
import sqlite3
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db import DatabaseError, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Sum
from django.utils import timezone

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from hermesbridge.storage import data_folder
from tools.access import clients_own, paths, secret_content
from tools.access.paths import PathAccess
from tools.changes import flags, journal, states, store, summary
from tools.changes.states import PathState, Step
from tools.changes.store import Store
from tools.fs import disk
from tools.fs.disk import FileContent, FileWrite
from tools.fs.paths import deepest_holder
from tools.git import repository
from tools.models import Change
from tools.models.changes import Cause, Checkpoint

logger = logging.getLogger(__name__)

MAX_KEPT_BYTES = 4 * 1024**3
UNUSED_TREE_SECONDS = 7 * 24 * 3600
# A row takes room too, so that many small changes are bounded as well.
LEAST_KEPT_BYTES = 4096

_BYTES_OF_A_STEP = 300


def record_patch(
    caller: Caller, steps: Sequence[FileWrite], *, files: list[dict[str, Any]], fingerprint: str
) -> Change:
    """Write a patch's files through the journal, all or none, and record the change."""
    every_root = [root.real for root in PathAccess(None).every_root]
    roots = sorted({deepest_holder(step.path, every_root, "") for step in steps} - {""})
    require_present(roots)
    steps = journal.with_folders(steps)
    change = Change(client_id=caller.id, client_name=caller.name, fingerprint=fingerprint, files=files)
    change.task_id = caller.task_id
    for step in steps:
        if isinstance(step.after, FileContent):
            clients_own.add(step.path, secret_content.in_data(step.path, step.after.data))
    with journal.transaction(steps) as entry:
        change.token, change.roots = entry.token, roots
        with storing() as opened:
            for node in (node for step in steps for node in (step.before, step.after)):
                if isinstance(node, FileContent):
                    opened.put(io.BytesIO(node.data))
            made = [Step((0, 0), step.path, _state(step.before), _written(step)) for step in steps]
            opened.hold(change.token, states.kept_files(made))
        save(change, [step for step in made if not states.same(step.before, step.after)])
    announce(change, [step.path for step in made])
    return change


def save(change: Change, steps: Sequence[Step], named: Sequence[str] = ()) -> None:
    """Store a change whose contents the store already holds. One with no steps is named by other paths."""
    if change.files is None:
        files = summary.files(steps)
        change.files, change.more_files = files[: summary.MAX_FILES], len(files[summary.MAX_FILES :])
    paths = [file["path"] for file in change.files] or list(named)
    change.project, change.summary = summary.project_and_summary(paths, change.roots)
    change.steps = [step.as_json() for step in steps]
    change.kept_bytes = 0
    if steps:
        change.kept_bytes = sum(states.kept_files(steps).values()) + LEAST_KEPT_BYTES + _BYTES_OF_A_STEP * len(steps)
    change.holds_history = any(step.before and repository.is_object(step.path) for step in steps)
    change.save()


def announce(change: Change, paths: list[str]) -> None:
    """Do what follows a change. It has landed, so a failure here is not its own."""
    try:
        change.flag = flags.flag_change(change, paths)
    except Exception:
        logger.exception("The files of %s could not be flagged.", change)
    if change.flag:
        try:
            with transaction.atomic():
                change.save(update_fields=["flag"])
        except DatabaseError as error:
            logger.warning("The flag of %s could not be stored: %s", change, error)
    keep_within_size()


def require_present(roots: Sequence[str]) -> None:
    """Refuse to write where a root has gone, since that would make it anew."""
    for root in roots:
        if not os.path.isdir(root):
            remedy = "The owner must put it back, or mount its disk. Then try again."
            raise BridgeError("root_missing", f"The folder {root} is gone, so nothing was changed.", remedy, status=409)


@contextmanager
def storing() -> Iterator[Store]:
    """Open the store for a write that is not yet recorded, and so fails whole."""
    try:
        with store.opened(data_folder.folder()) as opened:
            yield opened
    except (OSError, sqlite3.Error) as error:
        raise journal.storage_failed(error) from None


def _state(node: disk.DiskNode | None) -> PathState | None:
    if node is None:
        return None
    size = len(node.data) if isinstance(node, FileContent) else 0
    return PathState(node.digest, node.mode, size)


def _written(step: FileWrite) -> PathState | None:
    """Give the state that a step left, with the mode that the system gave to something new."""
    state, status = _state(step.after), disk.status_of(step.path)
    if state is None:
        if status and isinstance(step.before, disk.Folder):  # It held something else too, and so stayed.
            return _state(step.before)
        return None
    if state.mode is None and status and not isinstance(step.after, disk.Symlink):
        return state._replace(mode=stat.S_IMODE(status.st_mode))
    return state


def steps_of(change: Change) -> list[Step]:
    steps = map(Step.from_json, change.steps)
    return [step if step.was_scanned else step._replace(order=(change.pk, 0)) for step in steps]


def repeated(caller: Caller, fingerprint: str) -> Change | None:
    """Find the same patch by the same client, if its files are still as it left them."""
    first = Change.objects.filter(fingerprint=fingerprint, client_id=caller.id, undone_at=None).first()
    if first is None or not first.steps:
        return None
    for step in steps_of(first):
        left = step.after.digest if step.after else None
        if disk.digest_of(step.path) != left:
            return None
    return first


def visible_to(caller: Caller | None) -> QuerySet[Change]:
    """Give a client's changes, or with no caller everyone's, newest first and without their large fields."""
    changes = Change.objects.defer("steps")
    return changes.filter(client_id=caller.id) if caller else changes


def find(change_id: str | int | None, caller: Caller | None) -> Change:
    """Find a change by its id. With none, find the newest patch that stands and is no part of a task."""
    own = visible_to(caller)
    given = "" if change_id is None else str(change_id).strip()
    if not given:
        change = own.filter(undone_at=None, cause=Cause.PATCH, task_id="").first()
        cause = "There is no patch left to undo."
    else:
        is_an_id = given.isdecimal() and len(given) < 18
        change = own.filter(pk=int(given)).first() if is_an_id else None
        cause = f"There is no change {clip(given, 40)!r}."
    if change is None:
        remedy = "The changes tool lists your ids." if caller else f"`{program.NAME} changes` lists the ids."
        raise BridgeError("change_not_found", cause, remedy, status=404)
    return change


def without_parts(changes: QuerySet[Change]) -> QuerySet[Change]:
    """Leave out the changes for which a task's change stands."""
    wholes = Change.objects.filter(task_id=OuterRef("task_id"), pk__gt=OuterRef("pk")).exclude(parts=[])
    return changes.filter(Q(task_id="") | ~Exists(wholes))


def with_parts(change: Change) -> list[Change]:
    """List a change and those that it stands for, newest first. One that has been deleted makes the whole too old."""
    if not change.parts:
        return [change]
    parts = list(Change.objects.filter(task_id=change.task_id, pk__lt=change.pk))
    if {part.pk for part in parts} != set(change.parts):
        change.kept_bytes = None
    return [change, *parts]


def since(first: Change, caller: Caller | None) -> list[Change]:
    """List a change and the later ones, newest first, without those that an undo among them has cancelled."""
    start = min(first.parts, default=first.pk)
    later = Change.objects.defer("steps", "files").filter(pk__gte=start)
    if caller:
        later = later.filter(Q(client_id=caller.id) | Q(cause=Cause.UNDO))
    changes = [change for change in later if min(change.parts, default=start) >= start]
    left = {change.pk: change for change in changes}
    for change in changes:
        if change.undid and change.pk in left:
            is_anothers = caller is not None and change.client_id != caller.id
            if is_anothers or left.keys() >= set(change.undid):
                for pk in (change.pk, *change.undid):
                    left.pop(pk, None)
    return list(left.values())


def mark(ids: list[int], *, undone: bool) -> None:
    """Mark changes as undone or as standing. Whatever an undo among them took back goes the other way."""
    for pk in sorted(ids, reverse=undone):
        Change.objects.filter(pk=pk).update(undone_at=timezone.now() if undone else None)
        undid = Change.objects.filter(pk=pk).values_list("undid", flat=True).first()
        if undid:
            mark(undid, undone=not undone)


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
