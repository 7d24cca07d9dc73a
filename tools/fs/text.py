"""Walking a text file of any size by its lines, in flat memory. Whatever its encoding, they come as UTF-8."""

import codecs
import io
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any, BinaryIO

from hermesbridge.errors import BridgeError
from hermesbridge.lib.encoding import SAMPLE_BYTES, Encoding, encoding_of
from hermesbridge.lib.text import clip

MAX_SECONDS = 20
CHUNK_BYTES = 64 * 1024
_ALWAYS_READ_BYTES = 16 * 1024 * 1024

SWAP_CR_AND_LF = bytes.maketrans(b"\r\n", b"\n\r")
"""Lets a file whose lines end in a bare carriage return be handled like any other, and be turned back exactly."""

_NOT_FOR_FILES = ("idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7")
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}


def codec_named(name: str) -> str:
    """Give Python's name for an encoding that a client named, or nothing if it named none."""
    if not name:
        return ""
    try:
        codec = codecs.lookup(name).name
        if codec in _NOT_FOR_FILES or not "a".encode(codec):
            raise LookupError
    except (LookupError, ValueError):
        cause = f"There is no encoding {clip(name, 40)!r}."
        raise BridgeError("invalid_arguments", cause, "Name one such as cp1252, cp1251, gbk or shift_jis.") from None
    return _WITHOUT_BOM.get(codec, codec)


def decode_line(line: bytes, *, whole: bool = True) -> str:
    """Decode one of `TextFile.lines`. If it is not whole, a character that was cut in two is left out."""
    return codecs.utf_8_decode(line, "replace", whole)[0]


class _Transcoded(io.RawIOBase):
    """Reads another encoding as UTF-8, so that one byte means one line break."""

    def __init__(self, file: BinaryIO, codec: str) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder(codec)(errors="replace")
        self._ready = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            raw = self._file.read(CHUNK_BYTES // 2)
            self._ready = self._decoder.decode(raw, final=not raw).encode(errors="replace")
            if not raw:
                break
        part, self._ready = self._ready[: len(buffer)], self._ready[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)


class ReadTimedOut(BridgeError):
    """A pass over a file did not reach its goal in time."""


class TextFile:
    def __init__(self, file: BinaryIO, stated: str = "", deadline: float | None = None) -> None:
        """`stated` is the file's codec, if the caller knows it. The deadline ends a pass over a large file."""
        self._file, self._deadline = file, deadline or time.monotonic() + MAX_SECONDS
        self.size = file.seek(0, io.SEEK_END)
        file.seek(0)
        self.head = file.read(SAMPLE_BYTES)
        self.encoding = encoding_of(self.head, stated)
        """None for a binary file."""

    def chunks(self) -> Iterator[bytes]:
        """Give the text from its start, as UTF-8. A UTF-8 or binary file comes as it is, with any stray bytes."""
        if self.ends_lines_with_cr:
            return (chunk.translate(SWAP_CR_AND_LF) for chunk in self._chunks())
        return self._chunks()

    @cached_property
    def ends_lines_with_cr(self) -> bool:
        """Say whether it has carriage returns and no line feed, as old Macs and some spreadsheets write."""
        return b"\r" in self.head and not any(b"\n" in chunk for chunk in self._chunks())

    def _chunks(self) -> Iterator[bytes]:
        encoding = self.encoding or Encoding("utf-8")
        self._file.seek(len(encoding.bom))
        source = self._file if encoding.codec == "utf-8" else _Transcoded(self._file, encoding.codec)
        passed = 0
        while chunk := source.read(CHUNK_BYTES):
            passed += len(chunk)
            if passed > _ALWAYS_READ_BYTES and time.monotonic() > self._deadline:
                cause = f"The file has {self.size:,} bytes, and going through them took too long."
                raise ReadTimedOut("too_large", cause, "Ask for lines near its start, or use a command.", status=413)
            yield chunk

    def count_lines(self) -> int:
        count, last = 0, b"\n"
        for last in self.chunks():
            count += last.count(b"\n")
        if not last.endswith(b"\n"):
            count += 1
        return count

    def lines(self, first: int, keep: int, skip: int = 0) -> Iterator[tuple[bytes, bool]]:
        """Give up to `keep` bytes of each line from `first` on, without its ending, and whether that was all of it.

        `skip` drops that many bytes from the start of the first line.
        """
        line, started, given = b"", False, False
        for chunk in self._chunks_from(first):
            start = 0
            while start < len(chunk):
                end = chunk.find(b"\n", start)
                if not (started or skip) and 0 <= end - start <= keep:  # Nearly every line: short, and in one chunk.
                    yield chunk[start:end].removesuffix(b"\r"), True
                    start = end + 1
                    continue
                stop = len(chunk) if end < 0 else end
                dropped = min(skip, stop - start)
                skip, started = skip - dropped, True
                if not given:
                    line += chunk[start + dropped : min(stop, start + dropped + keep + 2)]
                    if len(line) > keep + 1:  # One more, for a carriage return.
                        yield line[:keep], False
                        given = True
                if end >= 0:
                    if not given:
                        line = line.removesuffix(b"\r")
                        yield line[:keep], len(line) <= keep
                    line, started, given, skip = b"", False, False, 0
                start = stop + 1
        if started and not given:
            yield line[:keep], len(line) <= keep

    def _chunks_from(self, first: int) -> Iterator[bytes]:
        to_pass = first - 1
        for chunk in self.chunks():
            if not to_pass:
                yield chunk
                continue
            breaks = chunk.count(b"\n")
            if breaks >= to_pass:
                yield chunk.split(b"\n", to_pass)[-1]
            to_pass = max(to_pass - breaks, 0)


def is_utf8(data: bytes, *, whole: bool = True) -> bool:
    """Tell whether bytes are valid UTF-8. Unless they are `whole`, they may end inside a character."""
    try:
        codecs.utf_8_decode(data, "strict", whole)
    except UnicodeDecodeError:
        return False
    return True
