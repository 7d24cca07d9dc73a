"""What a git repository's own files say. Git is never run, since its configuration can name programs."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tools.fs import safe_open

MAX_INDEX_BYTES = 64 * 1024 * 1024


def top_of(folder: str) -> Path | None:
    """Find the top folder of the repository that holds this one."""
    return next((each for each in (Path(folder), *Path(folder).parents) if os.path.lexists(each / ".git")), None)


def branch(top: Path) -> str | None:
    """Give the current branch, or the commit if there is none."""
    head = _load(top, "HEAD", 1000).decode(errors="replace").strip()
    if re.fullmatch("[0-9a-f]{40,64}", head):
        return f"(detached at {head[:12]})"
    named = re.fullmatch(r"ref: refs/heads/(?!\.invalid\Z)(\S+)", head)  # With reftable, HEAD names no real branch.
    return named[1] if named else None


def tracked(top: Path) -> Iterator[str]:
    """List the regular files in the index, with `/` in their paths. An index that is not understood gives no more."""
    return (name for name, _ in entries(top))


def entries(top: Path) -> Iterator[tuple[str, bytes]]:
    """List the same files, each with the id of its content."""
    index = _load(top, "index", MAX_INDEX_BYTES)
    if not index.startswith(b"DIRC"):
        return
    with suppress(struct.error, ValueError, IndexError):
        version, count = struct.unpack_from(">II", index, 4)
        flags_at = 72 if re.search(rb"(?i)objectformat\s*=\s*sha256", _load(top, "config", 65536)) else 60
        at, name = 12, b""
        for _ in range(count):
            is_file, is_extended = index[at + 26] >> 4 == 8, index[at + flags_at] & 0x40
            blob = index[at + 40 : at + flags_at]
            start, kept = at + flags_at + (4 if is_extended else 2), b""
            if version == 4:  # A name starts with a count of the bytes to drop from the end of the one before.
                dropped = index[start] & 0x7F
                while index[start] & 0x80 and dropped < len(name):
                    start += 1
                    dropped = (dropped + 1) << 7 | index[start] & 0x7F
                start, kept = start + 1, name[: len(name) - dropped]
            end = index.index(0, start)
            name = (kept + index[start:end])[:4096]
            at = end + 1 if version == 4 else at + (end - at + 8 & ~7)
            if is_file:
                yield os.fsdecode(name), blob


def git_folder(top: Path) -> str:
    """Give the folder that holds the index. In a worktree or a submodule, `.git` is a file that names it."""
    folder = str(top / ".git")
    if not os.path.isfile(folder):
        return folder
    with safe_open.open_file(folder) as file:
        return os.path.realpath(top / os.fsdecode(file.read(4096).removeprefix(b"gitdir:").strip()))


def _load(top: Path, name: str, limit: int) -> bytes:
    with suppress(OSError, ValueError), safe_open.open_file(os.path.join(git_folder(top), name)) as file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size))
    return b""
