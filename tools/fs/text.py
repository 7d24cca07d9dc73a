"""Text files: telling their encoding, and walking one of any size by lines in flat memory.

No code page is guessed for showing a file, since detectors are often wrong about short texts. A line that is not UTF-8
is taken as Windows-1252, which keeps every byte, and the caller may name another encoding.
"""

import codecs
import io
import json
import re
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip

SNIFF_BYTES = 8192
MAX_SECONDS = 20
_ALWAYS_READ_BYTES = 16 * 1024 * 1024

WINDOWS_1252 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
"""The character for each byte. The five bytes that Windows leaves out stand for themselves, as in browsers."""
SWAP_CR_AND_LF = bytes.maketrans(b"\r\n", b"\n\r")
"""Lets a file whose lines end in a bare carriage return be handled like any other, and be turned back exactly."""

_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_BINARY_SIGNATURES = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"\x1f\x8b", b"PK\x03\x04")
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
_NOT_FOR_FILES = ("idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7")
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}


class Encoding(NamedTuple):
    codec: str
    """Unless it is certain, `utf-8` also stands for the 8-bit encodings: see `decode_line`."""
    bom: bytes = b""
    certain: bool = True


def codec_named(name: str) -> str:
    """Give Python's name for an encoding that a client named, or nothing if it named none."""
    try:
        codec = name and codecs.lookup(name).name
        if codec in _NOT_FOR_FILES or not "a".encode(codec or "utf-8"):
            raise LookupError
    except (LookupError, ValueError):
        cause = f"There is no encoding {clip(name, 40)!r}."
        raise BridgeError("invalid_arguments", cause, "Name one such as cp1252, cp1251, gbk or shift_jis.") from None
    return _WITHOUT_BOM.get(codec, codec)


def sniff(head: bytes, stated: str = "") -> Encoding | None:
    """Give the encoding of a file that starts like this, or None if it is binary. A BOM outranks a stated codec."""
    head = head[:SNIFF_BYTES]
    if head.startswith(_BINARY_SIGNATURES):
        return None
    for bom, codec in _BOMS:
        if head.startswith(bom):
            return Encoding(codec, bom)
    if stated:
        return Encoding(stated, certain=stated != "utf-8")  # Models name UTF-8 out of habit.
    # Source code sometimes holds a NUL in a string.
    if b"\0" not in head or (head.count(0) * 16 < len(head) and not _CONTROL.search(head.decode("latin-1"))):
        return Encoding("utf-8", certain=False)
    # With more NULs it is binary, unless it is lines of UTF-16 or UTF-32 that have no BOM.
    text = head.decode(codec := json.detect_encoding(head), "replace")
    return Encoding(codec) if "\n" in text and "\0" not in text and not _CONTROL.search(text) else None


def is_utf8(line: bytes, *, whole: bool = True) -> bool:
    try:
        codecs.utf_8_decode(line, "strict", whole)
    except UnicodeDecodeError:
        return False
    return True


def decode_line(line: bytes, *, whole: bool = True) -> str:
    """Decode UTF-8, or else Windows-1252. If the line is not whole, a character that was cut in two is left out."""
    try:
        return codecs.utf_8_decode(line, "strict", whole)[0]
    except UnicodeDecodeError:
        return line.decode("latin-1").translate(WINDOWS_1252)


CHUNK_BYTES = 64 * 1024


class _Transcoded(io.RawIOBase):
    """Reads another encoding as UTF-8, so that one byte means one line break."""

    def __init__(self, file: BinaryIO, codec: str) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder(codec)(errors="replace")
        self._ready = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready and (raw := self._file.read(CHUNK_BYTES // 2)):
            self._ready = self._decoder.decode(raw).encode(errors="replace")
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
        self.head = file.read(SNIFF_BYTES)
        self.encoding = sniff(self.head, stated)
        """None for a binary file."""

    def chunks(self) -> Iterator[bytes]:
        """Give the text from its start, as UTF-8 or in the file's own 8-bit encoding."""
        if self.ends_lines_with_cr:
            return (chunk.translate(SWAP_CR_AND_LF) for chunk in self._chunks())
        return self._chunks()

    @cached_property
    def ends_lines_with_cr(self) -> bool:
        """Say whether it has carriage returns and no line feed, as old Macs and some spreadsheets write."""
        return b"\r" in self.head and not any(b"\n" in chunk for chunk in self._chunks())

    def _chunks(self) -> Iterator[bytes]:
        codec, bom, _ = self.encoding or Encoding("utf-8")
        self._file.seek(len(bom))
        source = self._file if codec == "utf-8" else _Transcoded(self._file, codec)
        passed = 0
        while chunk := source.read(CHUNK_BYTES):
            if (passed := passed + len(chunk)) > _ALWAYS_READ_BYTES and time.monotonic() > self._deadline:
                cause = f"The file has {self.size:,} bytes, and going through them took too long."
                raise ReadTimedOut("too_large", cause, "Ask for lines near its start, or use a command.", status=413)
            yield chunk

    def count_lines(self) -> int:
        count, last = 0, b"\n"
        for last in self.chunks():
            count += last.count(b"\n")
        return count + (not last.endswith(b"\n"))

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
            if to_pass and (breaks := chunk.count(b"\n")) < to_pass:
                to_pass -= breaks
                continue
            yield chunk.split(b"\n", to_pass)[-1] if to_pass else chunk
            to_pass = 0
