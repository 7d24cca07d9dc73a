"""The diff that the owner sees: the hunks as they were placed."""

from collections.abc import Iterator
from itertools import islice

from hermesbridge.lib.text import clip, encodable
from tools.patching.edits import Hunk

MAX_CHARACTERS = 200_000
MAX_WIDTH = 1000
MAX_FILE_LINES = 5000


def file_diff(old: str | None, new: str | None, placed: list[tuple[int, Hunk]]) -> str:
    rows = list(islice(_rows(placed), MAX_FILE_LINES + 1))
    rows[MAX_FILE_LINES:] = ["[The rest of this file's diff is not kept.]"] * (len(rows) > MAX_FILE_LINES)
    return "\n".join([f"--- {encodable(old or '/dev/null')}", f"+++ {encodable(new or '/dev/null')}", *rows])


def joined(diffs: list[str]) -> str:
    text = "\n".join(diffs)
    return text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS] + "\n[The rest of the diff is not kept.]"


def _rows(placed: list[tuple[int, Hunk]]) -> Iterator[str]:
    shift = 0
    for index, hunk in placed:
        old, new = len(hunk.old), len(hunk.new)
        yield f"@@ -{index + bool(old)},{old} +{index + shift + bool(new)},{new} @@"
        yield from (line.sign + clip(line.text, MAX_WIDTH) for line in hunk.lines)
        shift += new - old
