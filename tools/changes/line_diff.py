"""The hunks between two versions of a file, within a bound of time and of width."""

import codecs
from collections.abc import Iterator, Sequence

from hermesbridge.lib.comparing import Matcher

CONTEXT = 3
MAX_WIDTH = 1000
_MARGIN = 100


def as_text(data: bytes) -> str | None:
    """Decode a file for showing, or give None if it is binary."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "backslashreplace")
    return None if b"\0" in data else data.decode("utf-8", "backslashreplace")


def hunks(old: str, new: str, deadline: float, *, whole: bool = False) -> Iterator[str]:
    """Give the rows of a diff. Unless it is to be `whole`, a long line is cut down."""
    if all("\r\n" in text and text.count("\r\n") == text.count("\n") for text in (old, new) if text):
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    before, after = _lines(old), _lines(new)
    start = max(_shared(before, after) - CONTEXT, 0)
    before, after = before[start:], after[start:]
    end = max(_shared(before[::-1], after[::-1]) - 2 * CONTEXT, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    for group in Matcher(before, after, deadline).get_grouped_opcodes(CONTEXT):
        first, last = group[0], group[-1]
        yield f"@@ -{_span(start + first[1], last[2] - first[1])} +{_span(start + first[3], last[4] - first[3])} @@"
        for kind, old_from, old_to, new_from, new_to in group:
            removed, added = before[old_from:old_to], after[new_from:new_to]
            if kind == "equal":
                yield from _rows(" ", removed, [], whole=whole)
            else:
                yield from _rows("-", removed, added, whole=whole)
                yield from _rows("+", added, removed, whole=whole)


def _lines(text: str) -> list[str]:
    *ended, last = text.split("\n")
    return [f"{line}\n" for line in ended] + [last] * bool(last)


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (number for number, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


def _span(start: int, count: int) -> str:
    return f"{start + bool(count)},{count}"


def _rows(sign: str, lines: list[str], counterparts: list[str], *, whole: bool) -> Iterator[str]:
    for number, line in enumerate(lines):
        counterpart = counterparts[number] if number < len(counterparts) else ""
        text = line.removesuffix("\n")
        yield sign + (text if whole else _fitted(text, counterpart.removesuffix("\n")))
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def _fitted(line: str, counterpart: str) -> str:
    """Cut a long line down to the part in which it differs from the one that it replaces."""
    if len(line) <= MAX_WIDTH:
        return line
    start = max(_shared(line, counterpart) - _MARGIN, 0)
    same_end = _shared(line[start:][::-1], counterpart[start:][::-1])
    end = min(max(len(line) - same_end, start + _MARGIN) + _MARGIN, len(line))
    middle = line[start:end]
    if len(middle) > MAX_WIDTH:
        middle = middle[: MAX_WIDTH // 2] + _gap(len(middle) - MAX_WIDTH) + middle[-MAX_WIDTH // 2 :]
    return _gap(start) + middle + _gap(len(line) - end)


def _gap(count: int) -> str:
    return f"[… {count:,} characters …]" if count else ""
