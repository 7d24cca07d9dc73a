"""Changing several files so that all are new or all are old, whenever the disk fills or the process dies.

The journal is synced first, and `swapping` then does the work. The change counts from the moment that a `Change` row
holds the journal's token. Whoever takes the lock next settles a journal that was left behind. One whose folder is away
is set aside until that is back, and holds up nothing meanwhile.
"""

import json
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from django.db.models import Q

from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.files import sync_folder, write_atomically, write_through
from hermesbridge.storage import data_folder, failures
from tools.changes import swapping
from tools.changes.swapping import Entry, Item
from tools.fs.disk import FOLDER, FileWrite
from tools.models import Change

logger = logging.getLogger(__name__)

WAIT_SECONDS, OWNER_WAIT_SECONDS = 20, 60

pool = pools.Pool("writing", 8)
"""Work under `locked` runs here, so that those who wait their turn hold up no search."""

# The file lock alone would do, but those who wait for it poll.
_turn = threading.Lock()


def journal_file() -> Path:
    return data_folder.path() / "undo" / "journal"


def waiting_files() -> list[Path]:
    """List the journals that wait for a folder to come back."""
    return sorted(journal_file().parent.glob("waiting-*"))


def awaited_folder(file: Path) -> str:
    return _common_anchor(_read(file))


@contextmanager
def locked(*, for_owner: bool = False) -> Iterator[None]:
    """Hold the one lock of patches, scans, undo and downloads, in every process.

    The owner waits only for the change that is being written, because everyone else must get past the owner's lock.
    """
    with ExitStack() as held:
        try:
            if for_owner:
                held.enter_context(data_folder.lock("owner").acquire(timeout=OWNER_WAIT_SECONDS))
            elif _turn.acquire(timeout=WAIT_SECONDS):
                held.callback(_turn.release)
                with data_folder.lock("owner").acquire(timeout=5):
                    pass
            else:
                raise TimeoutError
            held.enter_context(data_folder.lock("patch").acquire(timeout=OWNER_WAIT_SECONDS if for_owner else 5))
        except TimeoutError:
            cause = "Another change is still being written."
            raise BridgeError("busy", cause, "Try again.", retryable=True, status=503) from None
        _settle_leftovers()
        yield


def recover() -> None:
    if journal_file().exists() or waiting_files():
        try:
            with locked():
                pass
        except BridgeError as error:
            logger.error(error.message)


def disown() -> None:
    """In a copy of the data folder, drop each journal that the original has settled, perhaps with another verdict."""
    for file in (journal_file(), *waiting_files()):
        with suppress(FileNotFoundError, ValueError):
            if not swapping.may_be_unsettled(_read(file)):
                file.unlink()


@contextmanager
def transaction(steps: Sequence[FileWrite], *, needs_record: bool = True) -> Iterator[Entry]:
    """Write the files, under `locked`. The body records the token; if it fails, they are old again."""
    steps = swapping.with_folders(steps)
    try:
        entry = swapping.plan(steps, needs_record=needs_record)
    except OSError as error:
        raise swapping.changed_meanwhile(error.filename) from None
    try:
        _begin(entry)
        swapping.write(entry, steps)
        yield entry
    except Exception:
        if rest := _settle(journal_file(), entry, stands=False):
            raise BridgeError(
                "root_missing",
                f"{_common_anchor(rest)} went away while it was being written, so some of its files may be new.",
                "They are made old again as soon as the folder is back. Then try again.",
                status=503,
            ) from None
        raise
    except KeyboardInterrupt:  # Perhaps just after the record was written.
        _settle_leftovers()
        raise
    with suppress(BridgeError):  # Only tidying is left, which the next holder of the lock tries again.
        _settle(journal_file(), entry, stands=True)


def storage_failed(error: Exception) -> BridgeError:
    found = failures.of_storage(error)
    return BridgeError("write_failed", f"{found.cause} No file was changed.", found.remedy, retryable=True, status=507)


def _begin(entry: Entry) -> None:
    try:
        data_folder.folder("undo")
        write_through(journal_file(), json.dumps(vars(entry)).encode())
        sync_folder(journal_file().parent)
    except OSError as error:
        raise storage_failed(error) from None


def _settle_leftovers() -> None:
    for file in (journal_file(), *waiting_files()):
        try:
            entry = _read(file)
        except FileNotFoundError:
            continue
        except ValueError:  # It was cut short, so nothing was done after it.
            file.unlink()
            continue
        record = Change.objects.filter(Q(token=entry.token) | Q(undo_token=entry.token))
        if not _settle(file, entry, stands=not entry.needs_record or record.exists()):
            logger.info("Settled a change that had been interrupted.")


def _settle(file: Path, entry: Entry, *, stands: bool) -> Entry | None:
    """Settle what can be reached, and give the part that must wait."""
    try:
        rest = swapping.settle(entry, stands=stands)
        waiting = file.with_name(f"waiting-{entry.token}")
        if rest and (file != waiting or rest != entry):
            logger.warning("An interrupted change waits for %s to come back.", _common_anchor(rest))
            # The record may be forgotten before the folder is back, so the verdict is kept here.
            write_atomically(waiting, json.dumps(vars(rest) | {"needs_record": not stands}).encode())
        if not rest or file != waiting:
            file.unlink(missing_ok=True)
    except OSError as error:
        raise BridgeError(
            "write_failed",
            f"An interrupted change cannot be settled ({error}). Nothing is lost, but no patch can be applied.",
            f"The owner must make its files writable again. {file} lists them.",
            status=507,
        ) from None
    return rest


def _read(file: Path) -> Entry:
    fields = json.loads(file.read_bytes())
    if "files" in fields:
        return _from_0_1(**fields)
    return Entry(**fields | {"items": [Item(*item) for item in fields["items"]]})


def _from_0_1(token: str, files: list[Any], folders: list[str], needs_record: bool) -> Entry:
    """Read a journal that version 0.1 left. It names only the new digests."""
    items = [Item(-1, folder, os.path.dirname(folder), None, FOLDER) for folder in folders]
    for number, (path, existed, written) in enumerate(files):
        items.append(Item(number, path, os.path.dirname(path), "" if existed else None, written))
    return Entry(token, items, {item.anchor: 0 for item in items if item.anchor not in folders}, needs_record)


def _common_anchor(entry: Entry) -> str:
    return min((item.anchor for item in entry.items), key=len)
