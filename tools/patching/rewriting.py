"""Working out a file's new bytes from its old ones and its part of a patch."""

import hashlib
from collections import deque
from dataclasses import dataclass, replace

from hermesbridge.errors import BridgeError
from tools.fs.text import is_utf8
from tools.patching import line_index, mismatch, placing, replacing
from tools.patching.document import Document, ending
from tools.patching.edits import Action, Edit, Hunk, Line


@dataclass(frozen=True)
class Rewritten:
    data: bytes
    placed: list[tuple[int, Hunk]]
    """Each hunk with the index of its first old line."""
    notes: tuple[str, ...] = ()
    """What the client should check."""


def rewrite(edit: Edit, data: bytes, deadline: float | None = None) -> Rewritten:
    line_index.require_time(deadline := deadline or line_index.deadline())
    if edit.blind:
        return Rewritten(b"", _removal(edit, data))
    if edit.replacement:
        document = Document(edit.path, data, stated=edit.encoding)
        placed = replacing.replace(document, edit.replacement, deadline)
        return Rewritten(document.assemble(_splice(document, placed, literal=False)), placed)
    if edit.content is not None:
        document = Document(edit.path, data)
        placed = replacing.overwrite(document, edit.content, deadline)
        return Rewritten(document.assemble(_splice(document, placed, literal="\r\n" in edit.content)), placed)
    if edit.action is not Action.DELETE and not any(hunk.lines for hunk in edit.hunks):
        return Rewritten(data, [])
    return _patch(edit, data, deadline)


def _removal(edit: Edit, data: bytes) -> list[tuple[int, Hunk]]:
    """Give the hunk that removes every line, or none for a file that has no lines to show."""
    try:
        return [(0, Hunk([Line("-", text) for text in Document(edit.path, data).texts]))]
    except BridgeError:
        return []


def _patch(edit: Edit, data: bytes, deadline: float) -> Rewritten:
    hunks, by_git = [hunk for hunk in edit.hunks if hunk.lines], _is_blob(data, edit.blob)
    quotes_bom = any(line.text.startswith("\ufeff") for hunk in hunks[:1] for line in hunk.old[:1])
    quotes_cr = by_git or any("\r" in line.text for hunk in hunks for line in hunk.old)
    document = Document(edit.path, data, bom_is_text=quotes_bom, cr_is_text=quotes_cr)
    if len(hunks) == 1 and hunks[0].stated == 0 and not hunks[0].old and not by_git:
        # `@@ -0,0` says that the file is empty at least as often as it means its top.
        hunks = [replace(hunks[0], stated=None, at_end=False)]
    lookup = line_index.LineIndex(document.texts, hunks, deadline)
    placed = placing.place(document, lookup, hunks)
    literal = _states_endings(document, placed, by_git)
    # Git names the result, which proves it if a diff means to turn lines of another encoding into UTF-8.
    if edit.new_blob and not is_utf8(data):
        converted = document.assemble(_splice(document, placed, literal=literal, as_utf8=True))
        if _is_blob(converted, edit.new_blob):
            return Rewritten(converted, placed)
    lines = _splice(document, placed, literal=literal)
    if edit.action is Action.DELETE and lines:
        cause = f"{document.name} has lines that its deletion does not list. List every line, each with -."
        raise mismatch.refusal(document, cause, document.lines.index(lines[0]) if lines[0] in document.lines else 0, 5)
    return Rewritten(document.assemble(lines), placed, tuple(placing.strays(document, lookup, placed)))


def _is_blob(data: bytes, name: str) -> bool:
    """Say whether git's name, or the start of it, is that of exactly these bytes."""
    if len(name) < 7:
        return False
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest().startswith(name)


def _splice(document: Document, placed: list[tuple[int, Hunk]], *, literal: bool, as_utf8: bool = False) -> list[bytes]:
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


def _states_endings(document: Document, placed: list[tuple[int, Hunk]], by_git: bool) -> bool:
    """Say whether the patch carries line endings, and has the old ones right. Then its new ones are meant."""
    return (by_git or any(line.crlf for _, hunk in placed for line in hunk.lines)) and all(
        line.crlf == document.lines[at].endswith(b"\r\n")
        for index, hunk in placed
        for at, line in enumerate(hunk.old, index)
    )


def _ends_bare(document: Document, placed: list[tuple[int, Hunk]]) -> bool:
    """Say whether the new file lacks a final newline: as the old one did, unless a changed line is marked."""
    marked = {line.sign for _, hunk in placed for line in hunk.lines if line.unended}
    return "+" in marked or (document.lacks_last_newline and "-" not in marked)
