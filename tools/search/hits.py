"""Finding and showing the matching lines of one open file."""

from collections.abc import Iterator
from itertools import islice

from tools.fs.text import WINDOWS_1252, TextFile, decode_line, is_utf8
from tools.search.query import Query

MAX_SHOWN_CHARACTERS = 280
MAX_LINE_BYTES = 8 * 1024 * 1024
_BYTES_BEFORE_A_HIT = 100
_WINDOW_BYTES = 4 * MAX_SHOWN_CHARACTERS + 8

_STRAY_BYTES = {0xDC00 + byte: WINDOWS_1252[byte] for byte in range(128, 256)}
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
    number, rest, passed = 1, b"", 0
    for chunk in text.chunks():
        block = rest + chunk
        decoded, line, position = fold(decode_block(block)), number, 0
        while position >= 0 and len(hits) < limit and (found := _first(wanted, decoded, position)) is not None:
            line += decoded.count("\n", position, found)
            start = decoded.rfind("\n", 0, found) + 1
            exact = decoded if block.isascii() else block.decode(errors="surrogateescape")
            before = len(exact[start:found].encode(errors="surrogateescape"))
            hits.setdefault(line, before + (0 if start else passed))
            position = decoded.find("\n", found)
        number += block.count(b"\n")
        unended = block[block.rfind(b"\n") + 1 :]
        rest = unended[-8 * len(query.text) :]
        passed = len(unended) - len(rest) + (passed if len(unended) == len(block) else 0)
        if len(hits) >= limit or query.out_of_time():
            break
    return hits


def _first(wanted: list[str], text: str, start: int) -> int | None:
    """Unlike an expression that ignores case, `find` takes no longer when the text is full of near misses."""
    return min((at for each in wanted if (at := text.find(each, start)) >= 0), default=None)


def _without_case(text: str) -> str:
    """Fold the case of each letter and keep its place, which `casefold` does not."""
    folded = text.replace("İ", "i").lower()
    for variant, usual in _CASE_VARIANTS.items():
        folded = folded.replace(variant, usual)
    return folded


def holds(binary: TextFile, query: Query) -> bool:
    """Say whether a binary file has the text's UTF-8 bytes. Only ASCII letters match in either case."""
    fold = bytes if query.case_sensitive else bytes.lower
    wanted, rest = [fold(text.encode()) for text in query.spellings()], b""
    for chunk in binary.chunks():
        block = rest + fold(chunk)
        if (found := any(each in block for each in wanted)) or query.out_of_time():
            return found
        rest = block[-8 * len(query.text) :]
    return False


def decode_block(block: bytes) -> str:
    """Take bytes that are not UTF-8 as Windows-1252, one by one, since a block may also start inside a character."""
    try:
        return block.decode()
    except UnicodeDecodeError:
        return block.decode(errors="surrogateescape").translate(_STRAY_BYTES)


def show(text: TextFile, path: str, hits: Hits, query: Query) -> Iterator[str]:
    """Give `PATH:LINE: TEXT` for each hit, and `PATH-LINE- TEXT` for the lines around it."""
    wanted = {around for n in hits for around in range(max(n - query.context, 1), n + query.context + 1)}
    first, far = min(wanted), {}
    for number, offset in hits.items():  # A match beyond what is kept of a line needs a pass of its own.
        if offset > MAX_LINE_BYTES - _WINDOW_BYTES and not query.out_of_time():
            far[number] = next(text.lines(number, _WINDOW_BYTES, offset - _BYTES_BEFORE_A_HIT), (b"", True))[0]
    lines = islice(text.lines(first, MAX_LINE_BYTES), max(wanted) - first + 1)
    for number, (raw, _) in enumerate(lines, first):
        if number in wanted:
            is_short = len(raw) <= _WINDOW_BYTES and len(decode_line(raw)) <= MAX_SHOWN_CHARACTERS
            start = 0 if is_short else max(hits.get(number, 0) - _BYTES_BEFORE_A_HIT, 0)
            shown = _excerpt(far.get(number) or raw[start : start + _WINDOW_BYTES], start)
            mark = ":" if number in hits else "-"
            yield f"{path}{mark}{number}{mark} {shown if text.encoding else shown.translate(_CONTROLS)}"
        elif number % 4096 == 0 and query.out_of_time():
            return


def _excerpt(window: bytes, start: int) -> str:
    """Show a part of a line, with the `start_byte` that `read` needs to get there."""
    whole = len(window) < _WINDOW_BYTES
    inside = next((n for n in range(4) if is_utf8(window[n:], whole=whole)), 0) if start else 0
    line = decode_line(window[inside:], whole=whole)
    shown = line[:MAX_SHOWN_CHARACTERS] + "…" * (len(line) > MAX_SHOWN_CHARACTERS)
    return f"…{shown} [start_byte={start + inside}]" if start else shown
