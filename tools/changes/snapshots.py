"""The background work of the timeline: the first snapshot of each root, and what had to wait."""

import asyncio
import logging
import sqlite3
from contextlib import suppress

from django.db import DatabaseError

from hermesbridge.background import supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib.notifier import listening
from hermesbridge.models import bridge_settings
from hermesbridge.storage import data_folder
from tools.changes import checkpoints, journal, locks, store
from tools.models import workbench_settings
from tools.scanner import scanner
from tools.scanner.protocol import ScanStatus

logger = logging.getLogger(__name__)

CHECK_SECONDS = 5
SLICE_SECONDS = 0.3
TOO_LARGE = "It is too large for checkpoints, so what commands change there cannot be undone."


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
    """Finish what waited for a folder to come back or for room on the disk."""
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        if journal.waiting_files():
            await journal.pool(journal.recover)
        if checkpoints.has_overdue():
            await checkpoints.close_overdue()


def gaps() -> dict[str, str]:
    """Say of each writable root that is too large, or whose snapshot is under way, why it is not covered."""
    rows = {}
    with suppress(OSError, sqlite3.Error):
        if store.file_in(data_folder.path()).exists():
            with store.opened(data_folder.path()) as opened:
                rows = {top: rest for top, *rest in opened.sql("SELECT top, status, done, total FROM trees")}
    said = {top: _in_words(*rows[top]) for top in _wanted() if top in rows}
    return {top: gap for top, gap in said.items() if gap}


def _in_words(status: str, done: int, total: int) -> str:
    if status == ScanStatus.SCANNING:
        return f"Its snapshot is being taken: {done:,} of {total:,} files and folders so far."
    return TOO_LARGE if status == ScanStatus.TOO_LARGE else ""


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
