"""The store: file contents by digest, and what the scans know. Any thread or process may use it, with no other lock.

A content stays for as long as a scanned folder names it, or a token holds it: that of an open checkpoint or a change.
Whatever loses a name is noted as loose, and a sweep deletes it if it has no other. The store is a database of its own,
so that the scanner needs no Django, and so that its size does not slow the bridge's records. Contents over 1 MiB lie
beside it, as `large_files`.
"""

import errno
import hashlib
import io
import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hermesbridge.lib.files import StartedAfresh
from tools.changes import large_files
from tools.changes.large_files import Draft
from tools.fs import safe_open

logger = logging.getLogger(__name__)

SMALL_BYTES = 1024 * 1024
"""A content up to this size lies in the database."""
SLICE_BYTES = 4 * 1024 * 1024
"""One slice of a sweep deletes about this much from the database, and needs as much free disk for a moment."""
SLICE_ROWS = 1000
SPARE_BYTES = 256 * 1024**2
"""The store leaves this much of the disk free, or half of what is free if that is less."""
ABANDONED_SECONDS = 3600
"""After this long, a token that nothing has recorded and a draft that nobody writes count as left behind."""

_VERSION = 2
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_TABLES = """
CREATE TABLE IF NOT EXISTS chunks (digest TEXT, number INTEGER, data BLOB, PRIMARY KEY (digest, number));
CREATE TABLE IF NOT EXISTS holds (token TEXT, digest TEXT, PRIMARY KEY (token, digest)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS trees (
    id INTEGER PRIMARY KEY AUTOINCREMENT, top TEXT UNIQUE, policy TEXT, version TEXT, rules TEXT,
    status TEXT, done INTEGER, total INTEGER, at REAL
);
CREATE TABLE IF NOT EXISTS entries (
    tree INTEGER, path BLOB, digest TEXT, fields TEXT, PRIMARY KEY (tree, path)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS seen (token TEXT, step TEXT);
CREATE INDEX IF NOT EXISTS seen_by_token ON seen (token);
CREATE TABLE files (digest TEXT PRIMARY KEY, size INTEGER, stored INTEGER) WITHOUT ROWID;
CREATE TABLE holders (token TEXT PRIMARY KEY, at REAL) WITHOUT ROWID;
CREATE TABLE loose (digest TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE marks (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE INDEX files_by_size ON files (size);
CREATE INDEX holds_by_digest ON holds (digest);
CREATE INDEX entries_by_digest ON entries (digest);
ALTER TABLE trees ADD COLUMN is_whole INTEGER DEFAULT 0;
ALTER TABLE trees ADD COLUMN is_mounted INTEGER DEFAULT 0;
ALTER TABLE trees ADD COLUMN gaps TEXT DEFAULT '';
UPDATE trees SET is_whole = 1 WHERE status != 'too large';
INSERT INTO holders SELECT token, 0 FROM holds UNION SELECT token, 0 FROM seen;
INSERT INTO marks VALUES ('new')
"""
"""The first six are those of version 1, in which a large content is several chunks."""
_IS_NAMED = """(
    EXISTS (SELECT 1 FROM holds WHERE holds.digest = it.digest)
    OR EXISTS (SELECT 1 FROM entries WHERE entries.digest = it.digest)
)"""


class MissingContent(Exception):
    """The store lacks a content, or holds it damaged."""


class Store:
    def __init__(self, connection: sqlite3.Connection, data_folder: Path) -> None:
        self.sql = connection.execute
        self.sql_each = connection.executemany
        self.commit = connection.commit
        self.folder = folder_of_files(data_folder)
        self._lease = ""
        """Holds what was put, until a token does."""

    def has(self, digest: str) -> bool:
        """Tell whether a content is there. Hold it first, if it must stay."""
        if self.sql("SELECT 1 FROM chunks WHERE digest = ? AND number = 0", [digest]).fetchone():
            return True
        return large_files.find(digest, self.folder) is not None

    def is_in_a_snapshot(self, digest: str) -> bool:
        return self.sql("SELECT 1 FROM entries WHERE digest = ?", [digest]).fetchone() is not None

    def has_one_of_size(self, size: int) -> bool:
        return self.sql("SELECT 1 FROM files WHERE size = ?", [size]).fetchone() is not None

    def put(self, file: BinaryIO, *, compress: bool = True) -> tuple[str, int]:
        """Keep a file's content, and give its digest and size. It stays for an hour, or as long as `hold` says.

        Before a large one is read, what was written so far is committed, so that nobody waits for the copy.
        """
        return self._put(file, None, compress)

    def adopt(self, path: Path) -> tuple[str, int]:
        """Do as `put` with a file of the data folder. A large one that nobody else can reach is not copied.

        The path stays, so that this can be repeated after a crash. Delete it afterwards, and never write to it.
        """
        with safe_open.open_file(str(path.parent.resolve() / path.name)) as file:
            return self._put(file, path, True)

    def add(self, data: bytes, *, compress: bool = True) -> str:
        """Add a small content, which this same transaction must name, and give its digest."""
        digest = hashlib.sha256(data).hexdigest()
        self.loosen([digest])  # As a write, this keeps any sweep out.
        if not self.has(digest):
            self.sql("INSERT INTO chunks VALUES (?, 0, ?)", [digest, zlib.compress(data, 1 if compress else 0)])
        return digest

    def add_draft(self, draft: Draft) -> bool:
        """Do as `add` with a large content. Give False for one that was only measured, and is not there."""
        try:
            self.loosen([draft.digest])
            if file := large_files.find(draft.digest, self.folder):
                stored = file.stat().st_size
            elif draft.file and draft.file.exists():
                stored = large_files.place(draft, self.folder)
            else:
                return self.has(draft.digest)
            self.sql("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", [draft.digest, draft.size, stored])
            return True
        finally:
            draft.discard()

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Give a content piece by piece. MissingContent comes at the latest after the last."""
        hasher = hashlib.sha256()
        file = large_files.find(digest, self.folder)
        for chunk in large_files.chunks(file) if file else self._rows(digest):
            hasher.update(chunk)
            yield chunk
        if hasher.hexdigest() != digest:
            raise MissingContent(digest)

    def hold(self, token: str, digests: Iterable[str]) -> None:
        digests = list(digests)
        self.sql("INSERT OR REPLACE INTO holders VALUES (?, ?)", [token, time.time()])
        self.sql_each("INSERT OR IGNORE INTO holds VALUES (?, ?)", ((token, digest) for digest in digests))
        if self._lease and token != self._lease:
            leased = ((self._lease, digest) for digest in digests)
            self.sql_each("DELETE FROM holds WHERE token = ? AND digest = ?", leased)
            unused = "NOT EXISTS (SELECT 1 FROM holds WHERE token = ?1)"
            self.sql(f"DELETE FROM holders WHERE token = ?1 AND {unused}", [self._lease])

    def release(self, token: str) -> None:
        self.sql("INSERT OR IGNORE INTO loose SELECT digest FROM holds WHERE token = ?", [token])
        for table in ("holds", "holders", "seen"):
            self.sql(f"DELETE FROM {table} WHERE token = ?", [token])

    def loosen(self, digests: Iterable[str]) -> None:
        """Have the next sweep look whether anything still names these contents."""
        self.sql_each("INSERT OR IGNORE INTO loose VALUES (?)", ([digest] for digest in digests))

    def drop_tree(self, top: str) -> None:
        """Forget a scanned folder. Its entries are left to the sweep."""
        self.sql("UPDATE trees SET top = NULL WHERE top = ?", [top])

    def needs_a_sweep(self) -> bool:
        return bool(self.sql("SELECT 1 FROM loose UNION ALL SELECT 1 FROM trees WHERE top IS NULL").fetchone())

    def sweep_slice(self, most_bytes: int = SLICE_BYTES) -> None:
        """Delete some of the loose contents that nothing names, and commit."""
        self.commit()
        self.sql("BEGIN IMMEDIATE")
        rows = max(1, SLICE_ROWS * most_bytes // SLICE_BYTES)
        loose = self.sql(f"SELECT digest, {_IS_NAMED} FROM loose AS it LIMIT ?", [rows]).fetchall()
        if not loose:
            self._empty_a_dropped_tree(rows)
        for digest, is_named in loose:
            if not is_named:
                most_bytes -= self._delete(digest, most_bytes)
            if is_named or not self.sql("SELECT 1 FROM chunks WHERE digest = ?", [digest]).fetchone():
                self.sql("DELETE FROM loose WHERE digest = ?", [digest])
            if most_bytes <= 0:
                break
        self.commit()
        self.sql("PRAGMA wal_checkpoint(PASSIVE)")  # Only this gives the room back, and lets the log start over.

    def find_strays(self) -> None:
        """Note as loose what a crash, an earlier version or a lost database left behind, and delete old drafts."""
        every = "SELECT digest FROM chunks WHERE number = 0 UNION ALL SELECT digest FROM files"
        strays = [digest for (digest,) in self.sql(f"SELECT digest FROM ({every}) AS it WHERE NOT {_IS_NAMED}")]
        listed = {digest for (digest,) in self.sql("SELECT digest FROM files")}
        for file in list(self.folder.glob("*")):
            with suppress(FileNotFoundError):
                if file.suffix == large_files.DRAFT:
                    if file.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                        file.unlink()
                elif file.stem not in listed:
                    strays.append(file.stem)
        self.loosen(strays)

    def size(self) -> int:
        pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        [(inside,)] = self.sql(f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}")
        [(beside,)] = self.sql("SELECT total(stored) FROM files")
        return int(inside + beside)

    def held_bytes(self) -> Iterator[tuple[str, str, int]]:
        """Give each hold's token and digest, and the room that its content takes. One in a snapshot takes none."""
        return self.sql("""
            SELECT token, digest, CASE WHEN EXISTS (SELECT 1 FROM entries WHERE digest = it.digest) THEN 0 ELSE
                coalesce((SELECT stored FROM files WHERE digest = it.digest), 0)
                + coalesce((SELECT sum(length(data)) FROM chunks WHERE digest = it.digest), 0)
            END FROM holds AS it
        """)

    def _put(self, file: BinaryIO, own_path: Path | None, compress: bool) -> tuple[str, int]:
        data = file.read(SMALL_BYTES + 1)
        if len(data) <= SMALL_BYTES:
            digest = self.add(data, compress=compress)
            self._hold_for_now(digest)
            return digest, len(data)
        self.commit()
        if self.has_one_of_size(file.seek(0, io.SEEK_END)):
            measured = large_files.measure(file)
            if self._lease_draft(measured):
                return measured.digest, measured.size
        draft = large_files.link(file, own_path, self.folder) if own_path else None
        draft = draft or large_files.copy(file, self.folder)
        if not self._lease_draft(draft):
            raise FileNotFoundError(f"{draft.file} was deleted while it was written")
        return draft.digest, draft.size

    def _lease_draft(self, draft: Draft) -> bool:
        is_there = self.add_draft(draft)
        if is_there:
            self._hold_for_now(draft.digest)
        self.commit()
        return is_there

    def _hold_for_now(self, digest: str) -> None:
        self._lease = self._lease or f"lease {os.urandom(8).hex()}"
        self.hold(self._lease, [digest])

    def _rows(self, digest: str) -> Iterator[bytes]:
        try:
            for (data,) in self.sql("SELECT data FROM chunks WHERE digest = ? ORDER BY number", [digest]):
                yield zlib.decompress(data)
        except zlib.error:
            raise MissingContent(digest) from None

    def _delete(self, digest: str, most_bytes: int) -> int:
        """Delete a content, or the start of one that has many chunks. Give how much of a slice that has used up."""
        if large_files.find(digest, self.folder):
            large_files.remove(digest, self.folder)
            self.sql("DELETE FROM files WHERE digest = ?", [digest])
            return most_bytes // 4 + 1
        self.sql("DELETE FROM files WHERE digest = ?", [digest])
        deleted = 0
        rows = self.sql("SELECT rowid, length(data) FROM chunks WHERE digest = ? ORDER BY number LIMIT 16", [digest])
        for rowid, size in rows.fetchall():
            self.sql("DELETE FROM chunks WHERE rowid = ?", [rowid])
            deleted += size
            if deleted >= most_bytes:
                break
        return deleted

    def _empty_a_dropped_tree(self, most: int) -> None:
        for (tree,) in self.sql("SELECT id FROM trees WHERE top IS NULL LIMIT 1").fetchall():
            rows = self.sql("SELECT path, digest FROM entries WHERE tree = ? LIMIT ?", [tree, most]).fetchall()
            self.loosen(digest for _, digest in rows if digest)
            self.sql_each("DELETE FROM entries WHERE tree = ? AND path = ?", ((tree, path) for path, _ in rows))
            if len(rows) < most:
                self.sql("DELETE FROM trees WHERE id = ?", [tree])


def spare_room(free_bytes: int) -> int:
    """Give how much of a disk's free room the store may take."""
    return max(free_bytes - SPARE_BYTES, free_bytes // 2)


def file_in(data_folder: Path) -> Path:
    return data_folder / "undo" / "store.sqlite3"


def folder_of_files(data_folder: Path) -> Path:
    return data_folder / "undo" / "contents"


def set_aside_in(data_folder: Path) -> Path:
    """Give the place of the last store that proved damaged."""
    return data_folder / "undo" / "store.damaged"


@contextmanager
def opened(data_folder: Path) -> Iterator[Store]:
    """Open the store for one transaction, which is on the disk when this ends. A damaged store starts afresh."""
    try:
        connection, inode = _connect(data_folder)
    except StartedAfresh:
        connection, inode = _connect(data_folder)
    with _set_aside_if_damaged(data_folder, inode), closing(connection), connection:
        yield Store(connection, data_folder)


def damage_in(data_folder: Path, seconds: float) -> str:
    """Say what is wrong with the database, as far as a check of this length finds. Nothing is changed."""
    deadline = time.monotonic() + seconds
    try:
        with closing(sqlite3.connect(file_in(data_folder), timeout=seconds)) as connection:
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            [(verdict,)] = connection.execute("PRAGMA quick_check(1)").fetchall()
    except sqlite3.Error as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_BUSY):
            return ""
        return str(error)
    return "" if verdict == "ok" else str(verdict).splitlines()[-1]


def _connect(data_folder: Path) -> tuple[sqlite3.Connection, int]:
    file = file_in(data_folder)
    if not file.exists():
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileExistsError):  # Closing a descriptor of a database that is open would drop SQLite's locks.
            os.close(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    inode = file.stat().st_ino
    connection = sqlite3.connect(file, timeout=20)
    with _set_aside_if_damaged(data_folder, inode):
        try:
            if _version_of(connection) < _VERSION:
                _upgrade(connection)
            connection.execute("PRAGMA synchronous=FULL")
        except BaseException:
            connection.close()
            raise
    return connection, inode


def _version_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(connection: sqlite3.Connection) -> None:
    for attempts_left in reversed(range(100)):
        try:
            connection.execute("PRAGMA auto_vacuum=FULL")
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:  # SQLite does not wait for another who is doing the same.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not attempts_left:
                raise
            time.sleep(0.01)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _version_of(connection) < _VERSION:
            for statement in _TABLES.split(";"):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version={_VERSION}")


@contextmanager
def _set_aside_if_damaged(data_folder: Path, inode: int) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGE:
            raise
        file, aside = file_in(data_folder), set_aside_in(data_folder)
        with suppress(FileNotFoundError):
            if file.stat().st_ino == inode:  # Or else another has set it aside already.
                for side in ("-wal", "-shm"):
                    Path(f"{file}{side}").unlink(missing_ok=True)
                os.replace(file, aside)
                logger.error("%s is damaged (%s). It is now %s, and undo starts afresh.", file, error, aside.name)
        raise StartedAfresh(errno.EBADMSG, f"{file} was damaged, so undo has started afresh", str(file)) from None
