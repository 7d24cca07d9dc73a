"""Undoing changes, as `undo_plan` works it out. An undo is a change too, and so can be undone."""

import logging
from contextlib import suppress
from functools import partial

from django.db import transaction
from django.urls import reverse

from hermesbridge import notifications
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, encodable
from tools.changes import (
    approval,
    checkpoints,
    git_rescue,
    journal,
    recorder,
    retention,
    standing,
    states,
    summary,
    timeline,
)
from tools.changes.states import PathState, Step
from tools.changes.store import MissingContent, Store
from tools.fs import disk, safe_open
from tools.fs.disk import FOLDER, LINK, FileWrite
from tools.fs.paths import folders_above, is_inside
from tools.models import Change
from tools.models.changes import Cause, Checkpoint
from tools.undo import undo_plan, undo_rights
from tools.undo.reversal import Conflict
from tools.undo.undo_plan import UndoPlan, UndoRequest

logger = logging.getLogger(__name__)

OWNER = "owner"
MAX_NAMED_CONFLICTS = 20

_UNDER_WAY = "undo"
"""The token that holds an undo's contents until it has its own."""


class PathsNeeded(BridgeError):
    """The refusal to take back a change that had no witness, unless its paths are named."""

    def __init__(self, preview: UndoPlan, caller: Caller | None) -> None:
        self.preview = preview
        files = [f"{file['path']} ({file['action']})" for file in preview.files]
        files += [f"{path} (conflict)" for path in preview.conflicting_paths]
        cause = (
            f"Nobody can tell who wrote the files of {preview.unwitnessed[0]}, and the owner may have. "
            f"Nothing was undone. It holds: {summary.names(files, most=summary.MAX_FILES)}."
        )
        remedy = f"Name those to take back, {'in paths' if caller else 'each with --path'}."
        super().__init__("paths_needed", cause, remedy, status=409)


def preview(request: UndoRequest, caller: Caller | None = None) -> UndoPlan:
    """Work out what an undo would write, and what it could not. It raises whatever else the undo would."""
    checkpoints.close_overdue_now()
    with (
        journal.locked(for_owner=caller is None),
        undo_plan.naming_the_next(request, caller),
        recorder.storing() as store,
    ):
        return undo_plan.plan(request, caller, store)


def undo(
    request: UndoRequest, caller: Caller | None = None, *, seal: str | None = None, approved: str = ""
) -> UndoPlan:
    """Take back what is asked for, all or none.

    A caller reaches only its own changes. With none, the owner reaches everyone's. `approved` is the seal of the
    owner's yes to a caller's undo that brings back what other programs run unasked.
    """
    checkpoints.close_overdue_now()
    with journal.locked(for_owner=caller is None):
        with undo_plan.naming_the_next(request, caller), recorder.storing() as store:
            planned = undo_plan.plan(request, caller, store)
            if seal not in (None, planned.seal):
                cause = "More has changed since that preview, so nothing was undone."
                raise BridgeError("file_changed", cause, "Look at the new preview.", status=409)
            if planned.unwitnessed and not request.paths:
                raise PathsNeeded(planned, caller)
            if planned.conflicts and not (request.skip_conflicts and planned.shares):
                raise _conflicts(planned, caller)
            _keep_what_is_replaced(planned.steps, store)
        with recorder.storing() as store:
            try:
                _write(planned, caller, store, approved)
            except MissingContent:
                raise undo_plan.expired(planned.first) from None
        _clear_away(planned)
        retention.keep_within_size()
    return planned


def done_under(seal: str) -> Change | None:
    """Find the undo that carried out this very preview, if it stands."""
    return Change.objects.filter(fingerprint=seal, cause=Cause.UNDO, undone_at=None).first() if seal else None


def latest_undo_of(change: Change) -> Change | None:
    ids = {change.pk, *change.parts}
    later = Change.objects.filter(cause=Cause.UNDO, pk__gt=change.pk).only("undid", "client_name", "at")
    return next((each for each in later.iterator() if ids.intersection(each.undid)), None)


def _conflicts(planned: UndoPlan, caller: Caller | None) -> BridgeError:
    cause, remedy = explain(planned.conflicts[0], planned, caller)
    others = planned.conflicting_paths[1:]
    if others:
        cause += f" These cannot go back either: {summary.names(others, most=MAX_NAMED_CONFLICTS)}."
    if planned.files:
        option = "skip_conflicts" if caller else "--skip-conflicts"
        remedy += f" To take back only the rest ({len(planned.files):,}), repeat this with {option}."
    return BridgeError("file_changed", f"{cause} Nothing was undone.", remedy, status=409)


def explain(conflict: Conflict, planned: UndoPlan, caller: Caller | None) -> tuple[str, str]:
    """Give a conflict's cause and remedy."""
    path = clip(encodable(conflict.path), 500)
    if conflict.reason:
        return f"{path} {conflict.reason}.", conflict.remedy
    change = next((share.change for share in planned.offered if conflict.step in share.steps), planned.first)
    other = _later_change(conflict, change, planned)
    if other:
        is_theirs = caller is not None and other.client_id != caller.id
        what = other.cause if is_theirs else clip(other.origin, 100)
        cause = f"{path} has changed since {change}, in {other} ({what}, by {other.client_name})."
        if is_theirs:
            return cause, f"Ask the owner to undo {other} first, or reverse this one with a new patch."
        return cause, f"Undo {other} first, or take back everything since {min(change.pk, other.pk)} at once."
    for point in Checkpoint.objects.all():
        if any(is_inside(conflict.path, top) for top in point.roots):
            running = f"{point.cause} {point.cause_id} (by {point.client_name})"
            cause = f"{path} has changed since {change}, perhaps by {running}, which still runs."
            return cause, "Try again once that has ended."
    cause = f"{path} has changed since {change}, by an edit that is on no record here."
    return cause, f"Keep that edit, and reverse this change {'with a new patch' if caller else 'by hand'}."


def _later_change(conflict: Conflict, change: Change, planned: UndoPlan) -> Change | None:
    undoing = {share.change.pk for share in planned.offered}
    later = timeline.of_known_cause(Change.objects.filter(pk__gt=conflict.step.order[0], undone_at=None))
    for other in later.iterator(20):
        is_spent = other.undid and min(other.undid) > change.pk
        if other.pk in undoing or is_spent or standing.unit_of(conflict.path) in other.undone_paths:
            continue
        if any(step.path == conflict.path and step.order > conflict.step.order for step in timeline.steps_of(other)):
            return other
    return None


def _keep_what_is_replaced(steps: list[Step], store: Store) -> None:
    """Keep what a redo would need, apart from a protected file in which a client put a password."""
    store.release(_UNDER_WAY)
    store.hold(_UNDER_WAY, states.kept_files(steps))
    for step in steps:
        if step.before and step.before.is_file and not store.has(step.before.digest):
            if not undo_rights.is_clients_own(step.path, step.before):
                with safe_open.open_file(step.path) as file:
                    store.put(file)


def _write(planned: UndoPlan, caller: Caller | None, store: Store, approved: str) -> None:
    steps, record = planned.steps, _record_of(planned, caller)
    writes = [_write_of(step, store) for step in steps]
    if caller:
        approval.require_approval(writes, approved, removals_count=False)
    with journal.transaction(writes, git_locks=planned.reversal.git_locks) as entry:
        record.token = entry.token
        for path, digest in planned.reversal.relied_on.items():
            if path not in planned.reversal.steps and disk.digest_of(path) != digest:
                raise journal.changed_meanwhile(path)
        with recorder.storing() as holding:
            steps += git_rescue.steps_for(steps, holding)
            holding.hold(record.token, states.kept_files(steps))
            holding.release(_UNDER_WAY)
        with transaction.atomic():
            recorder.save(record, steps)
            standing.mark_undone(record.took_back)
    planned.record_id = record.pk
    if record.flag:
        url = reverse("admin:tools_change_change", args=[record.pk])
        notifications.notify("change_flagged", record.pk, record.client_name, record.flag, url)


def _record_of(planned: UndoPlan, caller: Caller | None) -> Change:
    ids = [change.pk for change in planned.changes]
    client_id, client_name = (caller.id, caller.name) if caller else (None, OWNER)
    record = Change(cause=Cause.UNDO, client_id=client_id, client_name=client_name, fingerprint=planned.seal)
    if {planned.first.pk, *planned.first.parts} >= set(ids):
        record.label = f"of change {planned.first.pk}"
    else:
        record.label = f"of {len(ids)} changes, from {ids[-1]} on"
    record.undid, record.took_back, record.roots = ids, standing.taken_by(planned.shares), planned.roots
    record.overlapped = any(change.overlapped for change in planned.changes)
    lenders = [change for change in planned.changes if change.git_folders]
    if lenders:
        record.git_folders = sorted({folder for change in lenders for folder in change.git_folders})
        record.roots = sorted({*record.roots, *(root for change in lenders for root in change.roots)})
    if caller and planned.unwitnessed and planned.files:
        names = summary.names([file["path"] for file in planned.files])
        record.flag = (
            f"{caller.name} undid {names}, which may have held your own work. Undoing this change brings that back."
        )
    return record


def _write_of(step: Step, store: Store) -> FileWrite:
    before, after = _node(step.before, store), _node(step.after, store)
    if isinstance(after, disk.Folder) and not after.attributes and not summary.is_folder(step.before):
        after = disk.Folder(after.mode)  # With none on record, it gets the attributes that are handed down.
    return FileWrite(step.path, before, after)


def _node(state: PathState | None, store: Store) -> disk.DiskNode | None:
    if state is None:
        return None
    if state.digest == FOLDER:
        return disk.Folder(state.mode, state.attributes)
    if state.digest.startswith(LINK):
        return disk.Symlink(state.digest.removeprefix(LINK))
    chunks = partial(store.chunks, state.digest) if state.is_file else list
    return disk.StoredFile(state.digest, state.mode, chunks, state.attributes)


def _clear_away(planned: UndoPlan) -> None:
    """Move or remove what alone kept some folders from going. The undo has landed, so a failure here is not its own."""
    for folder, earlier in planned.reversal.carried.items():
        try:
            disk.rename(folder, earlier)
        except OSError as error:
            logger.warning("%s stays, since it could not be moved back: %s", folder, error)
            planned.reversal.left.append(folder)
    for folder in planned.reversal.rebuildable:
        try:
            disk.remove_tree(folder)
        except OSError as error:
            logger.warning("%s stays, since it could not be removed: %s", folder, error)
            planned.reversal.left.append(folder)
    for folder, name in list(planned.reversal.set_aside.items()):
        try:
            disk.rename(folder, name)
        except OSError as error:
            logger.warning("%s stays, since it could not be renamed: %s", folder, error)
            planned.reversal.left.append(folder)
            del planned.reversal.set_aside[folder]
    steps = planned.reversal.steps
    gone = [*planned.reversal.carried, *planned.reversal.rebuildable, *planned.reversal.set_aside]
    above = {path for folder in gone for path in folders_above(folder) if path in steps}
    for folder in sorted(above, reverse=True):
        if steps[folder].after is None:
            with suppress(OSError):
                disk.remove_if_empty(folder)
