"""Finding the one place where each hunk fits."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.patching import blocks, mismatch
from tools.patching.document import Document
from tools.patching.edits import Hunk
from tools.patching.line_index import MAX_PLACES, LineIndex, require_time

NEAR_LINES = 10


def place(document: Document, lookup: LineIndex, hunks: list[Hunk]) -> list[tuple[int, Hunk]]:
    """Give each hunk with the index of its first old line, in the file's order."""
    options: list[list[int]] = []
    drift = 0
    for number, hunk in enumerate(hunks, 1):
        require_time(lookup.until)
        options.append(found := _options(document, lookup, number, hunk, drift))
        if len(found) == 1 and hunk.stated is not None:
            drift = found[0] - hunk.stated
    options = _in_order(options, hunks) or options
    for number, found in enumerate(options, 1):
        if len(found) > 1:
            raise _ambiguous(document, number, found)
    placed = [(found[0], hunk) for found, hunk in zip(options, hunks, strict=True) if _changes(hunk)]
    placed.sort(key=lambda each: _core(*each))
    for earlier, later in pairwise(placed):
        if _core(*earlier)[1] > _core(*later)[0] or _core(*earlier) == _core(*later):
            raise BridgeError(
                "invalid_patch",
                f"Two hunks change {document.name} at line {_core(*later)[0] + 1}.",
                "Join them into one.",
            )
    return placed


def strays(document: Document, lookup: LineIndex, placed: list[tuple[int, Hunk]]) -> list[str]:
    """Say which hunks changed lines beyond the block that their `@@` line opens, which a model may not have meant."""
    notes = []
    for index, hunk in placed:
        if not hunk.anchors:
            continue
        require_time(lookup.until)
        first, after = _core(index, hunk)
        anchor = max((line for line in lookup.like(hunk.anchors[-1]) if line <= first), default=first)
        is_below = anchor < first < after and blocks.opens_one(document.texts, anchor)
        if is_below and lookup.block_end(anchor) < first:
            notes.append(
                f"A hunk changed line {first + 1} of {document.name}, which is past the block that "
                f"{clip(hunk.anchors[-1], 80)!r} opens. Undo it if that was not meant."
            )
    return notes


def _options(document: Document, lookup: LineIndex, number: int, hunk: Hunk, drift: int) -> list[int]:
    texts, old = document.texts, [line.text for line in hunk.old]
    if not old:
        return _insertion_points(document, lookup, number, hunk, drift)

    def fits(index: int) -> bool:
        return index >= 0 and texts[index : index + len(old)] == old

    if hunk.at_end:
        found = list(filter(fits, [len(texts) - len(old)]))
    elif hunk.stated is not None and (pointed := list(filter(fits, sorted({hunk.stated, hunk.stated + drift})))):
        return pointed
    else:
        found = lookup.occurrences(old)
    if not found:
        raise mismatch.explain(document, number, hunk)
    if len(found) > MAX_PLACES:
        raise _ambiguous(document, number, found)
    if hunk.anchors:
        if below := _under(lookup, found, _anchor_lines(document, lookup, number, hunk.anchors)):
            return below
        raise BridgeError(
            "patch_mismatch",
            f"Hunk {number} of {document.name} fits at line {found[0] + 1}, but not below its @@ line.",
            "Name a line that comes before it, or none.",
            status=409,
        )
    if len(found) > 1 and hunk.heading:
        found = _under(lookup, found, lookup.like(hunk.heading)) or found
    # Line 1 is what a model writes when it has no idea.
    if len(found) > 1 and hunk.stated:
        (gap, nearest), (next_gap, _) = sorted((abs(index - hunk.stated - drift), index) for index in found)[:2]
        if gap <= NEAR_LINES and next_gap >= max(NEAR_LINES, 4 * gap):
            return [nearest]
    return found


def _insertion_points(document: Document, lookup: LineIndex, number: int, hunk: Hunk, drift: int) -> list[int]:
    size = len(document.texts)
    if hunk.at_end or not size:
        return [size]
    if hunk.anchors:
        found = [index + 1 for index in _anchor_lines(document, lookup, number, hunk.anchors)[: MAX_PLACES + 1]]
        if len(found) > MAX_PLACES:
            raise _ambiguous(document, number, found)
        return found
    if hunk.stated is not None and 0 <= hunk.stated + drift <= size:
        return [hunk.stated + drift]
    raise BridgeError(
        "ambiguous_hunk",
        f"Hunk {number} of {document.name} only adds lines, and nothing says where.",
        "Give the lines before and after them as context.",
        status=409,
    )


def _anchor_lines(document: Document, lookup: LineIndex, number: int, anchors: list[str]) -> Sequence[int]:
    """Find where the last anchor may be, given those before it."""
    lines = lookup.like(anchors[0])
    for anchor in anchors[1:]:
        require_time(lookup.until)
        lines = _first_below(lookup.like(anchor), lines)
    if not lines:
        raise mismatch.no_anchor(document, number, anchors)
    return lines


def _first_below(found: Sequence[int], lines: Sequence[int]) -> list[int]:
    return sorted({found[at] for line in lines if (at := bisect_left(found, line)) < len(found)})


def _under(lookup: LineIndex, found: list[int], lines: Sequence[int]) -> list[int]:
    """Pick the first place below an anchor. One that opens a block, such as a class, does not choose within it."""
    first = _first_below(found, lines)
    if len(first) != 1:
        return first
    anchor = max(line for line in lines if line <= first[0])
    if first[0] - anchor <= 1 or len(found) == 1:
        return first
    return found[bisect_right(found, anchor) : bisect_left(found, lookup.block_end(anchor))] or first


def _in_order(options: list[list[int]], hunks: list[Hunk]) -> list[list[int]] | None:
    """Give the options that are left if the hunks come in the file's order, or None if they cannot."""
    left = list(options)
    for n in range(1, len(left)):
        floor = _core(left[n - 1][0], hunks[n - 1])[1]
        left[n] = [index for index in left[n] if index >= floor]
        if not left[n]:
            return None
    for n in reversed(range(len(left) - 1)):
        reach = _core(0, hunks[n])[1]
        left[n] = [index for index in left[n] if index + reach <= left[n + 1][-1]]
    return left


def _changes(hunk: Hunk) -> bool:
    return any(line.sign != " " for line in hunk.lines)


def _core(index: int, hunk: Hunk) -> tuple[int, int]:
    """Give the old lines from the hunk's first change to its last. Two hunks may share context, but not these."""
    signs = "".join(line.sign for line in hunk.lines)
    before, after = len(signs) - len(signs.lstrip()), len(signs) - len(signs.rstrip())
    return index + before, index + len(signs) - signs.count("+") - (after if signs.strip() else 0)


def _ambiguous(document: Document, number: int, found: list[int]) -> BridgeError:
    lines = ", ".join(str(index + 1) for index in found[:10]) + " and more" * (len(found) > 10)
    return BridgeError(
        "ambiguous_hunk",
        f"Hunk {number} of {document.name} fits at lines {lines}.",
        "Give more context, or its exact line number.",
        status=409,
    )
