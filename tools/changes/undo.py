"""Undoing changes. An undo is a change too, and so can be undone."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from django.db import transaction

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import client_written_secrets, paths, switches
from tools.access.paths import PathAccess
from tools.changes import approval, journal, recorder, retention, states, summary, timeline
from tools.changes.reversal import Reversal, UndoConflict, require_a_checked_state, reverse
from tools.changes.states import PathState, Step
from tools.changes.store import MissingContent, Store
from tools.fs import disk, safe_open
from tools.fs.disk import FOLDER, LINK, FileWrite
from tools.fs.paths import deepest_holder, fold, is_inside
from tools.models import Change
from tools.models.changes import Cause, Checkpoint

OWNER = "owner"


@dataclass
class Undo:
    """What an undo did, or would do."""

    first: Change
    """The change that was named."""
    changes: list[Change]
    """All that it takes back, newest first."""
    reversal: Reversal
    roots: list[str]
    record_id: int = 0
    """The id of the undo's own change, once it is done."""
    flag: str = ""

    @property
    def is_of_one_patch(self) -> bool:
        return [change.cause for change in self.changes] == [Cause.PATCH]

    @property
    def files(self) -> list[dict[str, str]]:
        listed = summary.files(self.reversal.steps)
        return [file | {"action": "delete" if file["action"] == "delete" else "restore"} for file in listed]

    @property
    def note(self) -> str:
        """Say what stays as it is, and what else its reader should know."""
        notes = [self.flag]
        if self.reversal.left:
            notes.append(f"These stay, since no change accounts for them: {summary.names(self.reversal.left)}.")
        shared = [str(change) for change in self.changes if change.overlapped]
        if shared:
            notes.append(f"Other work overlapped {summary.names(shared)}, and part of that may go back too.")
        if self.reversal.keeps_objects:
            notes.append("New git objects stay, since undo never removes one.")
        return clip(" ".join([*notes, summary.notes_of(self.changes)]).strip(), 3000)

    @property
    def seal(self) -> str:
        """Give a digest of the changes and paths, by which a preview is known to be still true."""
        what = [change.pk for change in self.changes], [step.path for step in self.reversal.steps]
        return hashlib.sha256(json.dumps(what).encode()).hexdigest()


def preview(change_id: str | int, *, since: bool) -> Undo:
    """Work out what the owner's undo would do. It raises whatever that would."""
    with journal.locked(for_owner=True), recorder.storing() as store:
        return _plan(change_id, None, since, store)


def undo(
    change_id: str | int | None = None,
    caller: Caller | None = None,
    *,
    since: bool = False,
    seal: str | None = None,
    approved: str = "",
) -> Undo:
    """Take back a change, by default the newest patch, and with `since` all later ones too, all or none.

    A caller reaches only its own changes. With none, the owner reaches everyone's. `approved` is the seal of the
    owner's yes to a caller's undo that brings back what other programs run unasked.
    """
    with journal.locked(for_owner=caller is None):
        with recorder.storing() as store:
            planned = _plan(change_id, caller, since, store)
            if seal not in (None, planned.seal):
                cause = "More has changed since that preview, so nothing was undone."
                raise BridgeError("file_changed", cause, "Look at the new preview.", status=409)
            _keep_what_is_replaced(planned.reversal.steps, store)
        with recorder.storing() as store, _as_expired(planned.first):
            _write(planned, caller, store, approved)
        retention.keep_within_size()
    return planned


def _plan(change_id: str | int | None, caller: Caller | None, since: bool, store: Store) -> Undo:
    first = timeline.find(change_id, caller)
    if since:
        changes = timeline.since(first, caller)
    else:
        changes = [change for change in timeline.with_parts(first) if not change.undone_at]
    if all(change.parts and change.kept_bytes is not None for change in changes):
        raise BridgeError("already_undone", f"{first} has been undone already.", "Nothing more is needed.", status=409)
    if caller:
        switches.may_patch(caller)
    steps: dict[Step, Change] = {}
    for change in changes:
        if change.kept_bytes is None:
            raise _expired(change)
        own = timeline.steps_of(change)
        steps |= dict.fromkeys(own, change)
        if caller:
            _require_allowed(PathAccess(caller), change, own)
    if not steps:
        cause = f"Nothing of {first} is covered, so nothing was undone. {clip(first.note, 1000)}"
        raise BridgeError("not_covered", cause.strip(), "Restore it by other means.", status=409)
    roots = _require_roots(steps)
    try:
        reversal = reverse(list(steps), store)
    except UndoConflict as conflict:
        raise _explain(conflict, steps[conflict.step], changes, caller) from None
    for step in reversal.steps:
        if step.after and step.after.is_file and not store.has(step.after.digest):
            raise _expired(next(change for each, change in steps.items() if each.path == step.path))
    if caller:
        with _as_expired(first):
            require_a_checked_state(reversal.steps, changes, store)
    return Undo(first, changes, reversal, roots)


def _require_allowed(path_access: PathAccess, change: Change, steps: list[Step]) -> None:
    """A command may change links and git's files, which no patch may, and so its undo may too."""
    own_files, folders = [fold(path) for path in paths.bridge_files()], set()
    for step in steps:
        state = step.after or step.before
        is_plain = all(each is None or each.is_file for each in (step.before, step.after))
        is_closed = path_access.shuts(step.path, summary.is_folder(state)) and not _is_clients_own(step.path, state)
        if is_closed or any(is_inside(fold(step.path), own) for own in own_files):
            cause = f"{clip(step.path, 300)} is protected, so nothing was undone."
            raise BridgeError("protected_path", cause, "The owner can undo it in the admin.", status=403)
        if change.cause == Cause.PATCH and is_plain and os.path.realpath(step.path) == step.path:
            paths.locate_to_write(path_access, step.path)
        if any(is_inside(step.path, folder) for folder in change.git_folders):
            folders.update(set(change.roots) - set(change.git_folders))  # These gave the right to write there.
        else:
            folders.add(os.path.dirname(step.path))
    roots = [root.real for root in path_access.every_root]
    for folder in folders:
        # It may not be a folder just now, so its root answers for it.
        root = deepest_holder(folder, roots, folder)
        paths.require_writable(path_access.locate(root), folder)


def _is_clients_own(path: str, state: PathState | None) -> bool:
    return state is not None and client_written_secrets.has(path, state.digest)


def _require_roots(steps: dict[Step, Change]) -> list[str]:
    """Give the folders that hold these steps, and refuse if one has gone that the undo itself does not bring back."""
    current, roots = [root.real for root in PathAccess(None).every_root], set()
    for step, change in steps.items():
        folder = os.path.dirname(step.path)
        roots.add(deepest_holder(folder, change.roots or current, folder))
    recorder.require_present(sorted(roots - {step.path for step in steps}))
    return sorted(roots)


def _explain(conflict: UndoConflict, change: Change, undoing: list[Change], caller: Caller | None) -> BridgeError:
    path = clip(conflict.path, 500)
    later = Change.objects.filter(pk__gt=conflict.step.order[0], undone_at=None)
    for other in later.exclude(pk__in=[each.pk for each in undoing][:5000]).iterator(20):
        own = (step for step in timeline.steps_of(other) if step.order > conflict.step.order)
        is_spent = other.undid and min(other.undid) > change.pk
        if not is_spent and any(step.path == conflict.path for step in own):
            is_theirs = caller is not None and other.client_id != caller.id
            what = other.cause if is_theirs else clip(other.origin, 100)
            cause = f"{path} has changed since {change}, in {other} ({what}, by {other.client_name})."
            if is_theirs:
                remedy = f"Ask the owner to undo {other} first, or reverse this one with a new patch."
            else:
                remedy = f"Undo {other} first, or take back everything since {min(change.pk, other.pk)} at once."
            return BridgeError("file_changed", f"{cause} Nothing was undone.", remedy, status=409)
    for point in Checkpoint.objects.all():
        if any(is_inside(conflict.path, top) for top in point.roots):
            running = f"{point.cause} {point.cause_id} (by {point.client_name})"
            cause = f"{path} has changed since {change}, perhaps by {running}, which still runs. Nothing was undone."
            return BridgeError("file_changed", cause, "Try again once that has ended.", status=409)
    cause = f"{path} has changed since {change}, by an edit that is on no record here. Nothing was undone."
    return BridgeError("file_changed", cause, "Keep that edit, and reverse this change with a new patch.", status=409)


def _keep_what_is_replaced(steps: list[Step], store: Store) -> None:
    """Keep what a redo would need, apart from a protected file in which a client put a password."""
    for step in steps:
        if _is_clients_own(step.path, step.before):
            continue
        if step.before and step.before.is_file and not store.has(step.before.digest):
            with safe_open.open_file(step.path) as file:
                store.put(file)


def _write(planned: Undo, caller: Caller | None, store: Store, approved: str) -> None:
    steps, ids = planned.reversal.steps, [change.pk for change in planned.changes]
    client_id, client_name = (caller.id, caller.name) if caller else (None, OWNER)
    record = Change(cause=Cause.UNDO, client_id=client_id, client_name=client_name)
    if {planned.first.pk, *planned.first.parts} >= set(ids):
        record.label = f"of change {ids[0]}"
    else:
        record.label = f"of {len(ids)} changes, from {ids[-1]} on"
    record.undid, record.roots = ids, planned.roots
    record.overlapped = any(change.overlapped for change in planned.changes)
    lenders = [change for change in planned.changes if change.git_folders]
    if lenders:
        record.git_folders = sorted({folder for change in lenders for folder in change.git_folders})
        record.roots = sorted({*record.roots, *(root for change in lenders for root in change.roots)})
    writes = [FileWrite(step.path, _node(step.before, store), _node(step.after, store)) for step in steps]
    if caller:
        approval.require_approval(writes, approved, removals_count=False)
    with journal.transaction(writes) as entry:
        record.token = entry.token
        with recorder.storing() as holding:
            holding.hold(record.token, states.kept_files(steps))
        with transaction.atomic():
            recorder.save(record, steps)
            timeline.mark(ids, undone=True)
    if caller:
        recorder.announce(record, [step.path for step in steps])
    planned.record_id, planned.flag = record.pk, record.flag


def _node(state: PathState | None, store: Store) -> disk.DiskNode | None:
    if state is None:
        return None
    if state.is_file:
        return disk.StoredFile(state.digest, state.mode, partial(store.chunks, state.digest))
    if state.digest == FOLDER:
        return disk.Folder(state.mode)
    return disk.Symlink(state.digest.removeprefix(LINK))


@contextmanager
def _as_expired(change: Change) -> Iterator[None]:
    try:
        yield
    except MissingContent:
        raise _expired(change) from None


def _expired(change: Change) -> BridgeError:
    cause = f"The undo data of {change} is no longer kept, so nothing was undone."
    return BridgeError("undo_expired", cause, "Reverse it with a new patch.", status=410)
