"""The background work of the timeline: the first snapshot of each root, and what had to wait."""

import asyncio
import json
import logging
import sqlite3
from contextlib import suppress
from typing import NamedTuple

from django.db import DatabaseError

from hermesbridge.background import supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib.notifier import listening
from hermesbridge.models import bridge_settings
from hermesbridge.storage import data_folder
from tools.changes import checkpoints, gap_question, journal, locks, retention, states, store
from tools.models import Root, workbench_settings
from tools.scanner import scanner
from tools.scanner.protocol import ScanStatus

logger = logging.getLogger(__name__)

CHECK_SECONDS = 5
SLICE_SECONDS = 0.3
SWEEP_SECONDS = 2


async def take_first_snapshots() -> None:
    """Index each writable root once commands are allowed, so that the first command need not wait."""
    taken: set[str] = set()
    with listening(supervisor.config_changed) as listener:
        while True:
            wanted = _wanted()
            taken &= set(wanted)
            waiting = [top for top in wanted if top not in taken]
            if not waiting:
                await listener.wait()
            elif await checkpoints.pool(_advance, waiting[0]):
                taken.add(waiting[0])
            else:
                await asyncio.sleep(checkpoints.PAUSE_SECONDS)


async def catch_up() -> None:
    """Finish what waited for a folder to come back or for room on the disk, and free what is no longer needed."""
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        if journal.waiting_files():
            await journal.pool(journal.recover)
        await checkpoints.pool(retention.free_space, SWEEP_SECONDS)
        if checkpoints.has_overdue():
            await checkpoints.close_overdue()


class Snapshot(NamedTuple):
    progress: str
    """How far it has come, if it is under way."""
    gaps: str
    """What it does not keep."""


def of_roots() -> dict[str, Snapshot]:
    """Tell of the snapshot of each writable root that has one."""
    rows = {}
    with suppress(OSError, sqlite3.Error):
        if store.file_in(data_folder.path()).exists():
            with store.opened(data_folder.path()) as opened:
                rows = {top: rest for top, *rest in opened.sql("SELECT top, status, done, total, gaps FROM trees")}
    return {top: _snapshot(top, *rows[top]) for top in _wanted() if top in rows}


def _snapshot(top: str, status: str, done: int, total: int, gaps: str) -> Snapshot:
    if status == ScanStatus.SCANNING:
        return Snapshot(f"Its snapshot is being taken: {done:,} of {total:,} files and folders so far.", "")
    named, count = json.loads(gaps or "[{}, 0]")
    lasting = {path: reason for path, reason in named.items() if reason != states.NOT_COPIED}
    return Snapshot("", gap_question.in_words(top, lasting, count - len(named) + len(lasting)) if lasting else "")


def gaps() -> dict[str, str]:
    """Say of each root whose snapshot is under way how far it is, and of each where gaps are accepted what they are."""
    accepted = set(Root.objects.filter(partial_undo=True).values_list("resolved", flat=True))
    said = {}
    for top, snapshot in of_roots().items():
        if snapshot.progress:
            said[top] = snapshot.progress
        elif snapshot.gaps and top in accepted:
            said[top] = f"Work with no witness runs there, though undo keeps no copy of: {snapshot.gaps}."
    return said


def _wanted() -> list[str]:
    is_open = workbench_settings().allow_exec and not bridge_settings().read_only
    return checkpoints.writable_roots() if is_open else []


def _advance(top: str) -> bool:
    """Scan for one slice, and tell whether that was the last. After a failure, the next command tries again."""
    try:
        if not checkpoints.obstacle(top):
            with locks.roots_of([top]):
                return scanner.scan(top, begins=True, seconds=SLICE_SECONDS).status != ScanStatus.SCANNING
    except (BridgeError, DatabaseError, OSError) as error:
        logger.warning("The first snapshot of %s waits for a command: %s", top, error)
    return True
