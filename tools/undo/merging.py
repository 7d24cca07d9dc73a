"""Merging two edits of one file, line by line and as bytes, so that its encoding and line ends do not matter."""

import io
import time
from typing import NamedTuple

from hermesbridge.lib.similarity import Matcher, shared_start

MAX_BYTES = 10 * 1024 * 1024
MAX_LINES = 1_000_000
SECONDS = 3
"""After this a comparison gets coarser, which can only turn a merge into a conflict."""


class _Hunk(NamedTuple):
    start: int
    end: int
    lines: tuple[str, ...]
    """What stands in place of the base's lines from `start` to `end`."""


def merge(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """Make both edits of `base`. Give None if it is binary, or unless an unchanged line parts every two of them."""
    if any(b"\0" in data or data.count(b"\n") > MAX_LINES for data in (base, one, other)):
        return None
    lines, deadline = _lines(base), time.monotonic() + SECONDS
    hunks = sorted({*_hunks(lines, _lines(one), deadline), *_hunks(lines, _lines(other), deadline)})
    merged: list[str] = []
    reached = 0
    for number, hunk in enumerate(hunks):
        if number and _may_touch(hunks[number - 1], hunk, lines):
            return None
        merged += [*lines[reached : hunk.start], *hunk.lines]
        reached = hunk.end
    return "".join([*merged, *lines[reached:]]).encode("latin-1")


def _lines(data: bytes) -> list[str]:
    return io.StringIO(data.decode("latin-1"), newline="\n").readlines()


def _hunks(old: list[str], new: list[str], deadline: float) -> list[_Hunk]:
    start = shared_start(old, new)
    end = shared_start(old[start:][::-1], new[start:][::-1])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    return [
        _Hunk(start + old_from, start + old_to, tuple(new[new_from:new_to]))
        for kind, old_from, old_to, new_from, new_to in Matcher(old, new, deadline).get_opcodes()
        if kind != "equal"
    ]


def _may_touch(first: _Hunk, second: _Hunk, lines: list[str]) -> bool:
    """Among lines that repeat, an insertion or a removal could as well lie further on, and so beside the other."""
    between = lines[first.end : second.start]
    if not between:
        return True
    above, below = _moved_lines(first, lines), _moved_lines(second, lines)
    if above and (above + between)[: len(between)] == between:
        return True
    return bool(below) and (between + below)[-len(between) :] == between


def _moved_lines(hunk: _Hunk, lines: list[str]) -> list[str]:
    """Give the lines of a hunk that only inserts or only removes."""
    if hunk.start == hunk.end:
        return list(hunk.lines)
    return [] if hunk.lines else lines[hunk.start : hunk.end]
