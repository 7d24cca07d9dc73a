"""Working out a file's new bytes from its old ones and its part of a patch."""

import hashlib
from collections import deque
from dataclasses import dataclass, replace

from tools.patching import mismatch, placing
from tools.patching.document import Document, ending
from tools.patching.edits import Action, Edit, Hunk, Line


@dataclass(frozen=True)
class Rewritten:
    data: bytes
    placed: list[tuple[int, Hunk]]
    """Each hunk with the index of its first old line."""


def rewrite(edit: Edit, data: bytes, deadline: float | None = None) -> Rewritten:
    hunks = [hunk for hunk in edit.hunks if hunk.lines]
    quotes_bom = any(line.text.startswith("\ufeff") for hunk in hunks[:1] for line in hunk.old[:1])
    document = Document(edit.path, data, bom_is_text=quotes_bom)
    if edit.blind:
        return Rewritten(b"", [(0, Hunk([Line("-", text) for text in document.texts]))])
    by_git = _is_blob(data, edit.blob)
    if len(hunks) == 1 and hunks[0].stated == 0 and not hunks[0].old and not by_git:
        # `@@ -0,0` says that the file is empty at least as often as it means its top.
        hunks = [replace(hunks[0], stated=None, at_end=False)]
    placed = placing.place(document, hunks, deadline or placing.deadline())
    lines = _splice(document, placed, literal=_states_endings(document, placed, by_git))
    if edit.action is Action.DELETE and lines:
        cause = f"{document.name} has lines that its deletion does not list. List every line, each with -."
        raise mismatch.refusal(document, cause, document.lines.index(lines[0]) if lines[0] in document.lines else 0, 5)
    return Rewritten(document.assemble(lines), placed)


def _is_blob(data: bytes, name: str) -> bool:
    """Whether git made the diff from exactly these bytes."""
    header = b"blob %d\0" % len(data)
    return len(name) >= 7 and hashlib.sha1(header + data, usedforsecurity=False).hexdigest().startswith(name)


def _splice(document: Document, placed: list[tuple[int, Hunk]], *, literal: bool) -> list[bytes]:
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
                neighbour = replaced.popleft() if replaced else index - 1
                end = (b"\r\n" if line.crlf else b"\n") if literal else document.ending_near(neighbour)
                if lines and not ending(lines[-1]):
                    lines[-1] += document.ending_near(index)
                lines.append(document.encode(line.text) + end)
            done = index
    lines += document.lines[done:]
    if lines and _ends_bare(document, placed):
        lines[-1] = lines[-1].removesuffix(_last_ending(lines[-1], placed))
    return lines


def _last_ending(last: bytes, placed: list[tuple[int, Hunk]]) -> bytes:
    """A carriage return that a patch puts just before "no newline" is text, and stays."""
    final = placed[-1][1].new[-1:] if placed else []
    return b"\n" if final and final[0].unended and final[0].text.endswith("\r") else ending(last)


def _states_endings(document: Document, placed: list[tuple[int, Hunk]], by_git: bool) -> bool:
    """Whether the patch carries line endings, and has the old ones right. Then those of its new lines are meant."""
    return (by_git or any(line.crlf for _, hunk in placed for line in hunk.lines)) and all(
        line.crlf == document.lines[at].endswith(b"\r\n")
        for index, hunk in placed
        for at, line in enumerate(hunk.old, index)
    )


def _ends_bare(document: Document, placed: list[tuple[int, Hunk]]) -> bool:
    """Whether the new file lacks a final newline: as the old one did, unless a changed line is marked."""
    marked = {line.sign for _, hunk in placed for line in hunk.lines if line.unended}
    return "+" in marked or (document.lacks_last_newline and "-" not in marked)
