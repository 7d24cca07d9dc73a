"""The `*** Begin Patch` format."""

import re

from hermesbridge.errors import BridgeError
from tools.patching.edits import HUNK_HEADER, NO_SIGN, Action, Edit, Hunk, is_body, malformed

MAX_ANCHORS = 8

_MARKER = re.compile(r"\*\*\* (?:(Begin Patch|End Patch|End of File)|(Add File|Update File|Delete File|Move to):(.*))")
_ACTIONS = {"Add File": Action.ADD, "Update File": Action.UPDATE, "Delete File": Action.DELETE}


def parse(rows: list[str]) -> list[Edit]:
    edits: list[Edit] = []
    edit, is_open, margin, blanks = None, False, None, 0
    last = max(number for number, row in enumerate(rows) if row.lstrip().startswith("***"))
    for number, row in enumerate(rows):
        marker = _MARKER.fullmatch(row.strip())
        indent = len(row) - len(row.lstrip())
        # In a hunk, a marker behind one space is a context line of a file that quotes this format.
        if marker and edit and edit.action in (Action.UPDATE, Action.MOVE) and indent == 1 != margin:
            marker = marker if number == last else None
        if marker is None:
            if row in ("", "\r"):
                blanks += 1
            elif edit:
                _take(edit, number, row, blanks)
                blanks = 0
            elif is_open and row.strip():
                raise malformed(number, row, "expected *** Add File:, *** Update File: or *** Delete File: here.")
            continue
        margin, blanks = indent if margin is None else margin, 0
        kind, path = marker[1] or marker[2], (marker[3] or "").strip()
        if kind in ("Begin Patch", "End Patch"):
            edit, is_open = None, kind == "Begin Patch"
        elif kind in _ACTIONS:
            edits.append(edit := Edit(_ACTIONS[kind], path, blind=kind == "Delete File"))
            is_open = True
        elif kind == "Move to" and edit and edit.action is Action.UPDATE:
            edit.action, edit.target = Action.MOVE, path
        elif kind == "End of File" and edit and edit.hunks:
            edit.hunks[-1].at_end = True
        else:
            raise malformed(number, row, "this marker belongs after *** Update File: PATH.")
    if is_open:
        raise BridgeError(
            "invalid_patch", "The patch has no *** End Patch, so it may have been cut.", "Send all of it."
        )
    return edits


def _take(edit: Edit, number: int, row: str, blanks: int) -> None:
    """Add a row to a file's section. `blanks` empty rows came before it, which count only inside a hunk."""
    if row.startswith("@@"):
        _open_hunk(edit, number, row)
        return
    if edit.action is Action.ADD and not row.startswith(("+", "\\ ")):
        if not row.strip():
            return
        raise malformed(number, row, "start each line of a new file with +.")
    if not is_body(row):
        raise malformed(number, row, NO_SIGN)
    if not edit.hunks:
        edit.hunks.append(Hunk())
    hunk = edit.hunks[-1]
    if edit.action is Action.ADD:
        rows = ["+"] * blanks * bool(hunk.lines)
    else:
        rows = [""] * blanks * bool(hunk.lines or hunk.anchors or hunk.stated is not None)
    for each in (*rows, row):
        hunk.add(each)
    edit.blind = False


def _open_hunk(edit: Edit, number: int, row: str) -> None:
    if not edit.hunks or edit.hunks[-1].lines:
        edit.hunks.append(Hunk())
    hunk = edit.hunks[-1]
    if header := HUNK_HEADER.match(row):
        hunk.stated, hunk.heading = int(header[1]) - (header[2] != "0"), header[4].strip()
    elif anchor := row.lstrip("@").strip().removesuffix("@@").strip().removeprefix("..."):
        hunk.anchors.append(anchor)
        if len(hunk.anchors) > MAX_ANCHORS:
            raise malformed(number, row, f"a hunk may have {MAX_ANCHORS} @@ lines at most.")
