"""Turning a replacement of exact text, or a whole new content, into hunks that have their places."""

import io
import time
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, takewhile

from hermesbridge.errors import BridgeError
from hermesbridge.lib.comparing import Matcher
from tools.patching import mismatch
from tools.patching.document import MAX_LINES, NAME_THE_ENCODING, Document, ending
from tools.patching.edits import Hunk, Line, Replacement

MAX_OCCURRENCES = 20_000
MAX_ADDED_CHARACTERS = 10 * 1024 * 1024
# Comparing more lines than these could take seconds, so a longer stretch counts as replaced whole.
_MAX_COMPARED_PAIRS = 250_000
_COMPARING_SECONDS = 2


def replace(document: Document, wanted: Replacement, deadline: float) -> list[tuple[int, Hunk]]:
    """Place a hunk on each stretch of lines that holds the text. A line feed in it matches any line ending."""
    old, new = (text.replace("\r\n", "\n") for text in (wanted.old, wanted.new))
    rows = _rows_of(document)
    whole, starts = "".join(rows), [0, *accumulate(map(len, rows))]

    def row_at(offset: int) -> int:
        return min(bisect_right(starts, offset), len(rows)) - 1

    found = _occurrences(whole, old, step=len(old) if wanted.every else 1, most=MAX_OCCURRENCES if wanted.every else 10)
    if not found:
        raise mismatch.no_text(document, old)
    if len(found) > 1 and not wanted.every:
        lines = ", ".join(str(row_at(at) + 1) for at in found[:10]) + " and more" * (len(found) > 10)
        cause = f"old occurs more than once in {document.name}, at lines {lines}. Nothing was changed."
        raise BridgeError("ambiguous_hunk", cause, "Add text from around the one you mean, or set all.", status=409)
    added, added_lines = len(found) * (len(new) - len(old)), len(found) * (new.count("\n") - old.count("\n"))
    if len(found) > MAX_OCCURRENCES or added > MAX_ADDED_CHARACTERS or added_lines > MAX_LINES:
        cause = (
            f"That would replace over {MAX_OCCURRENCES:,} places in {document.name}, "
            f"or add over 10 MiB or {MAX_LINES:,} lines to it."
        )
        raise BridgeError("too_large", cause, "Use a command.", status=413)

    stretches: list[tuple[int, int]] = []
    for at in found:
        first, last = row_at(at), row_at(at + len(old))
        for row, offset in ((first, at), (last, at + len(old))):
            if document.may_split_a_character(row, offset - starts[row]):
                cause = f"{document.name} is not UTF-8, and old may start or end inside a character in line {row + 1}."
                raise BridgeError("unencodable", cause, f"{NAME_THE_ENCODING} Otherwise replace the whole line.")
        stretches.append((stretches.pop()[0] if stretches and first <= stretches[-1][1] else first, last))
    placed: list[tuple[int, Hunk]] = []
    until = _comparing_ends(deadline) if len(found) <= 10 else 0
    for first, last in stretches:
        before = rows[first : last + 1]
        placed += _differences(first, before, _split("".join(before).replace(old, new)), until)
    return placed


def overwrite(document: Document, content: str, deadline: float) -> list[tuple[int, Hunk]]:
    """Place a hunk wherever the content differs from the file, other than by its line endings."""
    until = 0 if "\r\n" in content else _comparing_ends(deadline)
    placed = list(_differences(0, _rows_of(document), _split(content), until))
    for line in (line for _, hunk in placed for line in hunk.new if line.text.endswith("\r") and not line.unended):
        line.text, line.crlf = line.text[:-1], True
    return placed


def _comparing_ends(deadline: float) -> float:
    return min(deadline, time.monotonic() + _COMPARING_SECONDS)


def _rows_of(document: Document) -> list[str]:
    return [text + "\n" * bool(ending(line)) for text, line in zip(document.texts, document.lines, strict=True)]


def _split(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _occurrences(whole: str, old: str, *, step: int, most: int) -> list[int]:
    found = [whole.find(old)]
    while found[-1] >= 0 and len(found) <= most:
        found.append(whole.find(old, found[-1] + step))
    return [at for at in found if at >= 0]


def _differences(index: int, old: list[str], new: list[str], until: float) -> Iterator[tuple[int, Hunk]]:
    """Give the hunks between two lists of lines. After the time `until`, the rest counts as replaced whole."""
    same = _alike(old, new)
    index, old, new = index + same, old[same:], new[same:]
    same = _alike(old[::-1], new[::-1])
    old, new = old[: len(old) - same], new[: len(new) - same]
    changes = [(0, len(old), 0, len(new))] if old or new else []
    if until and 1 < len(old) * len(new) <= _MAX_COMPARED_PAIRS:
        changes = [code[1:] for code in Matcher(old, new, until).get_opcodes() if code[0] != "equal"]
    for start, end, new_start, new_end in changes:
        yield index + start, Hunk([*_lines("-", old[start:end]), *_lines("+", new[new_start:new_end])])


def _alike(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _lines(sign: str, rows: list[str]) -> list[Line]:
    return [Line(sign, row.removesuffix("\n"), unended=not row.endswith("\n")) for row in rows]
