"""A file's new content, from its old bytes and its part of a patch.

Whatever the tool, the change first becomes hunks that have their places. Only the lines that those change are encoded
anew, so every other byte stays as it is.
"""

import io
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from hermesbridge.errors import BridgeError
from hermesbridge.lib.similarity import Matcher, shared_start
from tools.git import repository
from tools.patches import matcher, notebooks
from tools.patches.edits import Edit, FileAction, Hunk, HunkLine, PlacedHunks, Replacement
from tools.patches.lines import MAX_LINES, NAME_THE_ENCODING, FileLines, ending

MAX_OCCURRENCES = 20_000
MAX_ADDED_CHARACTERS = 10 * 1024 * 1024
# Comparing more lines than these could take seconds, so a longer stretch counts as replaced whole.
_MAX_COMPARED_PAIRS = 250_000
_MAX_COMPARED_OCCURRENCES = 10
_COMPARING_SECONDS = 2


@dataclass(frozen=True)
class NewContent:
    data: bytes
    placed: PlacedHunks
    notes: tuple[str, ...] = ()
    """What the client should check."""


def rewrite(edit: Edit, data: bytes, deadline: float | None = None) -> NewContent:
    if deadline is None:
        deadline = matcher.deadline()
    matcher.require_time(deadline)
    if edit.blind:
        return NewContent(b"", _removal(edit, data))
    if edit.content is not None:
        return _whole(edit.path, data, edit.content, deadline)
    if edit.replacement:
        file = FileLines(edit.path, data, stated=edit.encoding)
        placed = _in_cells(edit, file, deadline)
        if placed is None:
            placed = _replacements(file, edit.replacement, deadline)
        lines = _splice(file, placed, literal=False)
    elif edit.action is FileAction.DELETE or any(hunk.lines for hunk in edit.hunks):
        return _patch(edit, data, deadline)
    else:
        return NewContent(data, [])
    new_data = file.assemble(lines)
    return NewContent(new_data, placed, tuple(file.notes))


def _removal(edit: Edit, data: bytes) -> PlacedHunks:
    """Give the hunk that removes every line, or none for a file that has no lines to count."""
    try:
        return [(0, Hunk([HunkLine("-", text) for text in FileLines(edit.path, data).texts]))]
    except BridgeError:
        return []


def _patch(edit: Edit, data: bytes, deadline: float) -> NewContent:
    hunks = [hunk for hunk in edit.hunks if hunk.lines]
    by_git = _is_blob(data, edit.blob)
    quotes_bom = any(line.text.startswith("\ufeff") for hunk in hunks[:1] for line in hunk.old[:1])
    quotes_cr = by_git or any("\r" in line.text for hunk in hunks for line in hunk.old)
    file = FileLines(edit.path, data, bom_is_text=quotes_bom, cr_is_text=quotes_cr)
    only_adds = len(hunks) == 1 and not hunks[0].old
    if only_adds and hunks[0].stated == 0 and not by_git:
        # `@@ -0,0` says that the file is empty at least as often as it means its top.
        hunks = [replace(hunks[0], stated=None, at_end=False)]
    lookup = matcher.LineIndex(file.texts, hunks, deadline)
    placed = matcher.place(file, lookup, hunks)
    literal = _states_endings(file, placed, by_git)

    # Git names the result, which proves it if a diff means to put UTF-8 into a file of another encoding.
    if edit.new_blob and not all(line.text.isascii() for hunk in hunks for line in hunk.new):
        converted = file.assemble(_splice(file, placed, literal=literal, as_utf8=True), as_declared=False)
        if _is_blob(converted, edit.new_blob):
            return NewContent(converted, placed)

    lines = _splice(file, placed, literal=literal)
    if edit.action is FileAction.DELETE and lines:
        cause = f"{file.name} has lines that its deletion does not list. List every line, each with -."
        first_left = file.lines.index(lines[0]) if lines[0] in file.lines else 0
        raise matcher.refusal(file, cause, first_left, 5)
    new_data = file.assemble(lines)
    return NewContent(new_data, placed, (*matcher.strays(file, lookup, placed), *file.notes))


def _is_blob(data: bytes, name: str) -> bool:
    """Say whether git's name, or the start of it, is that of exactly these bytes."""
    return len(name) >= 7 and repository.blob_id_of(data).hex().startswith(name)


def _replacements(file: FileLines, wanted: Replacement, deadline: float) -> PlacedHunks:
    """Place a hunk on each stretch of lines that holds the text. A line feed in it matches any line ending."""
    old = wanted.old.replace("\r\n", "\n")
    new = wanted.new.replace("\r\n", "\n")
    rows = _rows_of(file)
    starts = [0, *accumulate(map(len, rows))]

    def row_at(offset: int) -> int:
        return min(bisect_right(starts, offset), len(rows)) - 1

    if wanted.every:
        found = _occurrences("".join(rows), old, step=len(old), most=MAX_OCCURRENCES)
    else:
        found = _occurrences("".join(rows), old, step=1, most=matcher.MAX_NAMED_LINES)
    if not found:
        raise matcher.no_text(file, old)
    if len(found) > 1 and not wanted.every:
        numbers = matcher.line_numbers([row_at(at) for at in found])
        cause = f"old occurs more than once in {file.name}, at lines {numbers}. Nothing was changed."
        raise BridgeError("ambiguous_hunk", cause, "Add text from around the one you mean, or set all.", status=409)
    _require_bounded(file, len(found), old, new)

    stretches: list[tuple[int, int]] = []
    for at in found:
        first, last = row_at(at), row_at(at + len(old))
        for row, offset in ((first, at), (last, at + len(old))):
            if file.may_split_a_character(row, offset - starts[row]):
                cause = f"{file.name} is not UTF-8, and old may start or end inside a character in line {row + 1}."
                raise BridgeError("unencodable", cause, f"{NAME_THE_ENCODING} Otherwise replace the whole line.")
        if stretches and first <= stretches[-1][1]:
            first, _ = stretches.pop()
        stretches.append((first, last))

    placed: PlacedHunks = []
    until = _comparing_ends(deadline) if len(found) <= _MAX_COMPARED_OCCURRENCES else 0
    for first, last in stretches:
        before = rows[first : last + 1]
        placed += _differences(first, before, _split("".join(before).replace(old, new)), until)
    return placed


def _require_bounded(file: FileLines, count: int, old: str, new: str) -> None:
    added = count * (len(new) - len(old))
    added_lines = count * (new.count("\n") - old.count("\n"))
    if count > MAX_OCCURRENCES or added > MAX_ADDED_CHARACTERS or added_lines > MAX_LINES:
        cause = (
            f"That would replace over {MAX_OCCURRENCES:,} places in {file.name}, "
            f"or add over 10 MiB or {MAX_LINES:,} lines to it."
        )
        raise BridgeError("too_large", cause, "Use a command.", status=413)


def _occurrences(whole: str, old: str, *, step: int, most: int) -> list[int]:
    """Give the offsets of a text, up to one more than `most`."""
    found: list[int] = []
    at = whole.find(old)
    while at >= 0 and len(found) <= most:
        found.append(at)
        at = whole.find(old, at + step)
    return found


def _in_cells(edit: Edit, file: FileLines, deadline: float) -> PlacedHunks | None:
    """Place the hunks that replace text in a notebook's cells. With an encoding named, its JSON is meant."""
    if not edit.replacement or edit.encoding or not edit.path.lower().endswith(".ipynb"):
        return None
    rows = _rows_of(file)
    text = notebooks.replaced(file.name, "".join(rows), edit.replacement, MAX_ADDED_CHARACTERS)
    if text is None:
        return None
    return list(_differences(0, rows, _split(text), _comparing_ends(deadline)))


def _whole(path: str, data: bytes, content: str, deadline: float) -> NewContent:
    """Give exactly the content, as for a new file. The old one's encoding and line endings only make a note."""
    old, new = FileLines(path, data), FileLines(path, b"")
    new_data = new.assemble([content.encode()])
    rows = [text + ending(line).decode() for text, line in zip(old.texts, old.lines, strict=True)]
    placed = list(_differences(0, rows, _split(content), _comparing_ends(deadline)))
    lost = []
    if old.encoding.codec != "utf-8" and not new.notes:
        lost.append("was not UTF-8, and now is")
    elif old.encoding.bom and not new_data.startswith(old.encoding.bom):
        lost.append("has lost its byte order mark")
    if old.ending_near(0) == b"\r\n" and "\n" in content and "\r\n" not in content:
        lost.append("had CRLF line endings, and now has LF")
    if lost:
        new.notes.append(f"{old.name} {'; it '.join(lost)}. edit would keep that.")
    return NewContent(new_data, placed, tuple(new.notes))


def _comparing_ends(deadline: float) -> float:
    return min(deadline, time.monotonic() + _COMPARING_SECONDS)


def _rows_of(file: FileLines) -> list[str]:
    """Give the lines, each with a line feed for its ending."""
    rows = [f"{text}\n" for text in file.texts]
    if file.lacks_last_newline:
        rows[-1] = file.texts[-1]
    return rows


def _split(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _differences(index: int, old: list[str], new: list[str], until: float) -> Iterator[tuple[int, Hunk]]:
    """Give the hunks between two lists of lines. After the time `until`, the rest counts as replaced whole."""
    same = shared_start(old, new)
    index, old, new = index + same, old[same:], new[same:]
    same = shared_start(old[::-1], new[::-1])
    old, new = old[: len(old) - same], new[: len(new) - same]
    if not old and not new:
        return
    changes = [(0, len(old), 0, len(new))]
    if until and 1 < len(old) * len(new) <= _MAX_COMPARED_PAIRS:
        changes = [code[1:] for code in Matcher(old, new, until).get_opcodes() if code[0] != "equal"]
    for start, end, new_start, new_end in changes:
        yield index + start, Hunk([*_hunk_lines("-", old[start:end]), *_hunk_lines("+", new[new_start:new_end])])


def _hunk_lines(sign: str, rows: list[str]) -> list[HunkLine]:
    return [HunkLine(sign, row.removesuffix("\n"), unended=not row.endswith("\n")) for row in rows]


def _splice(file: FileLines, placed: PlacedHunks, *, literal: bool, as_utf8: bool = False) -> list[bytes]:
    """Give the file's new lines. Unless the hunks' endings are `literal`, a new line ends as its neighbour does."""
    lines: list[bytes] = []
    done = 0
    for index, hunk in placed:
        replaced: deque[int] = deque()
        for line in hunk.lines:
            if line.sign == " ":
                index += 1
                replaced.clear()
                continue
            lines += file.lines[done:index]
            if line.sign == "-":
                replaced.append(index)
                index += 1
            else:
                old = replaced.popleft() if replaced else None
                if literal:
                    end = b"\r\n" if line.crlf else b"\n"
                else:
                    end = file.ending_near(index - 1 if old is None else old)
                if lines and not ending(lines[-1]):
                    lines[-1] += file.ending_near(index)
                encoded = line.text.encode() if as_utf8 else file.encode(line.text, old)
                lines.append(encoded + end)
            done = index
    lines += file.lines[done:]
    if lines and _ends_bare(file, placed):
        lines[-1] = lines[-1].removesuffix(_last_ending(lines[-1], placed))
    return lines


def _last_ending(last: bytes, placed: PlacedHunks) -> bytes:
    """Give the ending of the last line. A carriage return that a patch puts just before "no newline" is text."""
    new_lines = placed[-1][1].new if placed else []
    if new_lines and new_lines[-1].unended and new_lines[-1].text.endswith("\r"):
        return b"\n"
    return ending(last)


def _states_endings(file: FileLines, placed: PlacedHunks, by_git: bool) -> bool:
    """Say whether the patch carries line endings, and has the old ones right. Then its new ones are meant."""
    if not by_git and not any(line.crlf for _, hunk in placed for line in hunk.lines):
        return False
    for index, hunk in placed:
        for at, line in enumerate(hunk.old, index):
            if line.crlf != file.lines[at].endswith(b"\r\n"):
                return False
    return True


def _ends_bare(file: FileLines, placed: PlacedHunks) -> bool:
    """Say whether the new file lacks a final newline: as the old one did, unless a changed line is marked."""
    marked = {line.sign for _, hunk in placed for line in hunk.lines if line.unended}
    if "+" in marked:
        return True
    return file.lacks_last_newline and "-" not in marked
