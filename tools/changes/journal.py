"""Changing several files so that all are new or all are old, whenever the disk fills or the process dies.

The journal is synced first. Each new file is then written beside its place, and each old one gets a second name
before it is replaced, so that going back takes only renames and no free space. The change counts from the moment that
a `Change` row holds the journal's token. Whoever takes the lock next settles a journal that was left behind.
"""

import json
import logging
import os
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from django.db.models import Q

from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.files import sync_folder, write_through
from hermesbridge.storage import data_folder, failures
from tools.fs import disk
from tools.fs.disk import FileWrite
from tools.models import Change

logger = logging.getLogger(__name__)

WAIT_SECONDS = 20

pool = pools.Pool("writing", 8)
"""Work under `locked` runs here, so that those who wait their turn hold up no search."""

# The file lock alone would do, but those who wait for it poll.
_turn = threading.Lock()


@dataclass(frozen=True)
class Entry:
    token: str
    files: list[tuple[str, bool, str | None]]
    """Each path, whether it existed, and the digest of its new content if it gets any."""
    folders: list[str]
    """Those to create, outermost first."""
    needs_record: bool
    """False for one new file, which appears whole or not at all, and so may stand as it is found."""

    def beside(self, number: int, kind: str) -> str:
        return os.path.join(os.path.dirname(self.files[number][0]), f".hermesbridge-{self.token}-{number}.{kind}")


def journal_file() -> Path:
    return data_folder.path() / "undo" / "journal"


def kept_file(token: str) -> Path:
    return data_folder.path() / "undo" / token


@contextmanager
def locked() -> Iterator[None]:
    """The one lock of patches, undo and downloads, in every process."""
    busy = BridgeError("busy", "Another patch is still being written.", "Try again.", retryable=True, status=503)
    if not _turn.acquire(timeout=WAIT_SECONDS):
        raise busy
    try:
        try:
            held = data_folder.lock("patch").acquire(timeout=5)
        except TimeoutError:
            raise busy from None
        with held:
            _settle_leftover()
            yield
    finally:
        _turn.release()


def recover() -> None:
    if journal_file().exists():
        try:
            with locked():
                logger.info("Settled a patch that had been interrupted.")
        except BridgeError as error:
            logger.error(error.message)


@contextmanager
def transaction(steps: Sequence[FileWrite], keep: bytes = b"", *, needs_record: bool = True) -> Iterator[Entry]:
    """Write the files, under `locked`. The body records the token; if it fails, they are old again.

    `keep` is stored as `kept_file(token)` for as long as the change stands.
    """
    folders = sorted({folder for step in steps if step.after for folder in disk.missing_folders(step.path)})
    files = [(step.path, step.before is not None, step.after.digest if step.after else None) for step in steps]
    entry = Entry(secrets.token_hex(8), files, folders, needs_record)
    try:
        _write(entry, steps, keep)
        yield entry
    except Exception:
        _settle(entry, stands=False)
        raise
    except KeyboardInterrupt:  # Perhaps just after the record was written.
        _settle_leftover()
        raise
    with suppress(BridgeError):  # Only tidying is left, which the next holder of the lock tries again.
        _settle(entry, stands=True)


def _write(entry: Entry, steps: Sequence[FileWrite], keep: bytes) -> None:
    path = str(journal_file())
    try:
        data_folder.folder("undo")
        write_through(journal_file(), json.dumps(asdict(entry)).encode())
        if keep:
            write_through(kept_file(entry.token), keep)
        sync_folder(journal_file().parent)
        for path in entry.folders:
            disk.make_folder(path)
        for number, step in enumerate(steps):
            path = step.path
            if step.after:
                disk.create(entry.beside(number, "new"), step.after, owned_like=path)
        for number, step in enumerate(steps):
            path = step.path
            _swap(step, entry.beside(number, "old"), entry.beside(number, "new"))
        _sync(entry)
    except OSError as error:
        cause = f"{path} could not be written: {error.strerror}. Fix that and try again."
        raise BridgeError(
            "write_failed",
            f"{failures.of_storage(error).message if path == str(journal_file()) else cause} No file was changed.",
            retryable=True,
            status=507,
        ) from None


def _swap(step: FileWrite, old: str, new: str) -> None:
    """Editors and commands do not take the lock, so what was replaced is checked afterwards too."""
    _require_unchanged(step, step.path)
    if step.before is None:
        disk.link(new, step.path)
        return
    if step.after is None:
        disk.rename(step.path, old)
    else:
        disk.link(step.path, old)
        disk.rename(new, step.path)
    _require_unchanged(step, old)


def _require_unchanged(step: FileWrite, path: str) -> None:
    if disk.digest_of(path) != (step.before and step.before.digest):
        raise BridgeError(
            "file_changed",
            f"Something else changed {step.path} just now, so no file was changed.",
            "Read it and try again.",
            retryable=True,
            status=409,
        )


def _settle_leftover() -> None:
    try:
        entry = Entry(**json.loads(journal_file().read_bytes()))
    except FileNotFoundError:
        return
    except ValueError:  # Cut short, so nothing was done after it.
        journal_file().unlink()
        return
    record = Change.objects.filter(Q(token=entry.token) | Q(undo_token=entry.token))
    _settle(entry, stands=not entry.needs_record or record.exists())


def _settle(entry: Entry, *, stands: bool) -> None:
    """Safe to repeat, since it may itself be interrupted."""
    try:
        for number in range(len(entry.files)):
            if not stands:
                _take_back(entry, number)
            disk.remove(entry.beside(number, "old"))
            disk.remove(entry.beside(number, "new"))
        if not stands:
            disk.remove_empty_folders(entry.folders)
            kept_file(entry.token).unlink(missing_ok=True)
            _sync(entry)
        journal_file().unlink(missing_ok=True)
    except OSError as error:
        raise BridgeError(
            "write_failed",
            f"An interrupted patch cannot be settled ({error}). Nothing is lost, but no patch can be applied until "
            f"the owner makes its files writable again. {journal_file()} lists them.",
            status=507,
        ) from None


def _take_back(entry: Entry, number: int) -> None:
    path, existed, written = entry.files[number]
    old, new = entry.beside(number, "old"), entry.beside(number, "new")
    now = disk.digest_of(path)
    if not os.path.lexists(old):
        if not existed and now == written and (not os.path.lexists(new) or os.path.samefile(new, path)):
            disk.remove(path)
    elif now in (None, written):
        disk.rename(old, path)
    elif now != disk.digest_of(old):
        saved = entry.beside(number, "saved")
        disk.rename(old, saved)
        logger.warning("%s was edited after a patch was interrupted, and stays. Its old content is %s.", path, saved)


def _sync(entry: Entry) -> None:
    for folder in {os.path.dirname(path) for path in (*entry.folders, *(path for path, _, _ in entry.files))}:
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            sync_folder(Path(folder))
