"""The store: file contents by digest, and what the scans know. It is written only under the journal's lock.

A content stays for as long as a scanned folder, an open checkpoint or a change names it. The store is a database of its
own, so that the scanner needs no Django, and so that its size does not slow the bridge's records.
"""

import hashlib
import math
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

CHUNK_BYTES = 1024 * 1024

_TABLES = """
PRAGMA auto_vacuum=FULL;
PRAGMA journal_mode=WAL;
BEGIN IMMEDIATE;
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
PRAGMA user_version=1;
COMMIT;
"""


class MissingContent(Exception):
    """The store lacks a content, or holds it damaged."""


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.sql = connection.execute
        self.sql_each = connection.executemany

    def has(self, digest: str) -> bool:
        return self.sql("SELECT 1 FROM chunks WHERE digest = ? AND number = 0", [digest]).fetchone() is not None

    def put(self, file: BinaryIO, *, compress: bool = True) -> tuple[str, int]:
        """Keep a file's content, and give its digest and size."""
        first = file.read(CHUNK_BYTES)
        if len(first) < CHUNK_BYTES:
            digest = hashlib.sha256(first).hexdigest()
            if not self.has(digest):
                self._add(digest, 0, first, compress)
            return digest, len(first)
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[arg-type]
        file.seek(0, 2)  # Hashing a file in memory does not move its position.
        if self.has(digest):
            return digest, file.tell()
        # It may change between the two readings, so the second one names it, and reads no more than the first.
        count = math.ceil(file.tell() / CHUNK_BYTES)
        hasher = hashlib.sha256()
        file.seek(0)
        self.sql("DELETE FROM chunks WHERE digest = ''")
        for number, chunk in zip(range(count), iter(partial(file.read, CHUNK_BYTES), None), strict=False):
            hasher.update(chunk)
            self._add("", number, chunk, compress)
        self.sql("UPDATE OR REPLACE chunks SET digest = ? WHERE digest = ''", [hasher.hexdigest()])
        return hasher.hexdigest(), file.tell()

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Give a content piece by piece. MissingContent comes at the latest after the last."""
        hasher = hashlib.sha256()
        try:
            for (data,) in self.sql("SELECT data FROM chunks WHERE digest = ? ORDER BY number", [digest]):
                chunk = zlib.decompress(data)
                hasher.update(chunk)
                yield chunk
        except zlib.error:
            raise MissingContent(digest) from None
        if hasher.hexdigest() != digest:
            raise MissingContent(digest)

    def hold(self, token: str, digests: Iterable[str]) -> None:
        self.sql_each("INSERT OR IGNORE INTO holds VALUES (?, ?)", ((token, digest) for digest in digests))

    def release(self, token: str) -> None:
        self.sql("DELETE FROM holds WHERE token = ?", [token])
        self.sql("DELETE FROM seen WHERE token = ?", [token])

    def drop_tree(self, top: str) -> None:
        self.sql("DELETE FROM entries WHERE tree = (SELECT id FROM trees WHERE top = ?)", [top])
        self.sql("DELETE FROM trees WHERE top = ?", [top])

    def sweep(self) -> None:
        """Delete the contents that nothing names."""
        named = "SELECT digest FROM holds UNION ALL SELECT digest FROM entries WHERE digest IS NOT NULL"
        self.sql(f"DELETE FROM chunks WHERE rowid IN (SELECT rowid FROM chunks WHERE digest NOT IN ({named}))")

    def size(self) -> int:
        pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return int(self.sql(f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}").fetchone()[0])

    def _add(self, digest: str, number: int, chunk: bytes, compress: bool) -> None:
        self.sql("INSERT INTO chunks VALUES (?, ?, ?)", [digest, number, zlib.compress(chunk, int(compress))])


def file_in(data_folder: Path) -> Path:
    return data_folder / "undo" / "store.sqlite3"


@contextmanager
def opened(data_folder: Path) -> Iterator[Store]:
    """Open the store for one transaction, which is on the disk when this ends."""
    file = file_in(data_folder)
    if not file.exists():  # Closing a descriptor of a database that is open would drop SQLite's locks.
        file.parent.mkdir(mode=0o700, exist_ok=True)
        os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600))
    with closing(sqlite3.connect(file, timeout=20)) as connection:
        if connection.execute("PRAGMA user_version").fetchone() == (0,):
            connection.executescript(_TABLES)
        connection.execute("PRAGMA synchronous=FULL")
        with connection:
            yield Store(connection)
