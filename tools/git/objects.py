"""Reading a repository's objects, loose or packed, without git. A command may have written them, so all is bounded."""

import bisect
import io
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import islice
from typing import BinaryIO, NamedTuple, Self

from tools.fs import safe_open
from tools.git import repository

MAX_OBJECT_BYTES = 64 * 1024 * 1024
MAX_PACKS = 200

_MAX_DELTAS = 1000
_MAX_LENDERS = 10
_MAX_CACHED_BYTES = 32 * 1024 * 1024
_KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
_DELTA_BY_OFFSET, _DELTA_BY_ID = 6, 7
_IDX_START = b"\377tOc\0\0\0\2"
_IDS_AT = len(_IDX_START) + 256 * 4
_IS_LARGE_OFFSET = 0x80000000
_GOES_ON = 0x80
_DAMAGE = (OSError, ValueError, IndexError, OverflowError, struct.error, zlib.error)


class UnreadableObject(Exception):
    """An object is missing, damaged or too large."""


class GitObject(NamedTuple):
    kind: str
    data: bytes

    def as_loose_file(self) -> bytes:
        return zlib.compress(b"%s %d\0%s" % (self.kind.encode(), len(self.data), self.data), 1)


class PackIndex:
    """A pack's `.idx` file, of version 2."""

    def __init__(self, file: BinaryIO, id_bytes: int) -> None:
        self._file, self._id_bytes = file, id_bytes
        if self._at(0, len(_IDX_START)) != _IDX_START:
            raise ValueError("This is no index of a pack.")
        self._ends = struct.unpack(">256I", self._at(len(_IDX_START), 256 * 4))

    def ids(self) -> Iterator[str]:
        return (self._id(number).hex() for number in range(self._ends[-1]))

    def offset_of(self, object_id: str) -> int | None:
        wanted, count = bytes.fromhex(object_id), self._ends[-1]
        start, end = self._ends[wanted[0] - 1] if wanted[0] else 0, self._ends[wanted[0]]
        number = bisect.bisect_left(range(count), wanted, start, end, key=self._id)
        if number == end or self._id(number) != wanted:
            return None
        offsets_at = _IDS_AT + count * (self._id_bytes + 4)
        offset = int.from_bytes(self._at(offsets_at + number * 4, 4))
        if offset & _IS_LARGE_OFFSET:
            return int.from_bytes(self._at(offsets_at + count * 4 + (offset - _IS_LARGE_OFFSET) * 8, 8))
        return offset

    def _id(self, number: int) -> bytes:
        return self._at(_IDS_AT + number * self._id_bytes, self._id_bytes)

    def _at(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        data = self._file.read(size)
        if len(data) < size:
            raise ValueError("The index of a pack is cut short.")
        return data


class ObjectFolder:
    """The objects in one `objects` folder, without those that it borrows. Use it in a `with`.

    `planned` opens the files that are about to be written there, which count as if they were.
    """

    def __init__(self, folder: str, planned: Mapping[str, Callable[[], BinaryIO]] | None = None) -> None:
        self.folder = folder
        self.id_bytes = repository.id_bytes_of(os.path.dirname(folder))
        self._planned = planned or {}
        self._files = ExitStack()
        self._cache: dict[tuple[int, int], GitObject] = {}
        self._cached_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def is_id(self, text: str) -> bool:
        return len(text) == 2 * self.id_bytes and re.fullmatch("[0-9a-f]+", text) is not None and text.strip("0") != ""

    def loose_path(self, object_id: str) -> str:
        return os.path.join(self.folder, object_id[:2], object_id[2:])

    def has(self, object_id: str) -> bool:
        if not self.is_id(object_id):
            return False
        path = self.loose_path(object_id)
        return self._packed(object_id) is not None or path in self._planned or os.path.isfile(path)

    def holds_all_of(self, path: str, idx: bytes = b"") -> bool:
        """Tell whether all that a deleted file held is still here. For any file of a pack, give the pack's `.idx`."""
        above, name = os.path.split(path)
        if os.path.dirname(above) != self.folder:
            return False
        if os.path.basename(above) != "pack":
            return self.has(os.path.basename(above) + name)
        try:
            return all(map(self.has, PackIndex(io.BytesIO(idx), self.id_bytes).ids()))
        except _DAMAGE:
            return False

    @cached_property
    def is_partial(self) -> bool:
        """Tell whether git may find objects elsewhere: in another repository, or at the remote of a partial clone."""
        return bool(self._lenders) or self.has_promises

    @property
    def has_promises(self) -> bool:
        """Tell whether a filtered fetch has left objects at a remote."""
        return any(path.endswith(".promisor") for path in self._pack_files)

    def borrows(self, object_id: str) -> bool:
        """Tell whether another repository lends an object. It is never read, since that may lie outside the roots."""
        for folder in self._lenders:
            with ObjectFolder(folder) as lender:
                if lender.has(object_id):
                    return True
        return False

    @cached_property
    def _lenders(self) -> list[str]:
        alternates = safe_open.read_start(os.path.join(self.folder, "info", "alternates"))
        return list(islice(lenders_in(self.folder, alternates), _MAX_LENDERS))

    def read(self, object_id: str) -> GitObject:
        if not self.is_id(object_id):
            raise UnreadableObject(object_id)
        try:
            packed = self._packed(object_id)
            if packed:
                return self._unpack(*packed)
            with self._open(self.loose_path(object_id)) as file:
                header, _, data = _inflate(file).partition(b"\0")
            return GitObject(header.split()[0].decode(), data)
        except _DAMAGE:
            raise UnreadableObject(object_id) from None

    def _open(self, path: str) -> BinaryIO:
        return self._planned[path]() if path in self._planned else safe_open.open_file(path)

    @cached_property
    def _pack_files(self) -> set[str]:
        folder = os.path.join(self.folder, "pack")
        paths = {path for path in self._planned if os.path.dirname(path) == folder}
        with suppress(OSError), safe_open.scan_folder(folder) as entries:
            paths.update(os.path.join(folder, entry.name) for entry in entries)
        return paths

    @cached_property
    def _packs(self) -> list[tuple[PackIndex, BinaryIO]]:
        packs = []
        for path in sorted(path for path in self._pack_files if path.endswith(".idx"))[:MAX_PACKS]:
            with suppress(*_DAMAGE):  # Git passes over such a pack too.
                index = PackIndex(self._files.enter_context(self._open(path)), self.id_bytes)
                packs.append((index, self._files.enter_context(self._open(path.removesuffix("idx") + "pack"))))
        return packs

    def _packed(self, object_id: str) -> tuple[int, int] | None:
        for number, (index, _) in enumerate(self._packs):
            with suppress(*_DAMAGE):
                offset = index.offset_of(object_id)
                if offset is not None:
                    return number, offset
        return None

    def _unpack(self, number: int, offset: int) -> GitObject:
        """Follow a chain of deltas down to a whole object, and apply them on the way back."""
        index, file = self._packs[number]
        deltas: list[tuple[int, bytes]] = []
        size = 0
        found = self._cache.get((number, offset))
        while found is None:
            file.seek(offset)
            kind = _kind_at(file)
            if kind in _KINDS:
                found = self._remember(number, offset, GitObject(_KINDS[kind], _inflate(file)))
                break
            base = None
            if kind == _DELTA_BY_OFFSET:
                base = offset - _distance_at(file)
            elif kind == _DELTA_BY_ID:
                base = index.offset_of(file.read(self.id_bytes).hex())
            if base is None or len(deltas) >= _MAX_DELTAS or size > MAX_OBJECT_BYTES:
                raise ValueError("A delta has no base.")
            deltas.append((offset, _inflate(file)))
            size += len(deltas[-1][1])
            offset = base
            found = self._cache.get((number, offset))
        for offset, delta in reversed(deltas):
            found = self._remember(number, offset, GitObject(found.kind, _patched(found.data, delta)))
        return found

    def _remember(self, number: int, offset: int, found: GitObject) -> GitObject:
        if self._cached_bytes > _MAX_CACHED_BYTES:
            self._cache, self._cached_bytes = {}, 0
        self._cache[number, offset] = found
        self._cached_bytes += len(found.data)
        return found


def lenders_in(folder: str, alternates: bytes) -> Iterator[str]:
    """Give the folders from which an `objects` folder borrows, by the content of its `info/alternates`."""
    for line in os.fsdecode(alternates).splitlines():
        if line and "\0" not in line and not line.startswith("#"):
            yield os.path.realpath(os.path.join(folder, line))


def _inflate(file: BinaryIO) -> bytes:
    inflater, data = zlib.decompressobj(), bytearray()
    while not inflater.eof:
        chunk = file.read(4096)
        if not chunk or len(data) > MAX_OBJECT_BYTES:
            raise ValueError("An object is cut short, or too large.")
        data += inflater.decompress(chunk)
    return bytes(data)


def _kind_at(file: BinaryIO) -> int:
    """Read the kind of a packed object, and pass over its size."""
    first = last = file.read(1)[0]
    while last & _GOES_ON:
        last = file.read(1)[0]
    return first >> 4 & 7


def _distance_at(file: BinaryIO) -> int:
    start = file.tell()
    distance, size = repository.number_at(file.read(10), 0)
    file.seek(start + size)
    return distance


def _patched(base: bytes, delta: bytes) -> bytes:
    """Apply a delta: two sizes, and then orders to copy from the base or to insert what follows."""
    at, result = 0, bytearray()
    for _ in range(2):
        while delta[at] & _GOES_ON:
            at += 1
        at += 1
    while at < len(delta):
        order = delta[at]
        at += 1
        if order & _GOES_ON:
            fields = bytearray(7)  # Four bytes of an offset and three of a size, of which zeros are left out.
            for bit in range(7):
                if order >> bit & 1:
                    fields[bit] = delta[at]
                    at += 1
            start, size = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little") or 0x10000
            result += base[start : start + size]
        else:
            result += delta[at : at + order]
            at += order
        if len(result) > MAX_OBJECT_BYTES:
            raise ValueError("An object is too large.")
    return bytes(result)
