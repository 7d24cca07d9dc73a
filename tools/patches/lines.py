"""A text file as lines that keep their bytes, and the encoding of the lines that are put among them."""

import codecs
import io
import re
from functools import cached_property

from hermesbridge.errors import BridgeError
from hermesbridge.lib.encoding import Encoding, encoding_of
from hermesbridge.lib.text import clip
from tools.fs.text import SWAP_CR_AND_LF, is_utf8

MAX_LINES = 1_000_000
NAME_THE_ENCODING = "If you know its encoding, give that as `encoding` to read and edit."

_WORD = re.compile("[A-Za-z\x80-\U0010ffff]+")


class FileLines:
    def __init__(
        self, name: str, data: bytes, *, stated: str = "", bom_is_text: bool = False, cr_is_text: bool = False
    ) -> None:
        """Split a file, whose codec may be `stated`.

        The other options are for git's diffs, which quote a UTF-8 BOM and bare carriage returns as parts of a line.
        """
        self.name = clip(name, 300)
        encoding = encoding_of(data, stated)
        if encoding is None:
            raise self._binary()
        if bom_is_text and encoding.bom == codecs.BOM_UTF8:
            encoding = encoding._replace(bom=b"")
        self._was_ascii = data.isascii() and b"\0" not in data and not stated
        if self._was_ascii:
            encoding = Encoding("utf-8")  # The edit may change what it declares, so that is looked at afterwards.
        self.encoding = encoding
        self.notes: list[str] = []
        """What the client should know of the encoding, once the file is assembled."""

        body = data[len(encoding.bom) :]
        if encoding.codec == stated != "utf-8" and not encoding.bom:
            self._require_fit(body)
        self._codec = encoding.codec
        """That of `lines`. UTF-16 and the like are held as UTF-8, so that one byte is one line break."""
        if "\r\n a".encode(encoding.codec) != b"\r\n a":
            body = self._as_utf8(body)
            self._codec = "utf-8"
        if b"\0" in body:
            raise self._binary()
        self._ends_lines_with_cr = not cr_is_text and b"\r" in body and b"\n" not in body
        if self._ends_lines_with_cr:
            body = body.translate(SWAP_CR_AND_LF)
        if body.count(b"\n") > MAX_LINES:
            raise BridgeError("too_large", f"{self.name} has over {MAX_LINES:,} lines.", "Use a command.", status=413)
        self.lines = io.BytesIO(body).readlines()
        """The lines, with their endings."""
        self.texts = [_without_ending(line).decode(self._codec, "replace") for line in self.lines]
        """The lines as `read` shows them."""

    @property
    def lacks_last_newline(self) -> bool:
        return bool(self.lines) and not ending(self.lines[-1])

    def ending_near(self, index: int) -> bytes:
        """Give the ending of this line, or of the nearest that has one."""
        last_ended = len(self.lines) - 1
        if self.lacks_last_newline:
            last_ended -= 1
        if last_ended < 0:
            return b"\n"
        return ending(self.lines[max(min(index, last_ended), 0)])

    def encode(self, text: str, replaced: int | None = None) -> bytes:
        """Give the bytes of a new line, which may replace an old one. Raise if they could be read as other text."""
        if text.isascii():
            return text.encode()
        if replaced is not None and not self._is_exact(replaced):
            cause = (
                f"Line {replaced + 1} of {self.name} is not all in {self._codec}, so other bytes of it would change."
            )
            raise BridgeError("unencodable", cause, f"{NAME_THE_ENCODING} Otherwise write that line in ASCII.")
        if self._doubt:
            # A word that is copied from the file goes back as the same bytes, whatever they mean.
            for word in _WORD.findall(text):
                if not word.isascii() and word not in self._words:
                    cause = f"{self.name} {self._doubt}, so {clip(word, 20)!r} cannot be written."
                    remedy = f"{NAME_THE_ENCODING} Otherwise write that as an escape, or leave it out."
                    raise BridgeError("unencodable", cause, remedy)
        return self._encoded(text, self._codec)

    def may_split_a_character(self, index: int, column: int) -> bool:
        """Say whether, if the guess is wrong, this place could lie inside a character of Shift JIS, GBK or Big5."""
        text = self.texts[index]
        if not self.encoding.is_guess or not 0 < column < len(text):
            return False
        return not text[column - 1].isascii() and text[column] >= "\x40"

    def assemble(self, lines: list[bytes], *, as_declared: bool = True) -> bytes:
        """Give the bytes of the file that has these lines in place of its own."""
        buffer = io.BytesIO()
        buffer.writelines(lines)  # `join` would take 80 more bytes for each line.
        body = buffer.getvalue()
        if self._ends_lines_with_cr:
            body = body.replace(b"\r\n", b"\n").replace(b"\n", b"\r")
        if self.encoding.bom and self.lines[:1] != lines[:1]:
            body = body.removeprefix(codecs.BOM_UTF8)
        if self._codec != self.encoding.codec:
            body = self._encoded(body.decode("utf-8", "surrogatepass"), self.encoding.codec)
        elif as_declared and self._was_ascii and not body.isascii():
            body = self._as_declared(body)
        return self.encoding.bom + body

    def _as_declared(self, body: bytes) -> bytes:
        """Encode a file that has just got its first characters beyond ASCII, as its new text declares."""
        if body.startswith(codecs.BOM_UTF8):
            return body
        text = body.decode()
        encoding = encoding_of(text.encode("ascii", "ignore"), to_write=True)
        if encoding is None or not encoding.is_declared or encoding.codec == "utf-8":
            return body
        self.notes.append(f"{self.name} is written in {encoding.codec}, as it declares.")
        return self._encoded(text, encoding.codec)

    def _encoded(self, text: str, codec: str) -> bytes:
        try:
            return text.encode(codec, "surrogatepass")
        except UnicodeEncodeError as error:
            cause = f"{self.name} is in {codec}, which cannot hold {error.object[error.start]!r}."
            raise BridgeError("unencodable", cause, "Write that character as an escape, or leave it out.") from None

    def _require_fit(self, body: bytes) -> None:
        """Refuse a stated codec that the file contradicts."""
        codec = self.encoding.codec
        if not body.isascii() and b"\0" not in body and is_utf8(body):
            raise BridgeError("unencodable", f"{self.name} is in UTF-8, and not {codec}.", "Name no encoding for it.")
        try:
            body.decode(codec, "surrogatepass")
        except UnicodeError:
            cause = f"{self.name} is not all in {codec}."
            raise BridgeError("unencodable", cause, "Name another encoding, or none.") from None

    def _as_utf8(self, body: bytes) -> bytes:
        try:
            text = body.decode(self.encoding.codec, "surrogatepass")
            is_reversible = text.encode(self.encoding.codec, "surrogatepass") == body
        except UnicodeError:
            is_reversible = False
        if not is_reversible:
            raise self._binary()
        return text.encode("utf-8", "surrogatepass")

    def _is_exact(self, index: int) -> bool:
        """Tell whether a line's text would give its bytes again."""
        return self.texts[index].encode(self._codec, "replace") == _without_ending(self.lines[index])

    @cached_property
    def _doubt(self) -> str:
        """Say why the encoding is too uncertain for new characters, if it is."""
        if self.encoding.is_guess:
            return f"is not UTF-8, and {self._codec} is only a guess at its encoding"
        for index, text in enumerate(self.texts):
            if "\ufffd" in text and not self._is_exact(index):
                return f"has bytes in line {index + 1} that are not {self._codec}"
        return ""

    @cached_property
    def _words(self) -> set[str]:
        """The words of the lines that hold more than ASCII."""
        words: set[str] = set()
        for index, text in enumerate(self.texts):
            if not text.isascii() and self._is_exact(index):
                words.update(_WORD.findall(text))
        return words

    def _binary(self) -> BridgeError:
        return BridgeError(
            "binary_file",
            f"{self.name} is a binary file, or holds a NUL character.",
            "Only text can be edited. *** Delete File and *** Move to in apply_patch take any file.",
        )


def ending(line: bytes) -> bytes:
    if line.endswith(b"\r\n"):
        return b"\r\n"
    if line.endswith(b"\n"):
        return b"\n"
    return b""


def _without_ending(line: bytes) -> bytes:
    return line[:-1].removesuffix(b"\r") if line.endswith(b"\n") else line
