"""Finding and showing the matching lines of one open file."""

import re
from collections.abc import Iterator
from itertools import islice

from tools.fs.text import TextFile, decode_line
from tools.searching.query import Query

MAX_SHOWN_CHARACTERS = 300
MAX_LINE_BYTES = 8 * 1024 * 1024


def literal_pattern(query: Query) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, query.spellings())), 0 if query.case_sensitive else re.IGNORECASE)


def matching_lines(text: TextFile, query: Query, limit: int) -> list[int]:
    """The numbers of the lines that hold a literal text. It searches blocks, which is far quicker than lines."""
    pattern, overlap = literal_pattern(query), 8 * len(query.text)
    numbers: dict[int, None] = {}
    number, rest = 1, b""
    for chunk in text.chunks():
        block = rest + chunk
        decoded, line, position = _decode_block(block), number, 0
        while position >= 0 and len(numbers) < limit and (found := pattern.search(decoded, position)):
            line += decoded.count("\n", position, found.start())
            numbers[line] = None
            position = decoded.find("\n", found.start())
        number += block.count(b"\n")
        rest = block[block.rfind(b"\n") + 1 :][-overlap:]
        if len(numbers) >= limit or query.out_of_time():
            break
    return list(numbers)


def _decode_block(block: bytes) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError:
        # Bytes that are not UTF-8 are taken as Latin-1, one by one, since a block may also start inside a character.
        escaped = block.decode(errors="surrogateescape")
        return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), escaped)


def show(text: TextFile, path: str, numbers: list[int], query: Query) -> Iterator[str]:
    """`PATH:LINE: TEXT` for each hit, and `PATH-LINE- TEXT` for the lines around it."""
    hits = set(numbers)
    wanted = {around for n in numbers for around in range(max(n - query.context, 1), n + query.context + 1)}
    first = min(wanted)
    lines = islice(text.lines(first, MAX_LINE_BYTES), max(wanted) - first + 1)
    for number, (raw, whole) in enumerate(lines, first):
        if number in wanted:
            mark = ":" if number in hits else "-"
            yield f"{path}{mark}{number}{mark} {_excerpt(decode_line(raw, whole=whole), query)}"
        elif number % 4096 == 0 and query.out_of_time():
            return


def _excerpt(line: str, query: Query) -> str:
    if len(line) <= MAX_SHOWN_CHARACTERS:
        return line
    found = literal_pattern(query).search(line)
    start = max(found.start() - MAX_SHOWN_CHARACTERS // 3, 0) if found else 0
    end = start + MAX_SHOWN_CHARACTERS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
