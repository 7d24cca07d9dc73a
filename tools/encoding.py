"""Telling text from binary, and one encoding from another, by a file's first bytes. No Django here."""

import codecs
from typing import NamedTuple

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
