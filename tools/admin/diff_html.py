"""A file's diff as HTML: numbered lines, coloured by Pygments, with the words that changed marked."""

import os
import re
import time
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from hermesbridge.lib.similarity import Matcher
from hermesbridge.lib.text import encodable
from hermesbridge.templatetags.text_filters import revealed
from tools.changes import colours
from tools.changes.diffs import Comparison

SECONDS = 0.5
"""So long goes to marking the words of one file."""
_ALIKE = 0.4
"""Words are marked only where at least this share of the two lines is the same."""
_WORDS = re.compile(r"\w+|\s+|.")
_PLACE = re.compile(r"@@ -(\d+),\d+ \+(\d+),\d+")
_KINDS = {"+": "added", "-": "removed", " ": "same"}


class _Row(NamedTuple):
    kind: str
    text: str
    old: int = 0
    new: int = 0


def of(comparison: Comparison, path: str, start: int, stop: int) -> SafeString:
    """Give these of the comparison's rows."""
    rows = list(_numbered(comparison.rows[:stop]))[start:]
    name = os.path.basename(path)
    old = _coloured(comparison.old, name, max((row.old for row in rows if row.kind == "removed"), default=0))
    new = _coloured(comparison.new, name, max((row.new for row in rows), default=0))
    marks = _changed_words(rows)
    html = []
    for index, row in enumerate(rows):
        text, letters = old.get(row.old, ("", "")) if row.kind == "removed" else new.get(row.new, ("", ""))
        if text.removesuffix("\r") != row.text:  # It was cut, or not reached.
            letters = ""
        code = _code(row.text, letters, marks.get(index, set()))
        numbers = f'<i data-n="{row.old or ""}"></i><i data-n="{row.new or ""}"></i>'
        html.append(f'<div class="{row.kind}">{numbers}<span class="code">{code}</span></div>')
    return mark_safe("".join(html))


def _numbered(rows: list[str]) -> Iterator[_Row]:
    old = new = 0
    for row in rows:
        kind, place = _KINDS.get(row[0]), _PLACE.match(row)
        if place:
            old, new = int(place[1]), int(place[2])
            yield _Row("place", row)
        elif kind is None:
            yield _Row("remark", row.strip("[]\\ "))
        else:
            yield _Row(kind, row[1:], 0 if kind == "added" else old, 0 if kind == "removed" else new)
            old += kind != "added"
            new += kind != "removed"


def _coloured(text: str, name: str, line_count: int) -> dict[int, tuple[str, str]]:
    """Give a file's first lines by number, each with its letters from `colours`.

    The file is read from its top, since a hunk may begin inside a string.
    """
    lines = text[: colours.MAX_CHARACTERS].split("\n")[:line_count]
    letters = colours.letters(name, text, sum(len(line) + 1 for line in lines)) if lines else ""
    coloured, at = {}, 0
    for number, line in enumerate(lines, 1):
        coloured[number] = (line, letters[at : at + len(line)])
        at += len(line) + 1
    return coloured


def _changed_words(rows: list[_Row]) -> dict[int, set[int]]:
    """Give, by row, the places of the characters that differ from the line which it replaces or is replaced by."""
    marks, deadline = {}, time.monotonic() + SECONDS
    lines = [index for index, row in enumerate(rows) if row.kind != "remark"]
    for is_changed, group in groupby(lines, lambda index: rows[index].kind in ("added", "removed")):
        if not is_changed:
            continue
        block = list(group)
        removed, added = ([index for index in block if rows[index].kind == kind] for kind in ("removed", "added"))
        for one, other in zip(removed, added, strict=False):
            marks[one], marks[other] = _differences(rows[one].text, rows[other].text, deadline)
    return marks


def _differences(old: str, new: str, deadline: float) -> tuple[set[int], set[int]]:
    old_words, new_words = _WORDS.findall(old), _WORDS.findall(new)
    same = Matcher(old_words, new_words, deadline).get_matching_blocks()
    in_old = _places_outside(old_words, {n for block in same for n in range(block.a, block.a + block.size)})
    in_new = _places_outside(new_words, {n for block in same for n in range(block.b, block.b + block.size)})
    if len(in_old) + len(in_new) > (1 - _ALIKE) * (len(old) + len(new)):
        return set(), set()
    return in_old, in_new


def _places_outside(words: list[str], same: set[int]) -> set[int]:
    places: set[int] = set()
    at = 0
    for number, word in enumerate(words):
        if number not in same:
            places.update(range(at, at + len(word)))
        at += len(word)
    return places


def _code(text: str, letters: str, marked: set[int]) -> str:
    def classes_at(place: int) -> str:
        colour = colours.CLASSES.get(letters[place : place + 1], "")
        return f"{colour} word".strip() if place in marked else colour

    if not letters.strip() and not marked:
        return _escaped(text)
    html = []
    for classes, places in groupby(range(len(text)), classes_at):
        piece = _escaped("".join(text[place] for place in places))
        html.append(f'<span class="{classes}">{piece}</span>' if classes else piece)
    return "".join(html)


def _escaped(text: str) -> str:
    return escape(text) if text.isascii() and text.isprintable() else revealed(encodable(text))
