"""Putting a change on the timeline, with the data that undo needs. All of it happens under `journal.locked`."""

import io
import logging
import os
import sqlite3
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from django.db import DatabaseError, transaction

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.registry import Registry
from hermesbridge.storage import data_folder
from tools.access import clients_own, secret_content
from tools.access.paths import PathAccess
from tools.changes import describing, earlier_format, git_files, journal, keeping, states, store, swapping
from tools.changes.states import State, Step
from tools.changes.store import Store
from tools.fs import disk
from tools.fs.disk import Content, FileWrite
from tools.fs.paths import is_inside
from tools.models import Change

logger = logging.getLogger(__name__)

listeners: Registry[Callable[[Change, list[str]], str | None]] = Registry("path_access")
"""Each is called with every new change but an owner's undo, and its paths. A sentence that it gives is the `flag`."""

# A row takes room too, so that many small changes are bounded as well.
LEAST_KEPT_BYTES = 4096


def write(
    caller: Caller, steps: Sequence[FileWrite], *, files: list[dict[str, Any]], diff: str, fingerprint: str
) -> Change:
    """Write a patch's files through the journal, all or none, and record the change."""
    every_root = [root.real for root in PathAccess(None).every_root]
    holders = ([root for root in every_root if is_inside(step.path, root)] for step in steps)
    roots = sorted({max(found, key=len) for found in holders if found})
    require_present(roots)
    steps = swapping.with_folders(steps)
    change = Change(client_id=caller.id, client_name=caller.name, fingerprint=fingerprint, files=files, diff=diff)
    change.task_id = caller.task_id
    for step in steps:
        if isinstance(step.after, Content):
            clients_own.add(step.path, secret_content.in_data(step.path, step.after.data))
    with journal.transaction(steps) as entry:
        change.token, change.roots = entry.token, roots
        with storing() as opened:
            for node in (node for step in steps for node in (step.before, step.after)):
                if isinstance(node, Content):
                    opened.put(io.BytesIO(node.data))
            made = [Step((0, 0), step.path, _state(step.before), _written(step)) for step in steps]
            opened.hold(change.token, states.kept_files(made))
        save(change, [step for step in made if not states.same(step.before, step.after)])
    announce(change, [step.path for step in made])
    return change


def repeated(caller: Caller, fingerprint: str) -> Change | None:
    """Find the same patch by the same client, if its files are still as it left them."""
    first = Change.objects.defer("diff").filter(fingerprint=fingerprint, client_id=caller.id, undone_at=None).first()
    steps = steps_of(first) if first else []
    stands = all(disk.digest_of(step.path) == (step.after and step.after.digest) for step in steps)
    return first if steps and stands else None


def steps_of(change: Change) -> list[Step]:
    if earlier_format.is_used_by(change):
        return earlier_format.steps_of(change)
    steps = map(Step.from_json, change.steps)
    return [step if step.was_scanned else step._replace(order=(change.pk, 0)) for step in steps]


def save(change: Change, steps: Sequence[Step], named: Sequence[str] = ()) -> None:
    """Store a change whose contents the store already holds. One with no steps is named by other paths."""
    if change.files is None:
        files = describing.files(steps)
        change.files, change.more_files = files[: describing.MAX_FILES], len(files[describing.MAX_FILES :])
    paths = [file["path"] for file in change.files] or list(named)
    change.project, change.summary = describing.project_and_summary(paths, change.roots)
    change.steps = [step.as_json() for step in steps]
    rows = LEAST_KEPT_BYTES + 300 * len(steps) + len(change.diff.encode())
    change.kept_bytes = sum(states.kept_files(steps).values()) + rows if steps else 0
    change.holds_history = any(step.before and git_files.is_object(step.path) for step in steps)
    change.save()


def announce(change: Change, paths: list[str]) -> None:
    """Do what follows a change. It has landed, so a failure here is not its own."""
    flags = []
    for listener in listeners:
        try:
            flags.append(listener(change, paths))
        except Exception:
            logger.exception("%s failed on %s.", listener.__name__, change)
    change.flag = " ".join(filter(None, flags))
    if change.flag:
        with suppress(DatabaseError), transaction.atomic():
            change.save(update_fields=["flag"])
    keeping.keep_within_size()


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


def _state(node: disk.Node | None) -> State | None:
    return State(node.digest, node.mode, len(node.data) if isinstance(node, Content) else 0) if node else None


def _written(step: FileWrite) -> State | None:
    """Give the state that a step left, with the mode that the system gave to something new."""
    state, status = _state(step.after), disk.status_of(step.path)
    if state is None:
        return _state(step.before) if status and isinstance(step.before, disk.Folder) else None
    if state.mode is None and status and not isinstance(step.after, disk.Link):
        return state._replace(mode=stat.S_IMODE(status.st_mode))
    return state
