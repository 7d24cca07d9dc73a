"""Git's index, entry by entry: reading one, and writing one that git accepts."""

import hashlib
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tools.git import repository

_HAS_MORE_FLAGS = 0x40
_MODIFIED_AT = slice(8, 12)
_MODE = slice(24, 28)
_ID_AT = 40
_SUBMODULE = 0o160000
_NAME_LENGTH = 0xFFF
_SPARSE = b"sdir"


class IndexEntry(NamedTuple):
    """One stage of one path."""

    fields: bytes
    """All that comes before its name: what git cached of the file, its mode, its id and its flags."""

    @property
    def without_cache(self) -> "IndexEntry":
        """Git compares the content of a file whose cached times and size are zero."""
        return IndexEntry(bytes(_MODE.start) + self.fields[_MODE] + bytes(_ID_AT - _MODE.stop) + self.fields[_ID_AT:])

    @property
    def modified_at(self) -> int:
        return int.from_bytes(self.fields[_MODIFIED_AT])

    def stage(self, id_bytes: int) -> int:
        return self.fields[_ID_AT + id_bytes] >> 4 & 3

    def with_name_length(self, length: int, id_bytes: int) -> "IndexEntry":
        at = _ID_AT + id_bytes
        flags = int.from_bytes(self.fields[at : at + 2]) & ~_NAME_LENGTH | min(length, _NAME_LENGTH)
        return IndexEntry(self.fields[:at] + flags.to_bytes(2) + self.fields[at + 2 :])

    def blob(self, id_bytes: int) -> str | None:
        if int.from_bytes(self.fields[_MODE]) == _SUBMODULE:
            return None
        return self.fields[_ID_AT : _ID_AT + id_bytes].hex()


Entries = dict[bytes, list[IndexEntry]]
_Row = tuple[bytes, IndexEntry]


class SharedIndexMissing(Exception):
    """A split index rests on a file that is gone or damaged."""


def entries_in(data: bytes, id_bytes: int, read_shared: Callable[[str], Iterable[bytes]]) -> Entries | None:
    """Give each path's entries, or None for an index that is not understood. A sparse folder's name ends in `/`.

    `read_shared` gives the known contents of a file beside the index, by its name.
    """
    try:
        rows, link = _rows_in(data, id_bytes)
        if any(link[:id_bytes]):
            rows = _joined(_shared_rows(link[:id_bytes], read_shared), rows, link[id_bytes:], id_bytes)
    except repository.DAMAGE:
        return None
    entries: Entries = {}
    for name, entry in rows:
        entries.setdefault(name, []).append(entry)
    return entries


def _rows_in(data: bytes, id_bytes: int) -> tuple[list[_Row], bytes]:
    """Give the entries of one file, and the extension that links it to a shared index, if it has one."""
    rows, link = [], b""
    name, following = b"", repository.HEADER_BYTES
    for start, dropped, name_at, end, following in repository.index_entries(data, id_bytes):  # noqa: B007
        kept = b"" if dropped is None else name[: len(name) - dropped]
        name = kept + data[name_at:end]
        if len(name) > repository.MAX_NAME_BYTES:
            raise ValueError("No name is so long.")
        flags_at = start + _ID_AT + id_bytes
        flag_bytes = 4 if data[flags_at] & _HAS_MORE_FLAGS else 2
        rows.append((name, IndexEntry(data[start : flags_at + flag_bytes])))
    while following < len(data) - id_bytes:
        signature, size = struct.unpack_from(">4sI", data, following)
        if signature == b"link":
            link = data[following + 8 : following + 8 + size]
        elif signature != _SPARSE and not signature[:1].isupper():
            raise ValueError("Git could not do without this extension.")
        following += 8 + size
    return rows, link


def _shared_rows(shared_id: bytes, read_shared: Callable[[str], Iterable[bytes]]) -> list[_Row]:
    for data in read_shared(f"sharedindex.{shared_id.hex()}"):
        if data.endswith(shared_id):
            return _rows_in(data, len(shared_id))[0]
    raise SharedIndexMissing


def _joined(shared: list[_Row], own: list[_Row], bitmaps: bytes, id_bytes: int) -> list[_Row]:
    """Apply a split index: its first entries replace those that a bitmap marks, and have no names. The rest are new."""
    deleted, replaced = list[int](), list[int]()
    if bitmaps:
        deleted, end = _marked(bitmaps, len(shared))
        replaced, _ = _marked(bitmaps[end:], len(shared))
    rows = dict(enumerate(shared))
    for number, (_, entry) in zip(replaced, own[: len(replaced)], strict=True):
        name = shared[number][0]
        rows[number] = name, entry.with_name_length(len(name), id_bytes)
    for number in deleted:
        rows.pop(number, None)
    staged = {(name, entry.stage(id_bytes)): entry for name, entry in (*rows.values(), *own[len(replaced) :])}
    return [(name, staged[name, stage]) for name, stage in sorted(staged)]


def _marked(bitmap: bytes, count: int) -> tuple[list[int], int]:
    """Give the numbers that an EWAH bitmap marks, and its size. Each run of like words is followed by plain ones."""
    (word_count,) = struct.unpack_from(">I", bitmap, 4)
    words = struct.unpack_from(f">{word_count}Q", bitmap, 8)
    marked: list[int] = []
    at = number = 0
    while at < word_count:
        is_set, run, plain = words[at] & 1, (words[at] >> 1 & 0xFFFFFFFF) * 64, words[at] >> 33
        if number + run + plain * 64 >= count + 128:
            raise ValueError("A bitmap marks more entries than there are.")
        if is_set:
            marked += range(number, number + run)
        number += run
        for word in words[at + 1 : at + 1 + plain]:
            marked += (number + bit for bit in range(64) if word >> bit & 1)
            number += 64
        at += 1 + plain
    return marked, 12 + word_count * 8


def sparse_folders(entries: Entries) -> set[bytes]:
    return {name for name in entries if name.endswith(b"/")}


def as_bytes(entries: Entries, id_bytes: int) -> bytes:
    """Write an index. It is not split and has none of git's caches. Git sees to both when it next writes it."""
    rows, version = [], 2
    for name in sorted(entries):
        for entry in entries[name]:
            row = entry.fields + name
            rows.append(row + bytes(8 - len(row) % 8))
            if entry.fields[_ID_AT + id_bytes] & _HAS_MORE_FLAGS:
                version = 3
    data = struct.pack(">4sII", b"DIRC", version, len(rows)) + b"".join(rows)
    if sparse_folders(entries):
        data += struct.pack(">4sI", _SPARSE, 0)
    algorithm = "sha1" if id_bytes == repository.SHA1_BYTES else "sha256"
    return data + hashlib.new(algorithm, data, usedforsecurity=False).digest()


def are_same(one: list[IndexEntry] | None, other: list[IndexEntry] | None) -> bool:
    if one == other:
        return True
    return [entry.without_cache for entry in one or ()] == [entry.without_cache for entry in other or ()]
