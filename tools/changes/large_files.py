"""The store's large contents, each of which is a file that is named by its digest.

One is first written as a `Draft`, which needs no lock. The store then gives it its name, which takes an instant.
"""

import gzip
import hashlib
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hermesbridge.lib.files import private_opener, sync_folder
from tools.fs import leases

CHUNK_BYTES = 1024 * 1024
DRAFT = ".tmp"

_PACKED = ".gz"
_MAX_REPACKED_BYTES = 64 * 1024 * 1024
_SAMPLES = 8
_SAMPLE_BYTES = 16 * 1024


class Draft(NamedTuple):
    digest: str
    size: int
    file: Path | None = None
    """None if the content was only measured."""
    is_packed: bool = False

    def discard(self) -> None:
        if self.file:
            self.file.unlink(missing_ok=True)


def measure(source: BinaryIO) -> Draft:
    hasher = hashlib.sha256()
    for chunk in _chunks_of(source):
        hasher.update(chunk)
    return Draft(hasher.hexdigest(), source.tell())


def copy(source: BinaryIO, folder: Path) -> Draft:
    """Copy a file to a draft. It may change meanwhile, so the digest is of what was written."""
    hasher, is_packed, file = hashlib.sha256(), _is_worth_packing(source), _new_name(folder)
    try:
        with open(file, "xb", opener=private_opener) as target:
            packer = zlib.compressobj(1, wbits=zlib.MAX_WBITS + 16)  # In the format of gzip.
            for chunk in _chunks_of(source):
                hasher.update(chunk)
                target.write(packer.compress(chunk) if is_packed else chunk)
            if is_packed:
                target.write(packer.flush())
            target.flush()
            os.fsync(target.fileno())
    except BaseException:
        file.unlink(missing_ok=True)
        raise
    return Draft(hasher.hexdigest(), source.tell(), file, is_packed)


def link(source: BinaryIO, path: Path, folder: Path) -> Draft | None:
    """Make a draft that takes no room, as a second name of a file.

    Give None if anyone could still change the file, or if a packed copy would be quick and much smaller.
    """
    status = os.fstat(source.fileno())
    if status.st_nlink != 1 or leases.has_a_writer(source.fileno()) is not False:
        return None
    if status.st_size <= _MAX_REPACKED_BYTES and _is_worth_packing(source):
        return None
    measured, file = measure(source), _new_name(folder)
    try:
        os.chmod(path, stat.S_IRUSR | stat.S_IWUSR)
        os.utime(path)
        os.fsync(source.fileno())
        os.link(path, file)
    except OSError:  # It is another user's, or its file system has no links.
        return None
    return measured._replace(file=file)


def place(draft: Draft, folder: Path) -> int:
    """Give a draft its name, and tell how much room it takes."""
    assert draft.file
    target = folder / (draft.digest + _PACKED if draft.is_packed else draft.digest)
    os.replace(draft.file, target)
    sync_folder(folder)
    return target.stat().st_size


def find(digest: str, folder: Path) -> Path | None:
    for file in (folder / digest, folder / (digest + _PACKED)):
        if os.path.isfile(file):
            return file
    return None


def remove(digest: str, folder: Path) -> None:
    for name in (digest, digest + _PACKED):
        (folder / name).unlink(missing_ok=True)


def chunks(file: Path) -> Iterator[bytes]:
    """Give a content piece by piece. One that is damaged or gone ends early, which its digest shows."""
    opener = gzip.open if file.suffix == _PACKED else open
    with suppress(FileNotFoundError, EOFError, gzip.BadGzipFile, zlib.error), opener(file, "rb") as source:
        while chunk := source.read(CHUNK_BYTES):
            yield chunk


def _chunks_of(source: BinaryIO) -> Iterator[bytes]:
    """Read from the start, and no further than the present end, since a log may grow as fast as it is read."""
    left = source.seek(0, io.SEEK_END)
    source.seek(0)
    while left:
        chunk = source.read(min(left, CHUNK_BYTES))
        if not chunk:
            return
        left -= len(chunk)
        yield chunk


def _is_worth_packing(source: BinaryIO) -> bool:
    size, packed = source.seek(0, io.SEEK_END), 0
    for number in range(_SAMPLES):
        source.seek(size * number // _SAMPLES)
        packed += len(zlib.compress(source.read(_SAMPLE_BYTES), 1))
    return packed < _SAMPLES * _SAMPLE_BYTES / 2


def _new_name(folder: Path) -> Path:
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / (os.urandom(8).hex() + DRAFT)
