"""Recording a change on the timeline, with the contents that its undo needs.

A patch is recorded by `record_patch`. A command's checkpoint and an undo call `save`, and then `announce`. A patch
and an undo do so under `journal.locked`.
"""

import io
import logging
import os
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import DatabaseError, transaction

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.storage import data_folder
from tools.access import client_written_secrets
from tools.access.paths import PathAccess
from tools.changes import flags, journal, retention, states, store, summary
from tools.changes.states import PathState, Step
from tools.changes.store import Store
from tools.fs import disk
from tools.fs.disk import FileContent, FileWrite
from tools.fs.paths import deepest_holder
from tools.git import repository
from tools.models import Change

logger = logging.getLogger(__name__)

# A row takes room too, so that many small changes are bounded as well.
LEAST_KEPT_BYTES = 4096

_BYTES_OF_A_STEP = 300


def record_patch(
    caller: Caller, steps: Sequence[FileWrite], *, files: list[dict[str, Any]] | None, fingerprint: str
) -> Change:
    """Write a patch's files through the journal, all or none, and record the change."""
    roots = _roots_of(steps)
    require_present(roots)
    steps = journal.with_folders(steps)
    change = Change(client_id=caller.id, client_name=caller.name, fingerprint=fingerprint, files=files)
    change.task_id = caller.task_id
    for step in steps:
        client_written_secrets.add_those_in(step.path, step.after)
    with journal.transaction(steps) as entry:
        change.token, change.roots = entry.token, roots
        made = _stored(steps, change.token, (0, 0))
        save(change, [step for step in made if not states.same(step.before, step.after)])
    announce(change, [step.path for step in made])
    return change


def add_to(change: Change, writes: Sequence[FileWrite]) -> None:
    """Write files through the journal, as the last steps of a command's change, so that one undo takes back all."""
    steps = [Step.from_json(step) for step in change.steps]
    newest, moment = max(step.order for step in steps)
    writes = journal.with_folders(writes)
    with journal.transaction(writes, needs_record=False):
        steps += _stored(writes, change.token, (newest, moment + 1))
        change.roots, change.files = sorted({*change.roots, *_roots_of(writes)}), None
        save(change, steps)


def _roots_of(writes: Sequence[FileWrite]) -> list[str]:
    every_root = [root.real for root in PathAccess(None).every_root]
    return sorted({deepest_holder(write.path, every_root, "") for write in writes} - {""})


def _stored(writes: Sequence[FileWrite], token: str, order: tuple[int, int]) -> list[Step]:
    """Give the steps of writes that have just been made. The store holds their contents under a token."""
    with storing() as opened:
        for node in (node for write in writes for node in (write.before, write.after)):
            if isinstance(node, FileContent):
                opened.put(io.BytesIO(node.data))
        made = [Step(order, write.path, _state(write.before), _written(write)) for write in writes]
        opened.hold(token, states.kept_files(made))
    return made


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
    retention.keep_within_size()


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
    return None if node is None else states.of_node(node)


def _written(step: FileWrite) -> PathState | None:
    """Give the state that a step left, with the mode and attributes that the system gave to something new."""
    state, status = _state(step.after), disk.status_of(step.path)
    if state is None:
        if status and isinstance(step.before, disk.Folder):  # It held something else too, and so stayed.
            return _state(step.before)
        return None
    if status and not isinstance(step.after, disk.Symlink):
        mode = stat.S_IMODE(status.st_mode) if state.mode is None else state.mode
        return state._replace(mode=mode, attributes=disk.attributes_at(step.path))
    return state
