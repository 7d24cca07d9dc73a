"""Git's index, entry by entry: reading one, and writing one that git accepts."""

import hashlib
import struct
from typing import NamedTuple

from tools.git import repository

_HAS_MORE_FLAGS = 0x40
_MODIFIED_AT = slice(8, 12)
_MODE = slice(24, 28)
_ID_AT = 40
_SUBMODULE = 0o160000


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

    def blob(self, id_bytes: int) -> str | None:
        if int.from_bytes(self.fields[_MODE]) == _SUBMODULE:
            return None
        return self.fields[_ID_AT : _ID_AT + id_bytes].hex()


Entries = dict[bytes, list[IndexEntry]]


def entries_in(data: bytes, id_bytes: int) -> Entries | None:
    """Give each path's entries, or None for an index that is damaged, split or sparse."""
    entries: Entries = {}
    name, following = b"", repository.HEADER_BYTES
    try:
        for start, dropped, name_at, end, following in repository.index_entries(data, id_bytes):  # noqa: B007
            kept = b"" if dropped is None else name[: len(name) - dropped]
            name = kept + data[name_at:end]
            if len(name) > repository.MAX_NAME_BYTES:
                return None
            flags_at = start + _ID_AT + id_bytes
            flag_bytes = 4 if data[flags_at] & _HAS_MORE_FLAGS else 2
            entries.setdefault(name, []).append(IndexEntry(data[start : flags_at + flag_bytes]))
        while following < len(data) - id_bytes:
            signature, size = struct.unpack_from(">4sI", data, following)
            if not signature[:1].isupper():  # Git could not do without this extension.
                return None
            following += 8 + size
    except repository.DAMAGE:
        return None
    return entries


def as_bytes(entries: Entries, id_bytes: int) -> bytes:
    """Write an index. It has none of git's caches, which git makes anew."""
    rows, version = [], 2
    for name in sorted(entries):
        for entry in entries[name]:
            row = entry.fields + name
            rows.append(row + bytes(8 - len(row) % 8))
            if entry.fields[_ID_AT + id_bytes] & _HAS_MORE_FLAGS:
                version = 3
    data = struct.pack(">4sII", b"DIRC", version, len(rows)) + b"".join(rows)
    algorithm = "sha1" if id_bytes == repository.SHA1_BYTES else "sha256"
    return data + hashlib.new(algorithm, data, usedforsecurity=False).digest()


def are_same(one: list[IndexEntry] | None, other: list[IndexEntry] | None) -> bool:
    if one == other:
        return True
    return [entry.without_cache for entry in one or ()] == [entry.without_cache for entry in other or ()]
