"""Which encoding a file has. Everything that reads or edits a user's text asks here."""

import codecs
from typing import NamedTuple

import chardet

SAMPLE_BYTES = 64 * 1024
"""Only the start of a file decides, so that all who ask agree, whether or not they read the rest."""
_NUL_BYTES = 8000
"""As for git, only a NUL this near the start suggests a binary file."""
_GUESSED_ERAS = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
_CONTROLS = bytes(code for code in (*range(32), 127) if code not in b"\t\n\r")
_CONTROLS_AS_SPACES = bytes.maketrans(_CONTROLS, b" " * len(_CONTROLS))
"""chardet would call a log with colour codes binary."""


class Encoding(NamedTuple):
    codec: str
    bom: bytes = b""
    is_guess: bool = False
    is_declared: bool = False
    """The file names it, in a coding line, an XML header, a `meta` tag or `@charset`."""

    def decode(self, data: bytes, errors: str = "replace") -> str:
        """Give a whole file's text, by default with U+FFFD for bytes that do not fit."""
        return data.removeprefix(self.bom).decode(self.codec, errors)


def encoding_of(data: bytes, stated: str = "", *, to_write: bool = False) -> Encoding | None:
    """Give the encoding of a file that starts with `data`, or None if it is binary.

    A `stated` codec outranks all but a byte order mark and the signature of a binary format. The code pages of DOS and
    old Macs would spoil the guesses, so they count only for a caller who is `to_write` what a file declares.
    """
    sample = data[:SAMPLE_BYTES]
    if not has_early_nul(sample):
        sample = sample.translate(_CONTROLS_AS_SPACES)
        if len(sample) == SAMPLE_BYTES:  # It may end inside a character.
            sample = sample.rpartition(b"\n")[0] or sample
    eras = chardet.EncodingEra.ALL if to_write else _GUESSED_ERAS
    found = chardet.detect(sample, encoding_era=eras)
    name, kind = found["encoding"], found["mime_type"]
    if name is None:
        if stated and kind == "application/octet-stream":
            return Encoding(stated)
        return None

    codec = codecs.lookup(name).name.removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        codec += "-le" if sample.startswith(b"\xff") else "-be"
    bom = "\ufeff".encode(codec, "ignore")
    if bom and sample.startswith(bom):
        return Encoding(codec, bom)
    if stated:
        return Encoding(stated)
    is_quoted_tag = kind == "text/html" and not sample.lstrip().startswith(b"<")  # As in a program or a manual.
    if codec == "ascii" or (is_quoted_tag and sample.isascii()):
        return Encoding("utf-8")
    if kind != "text/plain" and not is_quoted_tag:
        return Encoding(codec, is_declared=True)
    return Encoding(codec, is_guess=not codec.startswith("utf-"))


def has_early_nul(data: bytes) -> bool:
    """Tell whether there is a NUL near the start of a file."""
    return data.find(b"\0", 0, _NUL_BYTES) >= 0
