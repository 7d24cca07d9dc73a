"""Text files: telling their encoding, and walking one of any size by lines in flat memory."""

import codecs
import io
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

SNIFF_BYTES = 8192

_BOMS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))
_BINARY_SIGNATURES = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"\x1f\x8b", b"PK\x03\x04")


class Encoding(NamedTuple):
    codec: str
    """`utf-8` also stands for the 8-bit encodings, whose lines break at the same bytes: see `decode_line`."""
    bom: bytes


def sniff(head: bytes) -> Encoding | None:
    """The encoding of a file that starts like this, or None if it is binary."""
    head = head[:SNIFF_BYTES]
    if head.startswith((*_BINARY_SIGNATURES, codecs.BOM_UTF32_LE)):
        return None
    for bom, codec in _BOMS:
        if head.startswith(bom):
            return Encoding(codec, bom)
    if b"\0" not in head:
        return Encoding("utf-8", b"")
    # UTF-16 without a BOM is recognised only when it is mostly ASCII.
    for codec, zeros, letters in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if zeros.count(0) > 0.9 * len(zeros) and all(byte >= 32 or byte in b"\t\n\r" for byte in letters):
            return Encoding(codec, b"")
    return None


def decode_line(line: bytes, *, whole: bool = True) -> str:
    """UTF-8 if it is, else Latin-1. The start of a longer line may end inside a character, which is left out."""
    try:
        return line.decode() if whole else codecs.getincrementaldecoder("utf-8")().decode(line)
    except UnicodeDecodeError:
        return line.decode("latin-1")


CHUNK_BYTES = 64 * 1024


class _Transcoded(io.RawIOBase):
    """UTF-16 read as UTF-8, so that one byte means one line break."""

    def __init__(self, file: BinaryIO, codec: str) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder(codec)(errors="replace")
        self._ready = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready and (raw := self._file.read(CHUNK_BYTES // 2)):
            self._ready = self._decoder.decode(raw).encode()
        part, self._ready = self._ready[: len(buffer)], self._ready[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)


class TextFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.encoding = sniff(file.read(SNIFF_BYTES))
        """None for a binary file, which has no lines."""

    def chunks(self) -> Iterator[bytes]:
        """The text from its start, as UTF-8 or in the file's own 8-bit encoding."""
        assert self.encoding
        self._file.seek(len(self.encoding.bom))
        source = self._file if self.encoding.codec == "utf-8" else _Transcoded(self._file, self.encoding.codec)
        while chunk := source.read(CHUNK_BYTES):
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
