"""A text file as lines that remember their bytes."""

import codecs
import io
from functools import cached_property

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.fs.text import decode_line, sniff

MAX_LINES = 1_000_000


class Document:
    def __init__(self, name: str, data: bytes, *, bom_is_text: bool = False) -> None:
        """`bom_is_text` is for a patch that quotes a UTF-8 BOM as part of the first line, as git does."""
        self.name = clip(name, 300)
        encoding = sniff(data)
        if encoding is None:
            raise self._binary()
        self._codec, self._bom = encoding
        if bom_is_text and self._bom == codecs.BOM_UTF8:
            self._bom = b""
        body = data[len(self._bom) :]
        if self._codec != "utf-8":
            try:
                body = body.decode(self._codec, "surrogatepass").encode("utf-8", "surrogatepass")
            except UnicodeError:
                raise self._binary() from None
        if b"\0" in body:
            raise self._binary()
        if body.count(b"\n") > MAX_LINES:
            raise BridgeError("too_large", f"{self.name} has over {MAX_LINES:,} lines.", "Use a command.", status=413)
        self.lines = io.BytesIO(body).readlines()
        """The lines, with their endings. UTF-16 is held as UTF-8."""
        self.texts = [decode_line(line[: len(line) - len(ending(line))]) for line in self.lines]
        """The lines as `read` shows them."""

    @property
    def lacks_last_newline(self) -> bool:
        return bool(self.lines) and not ending(self.lines[-1])

    def ending_near(self, index: int) -> bytes:
        """The ending of this line, or of the nearest that has one."""
        index = max(min(index, len(self.lines) - 1 - self.lacks_last_newline), 0)
        return (ending(self.lines[index]) if self.lines else b"") or b"\n"

    def encode(self, text: str) -> bytes:
        try:
            return text.encode("utf-8" if text.isascii() or self._is_unicode else "latin-1")
        except UnicodeEncodeError as error:
            raise BridgeError(
                "unencodable",
                f"{self.name} is in an 8-bit encoding, read as Latin-1, which cannot hold {text[error.start]!r}.",
                "Write that character as an escape, or leave it out.",
            ) from None

    def assemble(self, lines: list[bytes]) -> bytes:
        buffer = io.BytesIO()
        buffer.writelines(lines)  # `join` would take 80 more bytes for each line.
        body = buffer.getvalue()
        if self._bom:
            body = body if self.lines[:1] == lines[:1] else body.removeprefix(codecs.BOM_UTF8)
        if self._codec != "utf-8":
            body = body.decode("utf-8", "surrogatepass").encode(self._codec, "surrogatepass")
        return self._bom + body

    @cached_property
    def _is_unicode(self) -> bool:
        """Let the accented lines vote, so that one stray byte does not make a UTF-8 file 8-bit."""
        if self._bom or self._codec != "utf-8":
            return True
        accented = [line for line in self.lines if not line.isascii()]
        return 2 * sum(decode_line(line).encode() == line for line in accented) > len(accented) or not accented

    def _binary(self) -> BridgeError:
        return BridgeError("binary_file", f"{self.name} is a binary file.", "Only text can be patched.")


def ending(line: bytes) -> bytes:
    return b"\r\n" if line.endswith(b"\r\n") else b"\n" if line.endswith(b"\n") else b""
