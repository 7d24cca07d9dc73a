"""The background work of the timeline: the first snapshot of each root, and what had to wait."""

import asyncio
import sqlite3
from contextlib import suppress

from django.db import DatabaseError

from hermesbridge.background import supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib.notifier import listening
from hermesbridge.models import bridge_settings
from hermesbridge.storage import data_folder
from tools.changes import checkpoints, journal, store
from tools.models import workbench_settings
from tools.scanner import scanner
from tools.scanner.protocol import ScanStatus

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
            if not (top := next((top for top in wanted if top not in taken), None)):
                await listener.wait()
            elif await journal.pool(_advance, top):
                taken.add(top)
            else:
                await asyncio.sleep(checkpoints.PAUSE_SECONDS)


async def catch_up() -> None:
    """Finish what waited for a folder to come back or for room on the disk, and end the scanner once it is idle."""
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        if journal.waiting_files():
            await journal.pool(journal.recover)
        if checkpoints.has_overdue():
            await checkpoints.close_overdue()
        if scanner.is_idle():
            await journal.pool(_end_scanner)


def gaps() -> dict[str, str]:
    """Say of each writable root that is too large, or whose snapshot is under way, why it is not covered."""
    rows = {}
    with suppress(OSError, sqlite3.Error):
        if store.file_in(data_folder.path()).exists():
            with store.opened(data_folder.path()) as opened:
                rows = {top: rest for top, *rest in opened.sql("SELECT top, status, done, total FROM trees")}
    return {top: gap for top in _wanted() if top in rows and (gap := _in_words(*rows[top]))}


def _in_words(status: str, done: int, total: int) -> str:
    if status == ScanStatus.SCANNING:
        return f"Its snapshot is being taken: {done:,} of {total:,} files and folders so far."
    return TOO_LARGE if status == ScanStatus.TOO_LARGE else ""


def _wanted() -> list[str]:
    is_open = workbench_settings().allow_exec and not bridge_settings().read_only
    return checkpoints.writable_roots() if is_open else []


def _advance(top: str) -> bool:
    """Scan for one slice, and tell whether that was the last. After a failure, the next command tries again."""
    with suppress(BridgeError, DatabaseError, OSError):
        if not checkpoints.obstacle(top):
            with journal.locked():
                return scanner.scan(top, begins=True, seconds=SLICE_SECONDS).status != ScanStatus.SCANNING
    return True


def _end_scanner() -> None:
    with journal.locked():
        scanner.stop()
