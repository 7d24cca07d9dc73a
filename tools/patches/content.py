"""Turning a replacement of exact text, or a whole new content, into hunks that have their places.

Working out a file's new bytes from its old ones and its part of a patch.
"""

import hashlib
import io
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile

from hermesbridge.errors import BridgeError
from hermesbridge.lib.comparing import Matcher
from tools.fs.text import is_utf8
from tools.patches import matcher
from tools.patches.edits import Edit, FileAction, Hunk, HunkLine, Replacement
from tools.patches.lines import MAX_LINES, NAME_THE_ENCODING, FileLines, ending

MAX_OCCURRENCES = 20_000
MAX_ADDED_CHARACTERS = 10 * 1024 * 1024
# Comparing more lines than these could take seconds, so a longer stretch counts as replaced whole.
_MAX_COMPARED_PAIRS = 250_000
_COMPARING_SECONDS = 2


def _replace_text(document: FileLines, wanted: Replacement, deadline: float) -> list[tuple[int, Hunk]]:
    """Place a hunk on each stretch of lines that holds the text. A line feed in it matches any line ending."""
    old, new = (text.replace("\r\n", "\n") for text in (wanted.old, wanted.new))
    rows = _rows_of(document)
    whole, starts = "".join(rows), [0, *accumulate(map(len, rows))]

    def row_at(offset: int) -> int:
        return min(bisect_right(starts, offset), len(rows)) - 1

    found = _occurrences(whole, old, step=len(old) if wanted.every else 1, most=MAX_OCCURRENCES if wanted.every else 10)
    if not found:
        raise matcher.no_text(document, old)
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


def overwrite(document: FileLines, content: str, deadline: float) -> list[tuple[int, Hunk]]:
    """Place a hunk wherever the content differs from the file, other than by its line endings."""
    until = 0 if "\r\n" in content else _comparing_ends(deadline)
    placed = list(_differences(0, _rows_of(document), _split(content), until))
    for line in (line for _, hunk in placed for line in hunk.new if line.text.endswith("\r") and not line.unended):
        line.text, line.crlf = line.text[:-1], True
    return placed


def _comparing_ends(deadline: float) -> float:
    return min(deadline, time.monotonic() + _COMPARING_SECONDS)


def _rows_of(document: FileLines) -> list[str]:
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


def _lines(sign: str, rows: list[str]) -> list[HunkLine]:
    return [HunkLine(sign, row.removesuffix("\n"), unended=not row.endswith("\n")) for row in rows]


@dataclass(frozen=True)
class NewContent:
    data: bytes
    placed: list[tuple[int, Hunk]]
    """Each hunk with the index of its first old line."""
    notes: tuple[str, ...] = ()
    """What the client should check."""


def rewrite(edit: Edit, data: bytes, deadline: float | None = None) -> NewContent:
    matcher.require_time(deadline := deadline or matcher.deadline())
    if edit.blind:
        return NewContent(b"", _removal(edit, data))
    if edit.replacement:
        document = FileLines(edit.path, data, stated=edit.encoding)
        placed = _replace_text(document, edit.replacement, deadline)
        return NewContent(document.assemble(_splice(document, placed, literal=False)), placed)
    if edit.content is not None:
        document = FileLines(edit.path, data)
        placed = overwrite(document, edit.content, deadline)
        return NewContent(document.assemble(_splice(document, placed, literal="\r\n" in edit.content)), placed)
    if edit.action is not FileAction.DELETE and not any(hunk.lines for hunk in edit.hunks):
        return NewContent(data, [])
    return _patch(edit, data, deadline)


def _removal(edit: Edit, data: bytes) -> list[tuple[int, Hunk]]:
    """Give the hunk that removes every line, or none for a file that has no lines to show."""
    try:
        return [(0, Hunk([HunkLine("-", text) for text in FileLines(edit.path, data).texts]))]
    except BridgeError:
        return []


def _patch(edit: Edit, data: bytes, deadline: float) -> NewContent:
    hunks, by_git = [hunk for hunk in edit.hunks if hunk.lines], _is_blob(data, edit.blob)
    quotes_bom = any(line.text.startswith("\ufeff") for hunk in hunks[:1] for line in hunk.old[:1])
    quotes_cr = by_git or any("\r" in line.text for hunk in hunks for line in hunk.old)
    document = FileLines(edit.path, data, bom_is_text=quotes_bom, cr_is_text=quotes_cr)
    if len(hunks) == 1 and hunks[0].stated == 0 and not hunks[0].old and not by_git:
        # `@@ -0,0` says that the file is empty at least as often as it means its top.
        hunks = [replace(hunks[0], stated=None, at_end=False)]
    lookup = matcher.LineIndex(document.texts, hunks, deadline)
    placed = matcher.place(document, lookup, hunks)
    literal = _states_endings(document, placed, by_git)
    # Git names the result, which proves it if a diff means to turn lines of another encoding into UTF-8.
    if edit.new_blob and not is_utf8(data):
        converted = document.assemble(_splice(document, placed, literal=literal, as_utf8=True))
        if _is_blob(converted, edit.new_blob):
            return NewContent(converted, placed)
    lines = _splice(document, placed, literal=literal)
    if edit.action is FileAction.DELETE and lines:
        cause = f"{document.name} has lines that its deletion does not list. List every line, each with -."
        raise matcher.refusal(document, cause, document.lines.index(lines[0]) if lines[0] in document.lines else 0, 5)
    return NewContent(document.assemble(lines), placed, tuple(matcher.strays(document, lookup, placed)))


def _is_blob(data: bytes, name: str) -> bool:
    """Say whether git's name, or the start of it, is that of exactly these bytes."""
    if len(name) < 7:
        return False
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest().startswith(name)


def _splice(
    document: FileLines, placed: list[tuple[int, Hunk]], *, literal: bool, as_utf8: bool = False
) -> list[bytes]:
    lines: list[bytes] = []
    done = 0
    for index, hunk in placed:
        replaced: deque[int] = deque()
        for line in hunk.lines:
            if line.sign == " ":
                index += 1
                replaced.clear()
                continue
            lines += document.lines[done:index]
            if line.sign == "-":
                replaced.append(index)
                index += 1
            else:
                old = replaced.popleft() if replaced else None
                neighbour = index - 1 if old is None else old
                end = (b"\r\n" if line.crlf else b"\n") if literal else document.ending_near(neighbour)
                if lines and not ending(lines[-1]):
                    lines[-1] += document.ending_near(index)
                lines.append((line.text.encode() if as_utf8 else document.encode(line.text, old)) + end)
            done = index
    lines += document.lines[done:]
    if lines and _ends_bare(document, placed):
        lines[-1] = lines[-1].removesuffix(_last_ending(lines[-1], placed))
    return lines


def _last_ending(last: bytes, placed: list[tuple[int, Hunk]]) -> bytes:
    """A carriage return that a patch puts just before "no newline" is text, and stays."""
    final = placed[-1][1].new[-1:] if placed else []
    return b"\n" if final and final[0].unended and final[0].text.endswith("\r") else ending(last)


def _states_endings(document: FileLines, placed: list[tuple[int, Hunk]], by_git: bool) -> bool:
    """Say whether the patch carries line endings, and has the old ones right. Then its new ones are meant."""
    return (by_git or any(line.crlf for _, hunk in placed for line in hunk.lines)) and all(
        line.crlf == document.lines[at].endswith(b"\r\n")
        for index, hunk in placed
        for at, line in enumerate(hunk.old, index)
    )


def _ends_bare(document: FileLines, placed: list[tuple[int, Hunk]]) -> bool:
    """Say whether the new file lacks a final newline: as the old one did, unless a changed line is marked."""
    marked = {line.sign for _, hunk in placed for line in hunk.lines if line.unended}
    return "+" in marked or (document.lacks_last_newline and "-" not in marked)
