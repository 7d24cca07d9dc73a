"""A text file as lines that remember their bytes."""

import codecs
import io
import re
from contextlib import suppress
from functools import cached_property

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.fs.text import SWAP_CR_AND_LF, WINDOWS_1252, decode_line, is_utf8, sniff

MAX_LINES = 1_000_000
NAME_THE_ENCODING = "If you know its encoding, give that as `encoding` to read and edit."

_TO_BYTES = str.maketrans(WINDOWS_1252, "".join(map(chr, range(256))))
_NOT_ASCII = re.compile("[^\0-\x7f]+")
_LATIN_CODE_PAGES = ("cp1250", "cp1252", "cp1254")
_GUESSED_BYTES = 20_000


class FileLines:
    def __init__(
        self, name: str, data: bytes, *, stated: str = "", bom_is_text: bool = False, cr_is_text: bool = False
    ) -> None:
        """Split a file, whose codec may be `stated`.

        The other options are for git's diffs, which quote a UTF-8 BOM and bare carriage returns as parts of a line.
        """
        self.name = clip(name, 300)
        encoding = sniff(data, stated)
        if encoding is None:
            raise self._binary()
        self._codec, self._bom, self._certain = encoding
        if bom_is_text and self._bom == codecs.BOM_UTF8:
            self._bom = b""
        body = data[len(self._bom) :]
        if self._codec != "utf-8":
            body = self._as_utf8(body, stated)
        if b"\0" in body:
            raise self._binary()
        self._swapped = not cr_is_text and b"\r" in body and b"\n" not in body
        if self._swapped:
            body = body.translate(SWAP_CR_AND_LF)
        if body.count(b"\n") > MAX_LINES:
            raise BridgeError("too_large", f"{self.name} has over {MAX_LINES:,} lines.", "Use a command.", status=413)
        self.lines = io.BytesIO(body).readlines()
        """The lines, with their endings. A known encoding is held as UTF-8."""
        self.texts = [decode_line(line[: len(line) - len(ending(line))]) for line in self.lines]
        """The lines as `read` shows them."""

    @property
    def lacks_last_newline(self) -> bool:
        return bool(self.lines) and not ending(self.lines[-1])

    def ending_near(self, index: int) -> bytes:
        """Give the ending of this line, or of the nearest that has one."""
        index = max(min(index, len(self.lines) - 1 - self.lacks_last_newline), 0)
        return (ending(self.lines[index]) if self.lines else b"") or b"\n"

    def encode(self, text: str, replaced: int | None = None) -> bytes:
        """Give the bytes of a new line, which may replace an old one. Raise if they could be read as other text."""
        if text.isascii():
            return text.encode()
        runs = set(_NOT_ASCII.findall(text))
        if replaced is not None and runs <= set(_NOT_ASCII.findall(self.texts[replaced])):
            return text.encode() if is_utf8(self.lines[replaced]) else _as_windows_1252(text)
        if self._is_unicode:
            return text.encode()
        # What the file already holds goes back as the same bytes, whatever they mean.
        for run in sorted(runs - self._eight_bit_runs):
            if not self._latin_characters.issuperset(run):
                raise BridgeError(
                    "unencodable",
                    f"{self.name} is not UTF-8 and its encoding is not known, so {clip(run, 20)!r} cannot be written.",
                    f"{NAME_THE_ENCODING} Otherwise write that as an escape, or leave it out.",
                )
        return _as_windows_1252(text)

    def may_split_a_character(self, index: int, column: int) -> bool:
        """Say whether this place could lie between two bytes of one character, as in Shift JIS, GBK or Big5."""
        line = self.lines[index]
        follows_high_byte = 0 < column < len(line) and line[column - 1] >= 0x80 and line[column] >= 0x40
        return follows_high_byte and index in self._eight_bit and not (self._is_unicode or self._latin_characters)

    def assemble(self, lines: list[bytes]) -> bytes:
        buffer = io.BytesIO()
        buffer.writelines(lines)  # `join` would take 80 more bytes for each line.
        body = buffer.getvalue()
        if self._swapped:
            body = body.replace(b"\r\n", b"\n").replace(b"\n", b"\r")
        if self._bom:
            body = body if self.lines[:1] == lines[:1] else body.removeprefix(codecs.BOM_UTF8)
        if self._codec != "utf-8":
            try:
                body = body.decode("utf-8", "surrogatepass").encode(self._codec, "surrogatepass")
            except UnicodeEncodeError as error:
                raise BridgeError(
                    "unencodable",
                    f"{self.name} is in {self._codec}, which cannot hold {error.object[error.start]!r}.",
                    "Write that character as an escape, or leave it out.",
                ) from None
        return self._bom + body

    def _as_utf8(self, body: bytes, stated: str) -> bytes:
        if self._codec == stated and not (self._bom or body.isascii() or b"\0" in body) and is_utf8(body):
            raise BridgeError("unencodable", f"{self.name} is in UTF-8, and not {stated}.", "Name no encoding for it.")
        with suppress(UnicodeError):
            text = body.decode(self._codec, "surrogatepass")
            if text.encode(self._codec, "surrogatepass") == body:
                return text.encode("utf-8", "surrogatepass")
        if self._codec != stated:
            raise self._binary()
        cause = f"{self.name} is not all in {stated}, so other bytes of it would change."
        raise BridgeError("unencodable", cause, "Name another encoding, or none.")

    @cached_property
    def _eight_bit(self) -> set[int]:
        return {index for index, line in enumerate(self.lines) if not (line.isascii() or is_utf8(line))}

    @cached_property
    def _accented(self) -> int:
        return sum(not line.isascii() for line in self.lines)

    @cached_property
    def _is_unicode(self) -> bool:
        """Let the accented lines vote, so that one stray byte does not make a UTF-8 file 8-bit."""
        return self._certain or not self._accented or 2 * len(self._eight_bit) < self._accented

    @cached_property
    def _eight_bit_runs(self) -> set[str]:
        return {run for index in self._eight_bit for run in _NOT_ASCII.findall(self.texts[index])}

    @cached_property
    def _latin_characters(self) -> frozenset[str]:
        """Give the characters that have the same byte in whichever Latin code page this is, or none if it may not be.

        A guess seldom takes another script for Latin, but often one Latin code page for another.
        """
        import chardet  # It is slow to load, and few files need it.

        if len(self._eight_bit) < self._accented:  # Some of it is UTF-8.
            return frozenset()
        sample = b"".join(self.lines[index] for index in sorted(self._eight_bit))
        guess = chardet.detect(sample, max_bytes=_GUESSED_BYTES, compat_names=False)["encoding"]
        if guess not in (*_LATIN_CODE_PAGES, "iso8859-1", "iso8859-9", "iso8859-15"):
            return frozenset()
        return frozenset(
            character
            for byte, character in enumerate(WINDOWS_1252)
            if all(bytes([byte]).decode(page, "ignore") == character for page in (*_LATIN_CODE_PAGES, guess))
        ).union(*self._eight_bit_runs)

    def _binary(self) -> BridgeError:
        return BridgeError(
            "binary_file",
            f"{self.name} is a binary file, or holds a NUL character.",
            "Only text can be edited. *** Delete File and *** Move to in apply_patch take any file.",
        )


def _as_windows_1252(text: str) -> bytes:
    return text.translate(_TO_BYTES).encode("latin-1")


def ending(line: bytes) -> bytes:
    return b"\r\n" if line.endswith(b"\r\n") else b"\n" if line.endswith(b"\n") else b""
