"""Versions before 0.3 copied files into the undo store that are protected now. The first start takes those out."""

import logging
import sqlite3
from pathlib import Path

from hermesbridge.errors import BridgeError
from hermesbridge.storage import backups, data_folder, database
from tools.access import secret_content
from tools.access.paths import PathAccess
from tools.changes import diffs, journal, retention, states, store, summary, timeline
from tools.changes.states import Step
from tools.changes.store import Store
from tools.models import Change
from tools.models.changes import Checkpoint
from tools.models.commands import FlaggedFile

logger = logging.getLogger(__name__)

_DONE = "purged"


def purge_once() -> None:
    """Purge, unless that has been done. What a task's open checkpoint still needs waits for the next start."""
    if (data_folder.path() / _DONE).exists():
        return
    try:
        with journal.locked():
            is_swept = True
            if Change.objects.exists() or store.file_in(data_folder.path()).exists():
                is_swept = _purge()
            if is_swept and not Checkpoint.objects.exists():
                (data_folder.path() / _DONE).touch(mode=0o600)
    except (BridgeError, OSError, sqlite3.Error) as error:
        logger.error("Secrets could not be taken out of the undo data, which the next start tries again: %s", error)


def unpurged_backups() -> list[Path]:
    """List the backups of upgrades that were taken before the purge."""
    every = sorted((data_folder.path() / backups.UPGRADES).glob("before-*"))
    return [backup for backup in every if not (backup / _DONE).exists()]


def _purge() -> bool:
    """Purge, and tell whether all is deleted, which a backup that is being taken prevents."""
    path_access = PathAccess(None)
    for pk in list(Change.objects.filter(kept_bytes__gt=0).values_list("pk", flat=True)):
        with store.opened(data_folder.folder()) as opened:
            _purge_change(Change.objects.get(pk=pk), path_access, opened)
    for flagged in FlaggedFile.objects.exclude(held=""):
        FlaggedFile.objects.filter(pk=flagged.pk).update(held=secret_content.without_secrets(flagged.held))
    in_use = {top for tops in Checkpoint.objects.values_list("roots", flat=True) for top in tops}
    with store.opened(data_folder.folder()) as opened:
        # Each snapshot is taken anew in any case, by today's rules.
        for (top,) in opened.sql("SELECT top FROM trees WHERE top IS NOT NULL").fetchall():
            if top not in in_use:
                opened.drop_tree(top)
        retention.sweep_all(opened)
        is_swept = not opened.needs_a_sweep()
    with store.opened(data_folder.folder()) as opened:  # Deleted rows linger in the file and in its log.
        opened.sql("VACUUM")
        opened.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    database.checkpoint()
    return is_swept


def _purge_change(change: Change, path_access: PathAccess, opened: Store) -> None:
    steps = timeline.steps_of(change)
    secret = sorted({step.path for step in steps if _holds_a_secret(step, path_access, opened)})
    if not secret:
        return
    kept = [step for step in steps if step.path not in secret]
    opened.release(change.token)
    opened.hold(change.token, states.kept_files(kept))
    names = summary.names(secret, change.roots)
    Change.objects.filter(pk=change.pk).update(
        steps=[step.as_json() for step in kept],
        kept_bytes=change.kept_bytes if kept else 0,
        note=f"{change.note} These are protected now, so their copies were deleted: {names}.".strip(),
    )


def _holds_a_secret(step: Step, path_access: PathAccess, opened: Store) -> bool:
    files = [state for state in (step.before, step.after) if state and state.is_file]
    if files and path_access.hides(step.path) and not path_access.shuts(step.path):
        return True
    return any(path_access.secrets_in(step.path, diffs.searched_content(state, opened)) for state in files)
