"""The matching lines of one open file: finding them, and showing them."""

from collections.abc import Iterator
from itertools import islice

from tools.fs.text import TextFile, decode_line, is_utf8
from tools.search.query import Query

MAX_SHOWN_CHARACTERS = 280
MAX_LINE_BYTES = 8 * 1024 * 1024
_BYTES_BEFORE_A_HIT = 100
_WINDOW_BYTES = 4 * MAX_SHOWN_CHARACTERS + 8

_CASE_VARIANTS = {letter: letter.upper().lower() for letter in "\u00b5\u0131\u017f\u03c2"}
"""Micro, dotless i, long s and final sigma share their capitals with other letters."""
_CONTROLS = dict.fromkeys(set(range(32)) - {9}, "\ufffd")

Hits = dict[int, int]
"""For each matching line's number, the byte in that line at which its first match starts."""


def matching_lines(text: TextFile, query: Query, limit: int) -> Hits:
    """Find the lines that hold a literal text. It searches blocks, which is far quicker than lines."""
    fold = str if query.case_sensitive else _without_case
    wanted = [fold(spelling) for spelling in query.spellings()]
    hits: Hits = {}
    number = 1
    rest = b""  # The end of the last block, in which a match may have begun.
    passed = 0  # The bytes of the present line that lie before that.
    for chunk in text.chunks():
        block = rest + chunk
        exact = block.decode(errors="surrogateescape")  # A block may start or end inside a character.
        folded = fold(exact)
        line, position = number, 0
        while position >= 0 and len(hits) < limit:
            found = _first(wanted, folded, position)
            if found is None:
                break
            line += folded.count("\n", position, found)
            start = folded.rfind("\n", 0, found) + 1
            offset = len(exact[start:found].encode(errors="surrogateescape"))
            if start == 0:
                offset += passed
            hits.setdefault(line, offset)
            position = folded.find("\n", found)
        number += block.count(b"\n")
        unended = block[block.rfind(b"\n") + 1 :]
        if len(unended) < len(block):
            passed = 0
        rest = unended[-8 * len(query.text) :]
        passed += len(unended) - len(rest)
        if len(hits) >= limit or query.out_of_time():
            break
    return hits


def _first(wanted: list[str], text: str, start: int) -> int | None:
    """Find the first of some texts. Unlike an expression that ignores case, this is not slowed by near misses."""
    places = [text.find(each, start) for each in wanted]
    return min((at for at in places if at >= 0), default=None)


def _without_case(text: str) -> str:
    """Fold the case of each letter and keep its place, which `casefold` does not."""
    folded = text.replace("İ", "i").lower()
    for variant, usual in _CASE_VARIANTS.items():
        folded = folded.replace(variant, usual)
    return folded


def holds(binary: TextFile, query: Query) -> bool:
    """Say whether a binary file has the text's UTF-8 bytes. Only ASCII letters match in either case."""
    fold = bytes if query.case_sensitive else bytes.lower
    wanted = [fold(text.encode()) for text in query.spellings()]
    rest = b""
    for chunk in binary.chunks():
        block = rest + fold(chunk)
        if any(each in block for each in wanted):
            return True
        if query.out_of_time():
            break
        rest = block[-8 * len(query.text) :]
    return False


def show(text: TextFile, path: str, hits: Hits, query: Query) -> Iterator[str]:
    """Give `PATH:LINE: TEXT` for each hit, and `PATH-LINE- TEXT` for the lines around it."""
    wanted = {around for n in hits for around in range(max(n - query.context, 1), n + query.context + 1)}
    far = {}
    for number, offset in hits.items():  # A match beyond what is kept of a line needs a pass of its own.
        if offset > MAX_LINE_BYTES - _WINDOW_BYTES and not query.out_of_time():
            far[number], _ = next(text.lines(number, _WINDOW_BYTES, offset - _BYTES_BEFORE_A_HIT), (b"", True))
    first = min(wanted)
    lines = islice(text.lines(first, MAX_LINE_BYTES), max(wanted) - first + 1)
    for number, (raw, _) in enumerate(lines, first):
        if number not in wanted:
            if number % 4096 == 0 and query.out_of_time():
                return
            continue
        is_short = len(raw) <= _WINDOW_BYTES and len(decode_line(raw)) <= MAX_SHOWN_CHARACTERS
        start = 0 if is_short else max(hits.get(number, 0) - _BYTES_BEFORE_A_HIT, 0)
        shown = _excerpt(far.get(number) or raw[start : start + _WINDOW_BYTES], start)
        if text.encoding is None:
            shown = shown.translate(_CONTROLS)
        mark = ":" if number in hits else "-"
        yield f"{path}{mark}{number}{mark} {shown}"


def _excerpt(window: bytes, start: int) -> str:
    """Show a part of a line, with the `start_byte` that `read` needs to get there."""
    whole = len(window) < _WINDOW_BYTES
    inside = 0  # The bytes of a character that began before the window.
    if start:
        inside = next((n for n in range(4) if is_utf8(window[n:], whole=whole)), 0)
    shown = decode_line(window[inside:], whole=whole)
    if len(shown) > MAX_SHOWN_CHARACTERS:
        shown = shown[:MAX_SHOWN_CHARACTERS] + "…"
    if start:
        return f"…{shown} [start_byte={start + inside}]"
    return shown
