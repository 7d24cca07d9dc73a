"""Which encoding a file has. Everything that reads or edits a user's text asks here."""

import codecs
from typing import NamedTuple

SAMPLE_BYTES = 64 * 1024
"""Only the start of a file decides, so that all who ask agree, whether or not they read the rest."""
_NUL_BYTES = 8000
"""As for git, only a NUL this near the start suggests a binary file."""


class Encoding(NamedTuple):
    codec: str
    bom: bytes = b""
    is_guess: bool = False
    is_declared: bool = False
    """The file names it, in a coding line, an XML header, a `meta` tag or `@charset`."""

    def decode(self, data: bytes) -> str:
        """Give a whole file's text, with U+FFFD for bytes that do not fit."""
        return data.removeprefix(self.bom).decode(self.codec, "replace")


def encoding_of(data: bytes, stated: str = "", *, to_write: bool = False) -> Encoding | None:
    """Give the encoding of a file that starts with `data`, or None if it is binary.

    A `stated` codec outranks all but a byte order mark and the signature of a binary format. An ASCII file reads the
    same whatever it declares, so its declaration is looked for only by a caller who is `to_write` more than ASCII.
    """
    sample = data[:SAMPLE_BYTES]
    if not to_write and not has_early_nul(sample) and is_utf8(sample, whole=len(sample) < SAMPLE_BYTES):
        name, kind = "utf-8", "text/plain"  # Nearly every file, and nothing to detect.
    else:
        import chardet  # It is slow to load.

        # The code pages of DOS and old Macs spoil its guesses, so they count only where a file is to be written.
        eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
        if to_write:
            eras = chardet.EncodingEra.ALL
        # It would take a log's colour codes for a sign of a binary file.
        found = chardet.detect(sample.replace(b"\x1b", b" "), encoding_era=eras)
        name, kind = found["encoding"] or "", found["mime_type"] or ""
    if not name:
        return Encoding(stated) if stated and kind == "application/octet-stream" else None

    codec = codecs.lookup(name).name.removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        codec += "-le" if sample.startswith(b"\xff") else "-be"
    bom = "\ufeff".encode(codec, "ignore")
    if bom and sample.startswith(bom):
        return Encoding(codec, bom)
    if stated:
        return Encoding(stated)
    is_quoted_tag = kind == "text/html" and not sample.lstrip().startswith(b"<")  # As in a program or a manual.
    if kind != "text/plain" and not is_quoted_tag:
        return Encoding(codec, is_declared=True)
    if codec == "ascii":
        return Encoding("utf-8")
    return Encoding(codec, is_guess=not codec.startswith("utf-"))


def has_early_nul(data: bytes) -> bool:
    """Tell whether there is a NUL near the start of a file."""
    return data.find(b"\0", 0, _NUL_BYTES) >= 0


def is_utf8(data: bytes, *, whole: bool = True) -> bool:
    """Tell whether bytes are valid UTF-8. Unless they are `whole`, they may end inside a character."""
    try:
        codecs.utf_8_decode(data, "strict", whole)
    except UnicodeDecodeError:
        return False
    return True
