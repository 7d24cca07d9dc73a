"""Parsing the text of a patch into its edits."""

import re

from hermesbridge.errors import BridgeError
from tools.patching import envelope, unified
from tools.patching.edits import Edit

MAX_FILES = 500
MAX_HUNKS = 2000

_OPENING = re.compile(r"(?P<envelope>\s*\*\*\* (Begin Patch|(Add|Update|Delete) File:))|--- |diff -")


def parse(patch: str) -> list[Edit]:
    if "\0" in patch:
        raise BridgeError("binary_file", "The patch holds a NUL character.", "Only text can be patched.")
    rows = patch.removeprefix("\ufeff").removesuffix("\n").split("\n")
    opening = next(filter(None, map(_OPENING.match, rows)), None)
    edits = []
    if opening:
        # A carriage return on a header belongs to the patch's own line endings, and not to any file's.
        if opening.string.endswith("\r"):
            rows = [row.removesuffix("\r") for row in rows]
        edits = envelope.parse(rows) if opening["envelope"] else unified.parse(rows)
    if not edits:
        raise BridgeError(
            "invalid_patch",
            "The patch names no file.",
            "Send a unified diff (--- a/PATH, +++ b/PATH, then @@ hunks), or *** Begin Patch, *** Update File: "
            "PATH, @@ hunks, *** End Patch.",
        )
    if len(edits) > MAX_FILES or sum(len(edit.hunks) for edit in edits) > MAX_HUNKS:
        raise BridgeError(
            "too_large", f"A patch may have {MAX_FILES} files and {MAX_HUNKS:,} hunks.", "Send it in parts.", status=413
        )
    return edits
