"""Showing outside text to the owner so that none of it can hide, or act on a terminal."""

import re
from collections.abc import Iterator

# Controls, line separators, and the marks that reorder text. A tab and a newline are left alone.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Unicode calls these printable, but they are drawn as nothing or as a blank.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_UNUSUAL = re.compile(r"([^\t\n -~])")


def inert(text: str) -> str:
    """Escape what a terminal would act on. JSON stays valid, and means the same."""
    return _ACTIVE.sub(lambda found: _escape(found[0]), text)


def revealed(text: str) -> str:
    """Escape each character that cannot be seen, for text that the owner must judge."""
    return "".join(piece for piece, _ in pieces(text))


def one_line(text: str) -> str:
    """Reveal the text, and write its newlines and tabs as escapes too."""
    return revealed(text).replace("\n", "\\n").replace("\t", "\\t")


def pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Give the revealed text in pieces, each with whether it is the escape of a hidden character."""
    for index, piece in enumerate(_UNUSUAL.split(text)):
        hidden = bool(index % 2 and (not piece.isprintable() or _BLANK.match(piece)))
        if piece:
            yield _escape(piece) if hidden else piece, hidden


def _escape(character: str) -> str:
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
