"""Finding the one place where each hunk fits."""

import time
from bisect import bisect_left
from itertools import pairwise

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.patching import blocks, mismatch
from tools.patching.document import Document
from tools.patching.edits import Hunk

MAX_PLACES = 1000
NEAR_LINES = 10
MAX_SECONDS = 20


def deadline() -> float:
    """Say when the search for all of one patch's hunks must end.

    Each may need a search of its whole file, and other patches wait meanwhile.
    """
    return time.monotonic() + MAX_SECONDS


def place(document: Document, hunks: list[Hunk], until: float) -> list[tuple[int, Hunk]]:
    """Give each hunk with the index of its first old line, in the file's order."""
    whole = "\n".join(["", *document.texts, ""])
    options: list[list[int]] = []
    drift = 0
    for number, hunk in enumerate(hunks, 1):
        if time.monotonic() > until:
            raise BridgeError(
                "too_large",
                f"Placing the hunks took over {MAX_SECONDS} s, so nothing was changed.",
                "Send the patch in parts.",
                status=413,
            )
        options.append(found := _options(document, whole, number, hunk, drift))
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


def strays(document: Document, placed: list[tuple[int, Hunk]], until: float) -> list[str]:
    """Say which hunks changed lines beyond the block that their `@@` line opens, which a model may not have meant."""
    notes = []
    for index, hunk in placed:
        if not hunk.anchors or time.monotonic() > until:
            continue
        first, after = _core(index, hunk)
        anchor = max((line for line in _lines_like(document.texts, hunk.anchors[-1]) if line <= first), default=first)
        is_below = anchor < first < after and blocks.opens_one(document.texts, anchor)
        if is_below and blocks.end_of(document.texts, anchor, first) < first:
            notes.append(
                f"A hunk changed line {first + 1} of {document.name}, which is past the block that "
                f"{clip(hunk.anchors[-1], 80)!r} opens. Undo it if that was not meant."
            )
    return notes


def _options(document: Document, whole: str, number: int, hunk: Hunk, drift: int) -> list[int]:
    texts, old = document.texts, [line.text for line in hunk.old]
    if not old:
        return _insertion_points(document, number, hunk, drift)

    def fits(index: int) -> bool:
        return index >= 0 and texts[index : index + len(old)] == old

    if hunk.at_end:
        found = list(filter(fits, [len(texts) - len(old)]))
    elif hunk.stated is not None and (pointed := list(filter(fits, sorted({hunk.stated, hunk.stated + drift})))):
        return pointed
    else:
        found = _occurrences(whole, old)
    if not found:
        raise mismatch.explain(document, number, hunk)
    if len(found) > MAX_PLACES:
        raise _ambiguous(document, number, found)
    if hunk.anchors:
        if below := _under(texts, found, _anchor_lines(document, number, hunk.anchors)):
            return below
        raise BridgeError(
            "patch_mismatch",
            f"Hunk {number} of {document.name} fits at line {found[0] + 1}, but not below its @@ line.",
            "Name a line that comes before it, or none.",
            status=409,
        )
    if len(found) > 1 and hunk.heading:
        found = _under(texts, found, _lines_like(texts, hunk.heading)) or found
    # Line 1 is what a model writes when it has no idea.
    if len(found) > 1 and hunk.stated:
        (gap, nearest), (next_gap, _) = sorted((abs(index - hunk.stated - drift), index) for index in found)[:2]
        if gap <= NEAR_LINES and next_gap >= max(NEAR_LINES, 4 * gap):
            return [nearest]
    return found


def _insertion_points(document: Document, number: int, hunk: Hunk, drift: int) -> list[int]:
    size = len(document.texts)
    if hunk.at_end or not size:
        return [size]
    if hunk.anchors:
        return [index + 1 for index in _anchor_lines(document, number, hunk.anchors)]
    if hunk.stated is not None and 0 <= hunk.stated + drift <= size:
        return [hunk.stated + drift]
    raise BridgeError(
        "ambiguous_hunk",
        f"Hunk {number} of {document.name} only adds lines, and nothing says where.",
        "Give the lines before and after them as context.",
        status=409,
    )


def _occurrences(whole: str, old: list[str]) -> list[int]:
    """Searching the text as one string stays linear, however alike its lines are."""
    wanted, found, index, counted = "\n".join(["", *old, ""]), [], 0, 0
    at = whole.find(wanted)
    while at >= 0:
        index, counted = index + whole.count("\n", counted, at), at
        found.append(index)
        at = whole.find(wanted, at + 1) if len(found) <= MAX_PLACES else -1
    return found


def _anchor_lines(document: Document, number: int, anchors: list[str]) -> list[int]:
    """Find where the last anchor may be, given those before it."""
    lines = _lines_like(document.texts, anchors[0])
    for anchor in anchors[1:]:
        lines = _first_below(_lines_like(document.texts, anchor), lines)
    if not lines:
        raise mismatch.no_anchor(document, number, anchors)
    return lines


def _lines_like(texts: list[str], anchor: str) -> list[int]:
    holding = [index for index, text in enumerate(texts) if anchor in text]
    return [index for index in holding if texts[index].strip() == anchor] or holding


def _first_below(found: list[int], lines: list[int]) -> list[int]:
    return sorted({found[at] for line in lines if (at := bisect_left(found, line)) < len(found)})


def _under(texts: list[str], found: list[int], lines: list[int]) -> list[int]:
    """Pick the first place below an anchor. One that opens a block, such as a class, does not choose within it."""
    first = _first_below(found, lines)
    if len(first) != 1:
        return first
    anchor = max(line for line in lines if line <= first[0])
    if first[0] - anchor <= 1:
        return first
    end = blocks.end_of(texts, anchor, found[-1])
    return [index for index in found if anchor < index < end] or first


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
