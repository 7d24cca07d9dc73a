"""A backup copies the data folder as it was at one moment, when the owner asks and before each migration."""

import errno
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from hermesbridge import __version__
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin import chat_terms
from hermesbridge.lib import program
from hermesbridge.lib.files import private_opener, sync_folder
from hermesbridge.storage import copies, data_folder, failures, reserve

UPGRADES = "upgrades"
KEPT_UPGRADES = 3
MAX_UPGRADES_BYTES = 1024**3
"""Older backups of upgrades give way beyond this. The newest is always kept."""
MAX_PART_BYTES = 256 * 1024**2
"""The backup before a migration leaves out any folder larger than this, so that an upgrade needs little room."""
WAIT_SECONDS = 30
DELETING = "deleting"
"""Whoever deletes a file that a database names holds the lock of this name, which a backup keeps from them."""

_LEFT_OUT = frozenset(
    {UPGRADES, chat_terms.KEY_FILE, copies.FILE, reserve.FILE}
    | {"attachments", "logs", "sandbox", "searched", "server.json", "set-aside", "stopped", "witness"}
)
_SIDE_FILES = (".lock", ".tmp", ".damaged", ".sqlite3-wal", ".sqlite3-shm", ".sqlite3-journal")
_DRAFT = ".unfinished-backup-"


def write(target: Path, without: Collection[str] = ()) -> None:
    """Copy the data folder to a new folder, which appears whole or not at all. A server may be running."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=target.parent) as holder:
            _copy_to(draft := Path(holder, "data"), without)
            for folder, _, _ in os.walk(draft):
                sync_folder(Path(folder))
            with suppress(FileNotFoundError):
                target.rmdir()
            draft.rename(target)
        sync_folder(target.parent)
    except (OSError, sqlite3.Error) as error:
        raise _failed(target, error) from None


def take_before_migrating(applied: int) -> None:
    """Back up a database that has had `applied` migrations. Trying one upgrade again pushes out no other backup."""
    top = data_folder.folder(UPGRADES)
    target = top / f"before-{__version__}-{applied}"
    for old in (target, *top.glob(f"{_DRAFT}*")):
        shutil.rmtree(old, ignore_errors=True)
    large = [part.name for part in _parts() if part.is_dir() and size_of(part) > MAX_PART_BYTES]
    try:
        write(target, without=large)
    except BridgeError as error:
        cause = f"The database is not upgraded, because it must be backed up first. {error.cause}"
        raise BridgeError(error.code, cause, error.remedy, status=error.status) from None
    older = sorted(set(top.iterdir()) - {target}, key=os.path.getmtime, reverse=True)
    total = size_of(target)
    for place, old in enumerate(older, 2):
        total += size_of(old)
        if place > KEPT_UPGRADES or total > MAX_UPGRADES_BYTES:
            shutil.rmtree(old, ignore_errors=True)


def forget(cutoff: datetime) -> None:
    """Delete the backups of upgrades that are as old as the records that retention deletes."""
    for folder in list((data_folder.path() / UPGRADES).glob("*")):
        if folder.stat().st_mtime < cutoff.timestamp():
            shutil.rmtree(folder, ignore_errors=True)


def size_of(folder: Path) -> int:
    total = 0
    for file in _files_in(folder):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def _parts() -> list[Path]:
    return [part for part in data_folder.path().iterdir() if part.name not in _LEFT_OUT]


def _files_in(part: Path) -> Iterator[Path]:
    below = (Path(folder, name) for folder, _, names in os.walk(part) for name in names)
    return (file for file in (part, *below) if file.is_file() and not file.name.endswith(_SIDE_FILES))


def _copy_to(draft: Path, without: Collection[str]) -> None:
    def listed() -> list[Path]:
        return [file for part in _parts() if part.name not in without for file in _files_in(part)]

    with ExitStack() as opened:
        opened.enter_context(data_folder.lock(DELETING).acquire(timeout=WAIT_SECONDS))
        # Changes are written to two databases under this lock. It is held only until each has a reader, who goes on
        # seeing that moment.
        with data_folder.lock("patch").acquire(timeout=WAIT_SECONDS):
            databases = [file for file in listed() if _is_database(file)]
            databases.sort(key=lambda file: file != data_folder.database())  # A record names only what is stored.
            readers = {file: opened.enter_context(closing(sqlite3.connect(file, timeout=20))) for file in databases}
            for file, reader in readers.items():
                with _naming_damage(file):
                    reader.execute("BEGIN").execute("SELECT count(*) FROM sqlite_master").fetchall()
        for file in listed():
            if not _is_database(file):
                _copy_file(file, _place(file, draft))
        for file, reader in readers.items():
            with _naming_damage(file):
                _copy_database(reader, file, _place(file, draft))


@contextmanager
def _naming_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise failures.damaged(str(error), file) from None
        raise


def _is_database(file: Path) -> bool:
    return file.suffix == ".sqlite3"


def _place(file: Path, draft: Path) -> Path:
    inside = file.relative_to(data_folder.path())
    for folder in reversed(inside.parents):
        (draft / folder).mkdir(mode=0o700, exist_ok=True)
    return draft / inside


def _copy_file(file: Path, copy: Path) -> None:
    with suppress(FileNotFoundError), open(file, "rb") as source, open(copy, "xb", opener=private_opener) as target:
        shutil.copyfileobj(source, target)
        target.flush()
        os.fsync(target.fileno())


def _copy_database(reader: sqlite3.Connection, file: Path, copy: Path) -> None:
    copy.touch(mode=0o600)
    with closing(sqlite3.connect(copy)) as database:
        reader.backup(database)
        reader.rollback()
        [(verdict,)] = database.execute("PRAGMA quick_check(1)").fetchall()
        if verdict != "ok":
            raise failures.damaged(f"{copy.name} is malformed ({verdict.splitlines()[-1]})", file)
        if file == data_folder.database():
            copies.mark_as_copy(database)
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # Closing would do it too, but hide a full disk.


def _failed(target: Path, error: OSError | sqlite3.Error) -> BridgeError:
    if isinstance(error, TimeoutError):
        return BridgeError("busy", "A change is still being written.", "Try again.", retryable=True, status=503)
    if isinstance(error, OSError):
        why, is_full = error.strerror, error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    elif error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        why, is_full = str(error), True
    else:
        return failures.of_storage(error)
    remedy = f"Check that {target.parent} is a folder that you can write, and `{program.NAME} doctor`."
    if is_full:
        megabytes = sum(map(size_of, _parts())) // 1_000_000 + 1
        remedy = f"Free some disk space and try again: it takes about {megabytes} MB. What was stored is intact."
    return BridgeError("backup_failed", f"The backup {target} could not be written: {why}.", remedy, status=507)
