"""Holding back a client's change to a file that other programs run unasked, until the owner has seen its diff."""

import hashlib
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hermesbridge.errors import BridgeError
from hermesbridge.lib import visible
from hermesbridge.lib.text import clip, encodable
from tools.access import autorun
from tools.access.paths import PathAccess
from tools.changes import line_diff
from tools.fs.disk import Content, FileWrite, Folder, Link, Node

MAX_CHARACTERS = 200_000
"""The diff of such files is shown whole, and may be this long. That of the change's other files is cut to fit."""
MAX_FILE_BYTES = 1024 * 1024
_SECONDS = 3


@dataclass
class Unapproved(Exception):
    """A change was not made, because the owner has not said yes to it as it is now."""

    seal: str
    """Stands for every file before and after. Given as `approved`, it lets exactly this change through."""
    diff: str
    results: dict[str, str | None]
    """Each file that other programs run, with the digest that it would have."""


def require_approval(writes: Sequence[FileWrite], approved: str, *, removals_count: bool = True) -> None:
    """Raise `Unapproved` unless these writes need no yes, or are those that the seal stands for."""
    files = [write for write in writes if _has_content(write.before) or _has_content(write.after)]
    counted = [write.path for write in files if removals_count or _has_content(write.after)]
    guarded = set(autorun.among(counted, [root.real for root in PathAccess(None).every_root]))
    if not guarded and not approved:
        return
    states = [(write.path, _state(write.before), _state(write.after)) for write in writes]
    seal = hashlib.sha256(ascii(states).encode()).hexdigest()
    if seal == approved:
        return
    first = [write for write in files if write.path in guarded]
    results = {write.path: write.after.digest if write.after else None for write in first}
    raise Unapproved(seal, _diff(first, [write for write in files if write.path not in guarded]), results)


def _has_content(node: Node | None) -> bool:
    return not isinstance(node, Folder | None)


def _state(node: Node | None) -> tuple[str, int | None, bool] | None:
    if node is None:
        return None
    return node.digest, node.mode, _is_executable(node)


def _is_executable(node: Node | None) -> bool:
    if isinstance(node, Folder | Link | None):
        return False
    return node.executable or bool((node.mode or 0) & stat.S_IXUSR)


def _diff(guarded: list[FileWrite], others: list[FileWrite]) -> str:
    deadline, text = time.monotonic() + _SECONDS, ""
    for write in guarded:
        rows = _rows(write, deadline)
        if rows is None or len(text := text + rows) > MAX_CHARACTERS:
            cause = f"Other programs run {clip(write.path, 300)} unasked, and the change is too large for the owner "
            remedy = f"Send it in parts whose diffs have at most {MAX_CHARACTERS:,} characters, or ask the owner."
            raise BridgeError("too_large", f"{cause}to read. Nothing was changed.", remedy, status=413)
    for shown, write in enumerate(others):
        rows = _rows(write, deadline)
        if rows is None or len(text) + len(rows) > MAX_CHARACTERS:
            text += f"[Other files that change, and are not shown: {len(others) - shown:,}.]"
            break
        text += rows
    return encodable(text.removesuffix("\n"))


def _rows(write: FileWrite, deadline: float) -> str | None:
    """Give one file's diff with nothing left out, or None if the file is too large to compare."""
    old, new = _bytes(write.before), _bytes(write.after)
    if max(len(old), len(new)) > MAX_FILE_BYTES:
        return None
    rows = list(_heading(write))
    old_text, new_text = line_diff.as_text(old), line_diff.as_text(new)
    if new_text is None:
        rows.append(f"[It becomes {len(new):,} bytes that are not text, and cannot be shown.]")
    else:
        rows += line_diff.hunks(old_text or "", new_text, deadline, whole=True)
    return "".join(f"{row}\n" for row in rows)


def _heading(write: FileWrite) -> Iterator[str]:
    name = visible.one_line(write.path)
    yield f"--- {name}" if _has_content(write.before) else "--- /dev/null"
    yield f"+++ {name}" if _has_content(write.after) else "+++ /dev/null"
    if isinstance(write.after, Link):
        yield "[It becomes a link.]"
    if _is_executable(write.after) and not _is_executable(write.before):
        yield "[It becomes executable.]"


def _bytes(node: Node | None) -> bytes:
    """Give what a node holds. Of a stored file that is too large, only enough to tell that."""
    if isinstance(node, Folder | None):
        return b""
    if isinstance(node, Link):
        return encodable(f"{node.target}\n").encode()
    if isinstance(node, Content):
        return node.data
    data = b""
    for chunk in node.chunks():
        data += chunk
        if len(data) > MAX_FILE_BYTES:
            break
    return data
