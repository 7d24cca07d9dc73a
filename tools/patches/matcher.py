"""Finding the one place where each hunk fits a file, or else the lines that a model probably meant."""

import heapq
import re
import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise

from hermesbridge.errors import BridgeError
from hermesbridge.lib import similarity
from hermesbridge.lib.text import clip
from tools.patches import look_alikes
from tools.patches.edits import Hunk, PlacedHunks
from tools.patches.lines import FileLines

MAX_PLACES = 1000
MAX_SECONDS = 20
MAX_SHOWN_LINES = 20
MAX_SHOWN_WIDTH = 200
NEAR_LINES = 10
MAX_NAMED_LINES = 10

_COMMENT = re.compile(r"#|//|/\*|\*|--|<!--|;")
_STRING_MARK = re.compile(r"\"\"\"|'''|`")
_STATEMENT = re.compile(r"[^\W\d]|[-@\"']")
_MAX_COMPARED_LINES = 20_000


def deadline() -> float:
    """Say when the work on all the files of one change must end. Other changes wait meanwhile."""
    return time.monotonic() + MAX_SECONDS


def require_time(until: float) -> None:
    if time.monotonic() > until:
        cause = f"Working out the change took over {MAX_SECONDS} s, so nothing was changed."
        raise BridgeError("too_large", cause, "Send it in parts.", status=413)


class LineIndex:
    """Looks up the lines that one file's hunks name, without a pass over the whole file for each hunk."""

    def __init__(self, texts: list[str], hunks: list[Hunk], until: float) -> None:
        self.texts, self.until = texts, until
        self._hunks = hunks
        self._occurrences: dict[tuple[str, ...], list[int]] = {}
        self._block_ends: dict[int, int] = {}

    def occurrences(self, old: list[str]) -> list[int]:
        """Give the places at which these lines follow each other, up to one more than `MAX_PLACES`."""
        key = tuple(old)
        if key not in self._occurrences:
            offset, rarest = min(enumerate(map(self._equal.__getitem__, old)), key=lambda each: len(each[1]))
            if len(rarest) <= MAX_PLACES:
                starts = (index - offset for index in rarest if index >= offset)
                self._occurrences[key] = [start for start in starts if self.texts[start : start + len(old)] == old]
            else:
                self._occurrences[key] = self._search(old)
        return self._occurrences[key]

    def like(self, anchor: str) -> Sequence[int]:
        """Give the lines that are the anchor but for their margins, or else those that hold it."""
        if anchor in self._like:
            return self._like[anchor]
        require_time(self.until)
        return self._best(anchor, self._holding(anchor, range(len(self.texts))))

    def block_end(self, anchor: int) -> int:
        if anchor not in self._block_ends:
            self._block_ends[anchor] = _end_of_block(self.texts, anchor)
        return self._block_ends[anchor]

    @cached_property
    def _equal(self) -> dict[str, Sequence[int]]:
        places = {line.text: array("I") for hunk in self._hunks for line in hunk.old}
        for index, text in enumerate(self.texts):
            if text in places:
                places[text].append(index)
        return dict(places)

    @cached_property
    def _whole(self) -> str:
        return "\n".join(["", *self.texts, ""])

    def _search(self, old: list[str]) -> list[int]:
        """Searching the text as one string stays linear, however alike its lines are."""
        wanted = "\n".join(["", *old, ""])
        found = []
        index = counted = 0
        at = self._whole.find(wanted)
        while at >= 0:
            require_time(self.until)
            index += self._whole.count("\n", counted, at)
            counted = at
            found.append(index)
            if len(found) > MAX_PLACES:
                break
            at = self._whole.find(wanted, at + 1)
        return found

    @cached_property
    def _like(self) -> dict[str, Sequence[int]]:
        """Anchors that start alike, as with `def `, are sought only in the lines that hold that start.

        One that is on very many lines is left out, to save memory.
        """
        found: dict[str, Sequence[int]] = {}
        anchors = sorted({anchor for hunk in self._hunks for anchor in (*hunk.anchors, hunk.heading) if anchor})
        if not anchors:
            return found
        pending: list[tuple[list[str], Sequence[int]]] = [(anchors, range(len(self.texts)))]
        while pending:
            require_time(self.until)
            anchors, lines = pending.pop()
            start = anchors[0][: similarity.shared_start(anchors[0], anchors[-1])]
            if start:
                lines = self._holding(start, lines)
            if start == anchors[0]:
                best = self._best(start, lines)
                if len(best) <= MAX_PLACES:
                    found[start] = best
            longer = (anchor for anchor in anchors if anchor != start)
            groups = [list(group) for _, group in groupby(longer, key=lambda anchor: anchor[len(start)])]
            # The largest comes last, so that few lists of lines are held at once.
            pending += [(group, lines) for group in sorted(groups, key=len, reverse=True)]
        return found

    def _holding(self, part: str, lines: Sequence[int]) -> Sequence[int]:
        texts = self.texts
        return array("I", (index for index in lines if part in texts[index]))

    def _best(self, anchor: str, holding: Sequence[int]) -> Sequence[int]:
        return array("I", (index for index in holding if self.texts[index].strip() == anchor)) or holding


def place(file: FileLines, lookup: LineIndex, hunks: list[Hunk]) -> PlacedHunks:
    """Give each hunk with the index of its first old line, in the file's order."""
    options: list[list[int]] = []
    drift = 0
    for number, hunk in enumerate(hunks, 1):
        require_time(lookup.until)
        found = _options(file, lookup, number, hunk, drift)
        options.append(found)
        if len(found) == 1 and hunk.stated is not None:
            drift = found[0] - hunk.stated
    options = _in_order(options, hunks) or options
    for number, found in enumerate(options, 1):
        if len(found) > 1:
            raise _ambiguous(file, number, found)
    placed = [(found[0], hunk) for found, hunk in zip(options, hunks, strict=True) if _changes(hunk)]
    placed.sort(key=lambda each: _core(*each))
    for earlier, later in pairwise(placed):
        if _core(*earlier)[1] > _core(*later)[0] or _core(*earlier) == _core(*later):
            raise BridgeError(
                "invalid_patch",
                f"Two hunks change {file.name} at line {_core(*later)[0] + 1}.",
                "Join them into one.",
            )
    return placed


def strays(file: FileLines, lookup: LineIndex, placed: PlacedHunks) -> list[str]:
    """Say which hunks changed lines beyond the block that their `@@` line opens, which a model may not have meant."""
    notes = []
    for index, hunk in placed:
        if not hunk.anchors:
            continue
        require_time(lookup.until)
        first, after = _core(index, hunk)
        anchor = max((line for line in lookup.like(hunk.anchors[-1]) if line <= first), default=first)
        is_below = anchor < first < after and _opens_a_block(file.texts, anchor)
        if is_below and lookup.block_end(anchor) < first:
            notes.append(
                f"A hunk changed line {first + 1} of {file.name}, which is past the block that "
                f"{clip(hunk.anchors[-1], 80)!r} opens. Undo it if that was not meant."
            )
    return notes


def _options(file: FileLines, lookup: LineIndex, number: int, hunk: Hunk, drift: int) -> list[int]:
    texts, old = file.texts, [line.text for line in hunk.old]
    if not old:
        return _insertion_points(file, lookup, number, hunk, drift)

    def fits(index: int) -> bool:
        return index >= 0 and texts[index : index + len(old)] == old

    if hunk.stated is not None and not hunk.at_end:
        pointed = [index for index in sorted({hunk.stated, hunk.stated + drift}) if fits(index)]
        if pointed:
            return pointed
    if hunk.at_end:
        found = [index for index in [len(texts) - len(old)] if fits(index)]
    else:
        found = lookup.occurrences(old)
    if not found:
        raise mismatch(file, number, hunk)
    if len(found) > MAX_PLACES:
        raise _ambiguous(file, number, found)
    if hunk.anchors:
        if below := _under(found, _anchor_lines(file, lookup, number, hunk.anchors)):
            return below
        raise BridgeError(
            "patch_mismatch",
            f"Hunk {number} of {file.name} fits at line {found[0] + 1}, but not below its @@ line.",
            "Name a line that comes before it, or none.",
            status=409,
        )
    if len(found) > 1 and hunk.heading:
        found = _under(found, lookup.like(hunk.heading)) or found
    # Line 1 is what a model writes when it has no idea.
    if len(found) > 1 and hunk.stated:
        (gap, nearest), (next_gap, _) = sorted((abs(index - hunk.stated - drift), index) for index in found)[:2]
        if gap <= NEAR_LINES and next_gap >= max(NEAR_LINES, 4 * gap):
            return [nearest]
    return found


def _insertion_points(file: FileLines, lookup: LineIndex, number: int, hunk: Hunk, drift: int) -> list[int]:
    size = len(file.texts)
    if hunk.at_end or not size:
        return [size]
    if hunk.anchors:
        found = [index + 1 for index in _anchor_lines(file, lookup, number, hunk.anchors)[: MAX_PLACES + 1]]
        if len(found) > MAX_PLACES:
            raise _ambiguous(file, number, found)
        return found
    if hunk.stated is not None and 0 <= hunk.stated + drift <= size:
        return [hunk.stated + drift]
    raise BridgeError(
        "ambiguous_hunk",
        f"Hunk {number} of {file.name} only adds lines, and nothing says where.",
        "Give the lines before and after them as context.",
        status=409,
    )


def _anchor_lines(file: FileLines, lookup: LineIndex, number: int, anchors: list[str]) -> Sequence[int]:
    """Find where the last anchor may be, given those before it."""
    lines = lookup.like(anchors[0])
    for anchor in anchors[1:]:
        require_time(lookup.until)
        lines = _first_below(lookup.like(anchor), lines)
    if not lines:
        raise _no_anchor(file, number, anchors)
    return lines


def _first_below(found: Sequence[int], lines: Sequence[int]) -> list[int]:
    places = {bisect_left(found, line) for line in lines}
    return sorted(found[at] for at in places if at < len(found))


def _under(found: list[int], lines: Sequence[int]) -> list[int]:
    """Keep the places below an anchor. Where its block ends is only a guess, so just a place right at it is chosen."""
    first = _first_below(found, lines)
    if len(first) == 1 and first[0] - max(line for line in lines if line <= first[0]) <= 1:
        return first
    return found[found.index(first[0]) :] if first else []


def _in_order(options: list[list[int]], hunks: list[Hunk]) -> list[list[int]] | None:
    """Give the options that are left if the hunks come in the file's order, or None if they cannot."""
    left = list(options)
    for n in range(1, len(left)):
        floor = _core(left[n - 1][0], hunks[n - 1])[1]
        left[n] = left[n][bisect_left(left[n], floor) :]
        if not left[n]:
            return None
    for n in reversed(range(len(left) - 1)):
        reach = _core(0, hunks[n])[1]
        left[n] = left[n][: bisect_right(left[n], left[n + 1][-1] - reach)]
    return left


def _changes(hunk: Hunk) -> bool:
    return any(line.sign != " " for line in hunk.lines)


def _core(index: int, hunk: Hunk) -> tuple[int, int]:
    """Give the old lines from the hunk's first change to its last. Two hunks may share context, but not these."""
    signs = "".join(line.sign for line in hunk.lines)
    before, after = len(signs) - len(signs.lstrip()), len(signs) - len(signs.rstrip())
    if not signs.strip():
        after = 0
    return index + before, index + len(signs) - signs.count("+") - after


def _end_of_block(texts: list[str], anchor: int) -> int:
    """Give the index of the first line after the anchor's block.

    A line at the margin that ends nothing, such as a comment, a label or part of a string, does not count. It is a
    guess, and so only makes a note.
    """
    opening, depth = texts[anchor].rstrip(), _depth(texts[anchor])
    in_braces = opening.endswith("{") or "".join(texts[anchor + 1 : anchor + 2]).strip() == "{"
    string = ""
    for index in range(anchor + 1, len(texts)):
        text = texts[index].strip()
        if not string and _COMMENT.match(text):
            continue
        if text and not string and _depth(texts[index]) <= depth:
            if in_braces:
                ends = text.startswith("}")
            elif opening.endswith(":"):
                ends = bool(_STATEMENT.match(text))
            else:
                # A bracket at the anchor's own depth ends a long signature, or opens the body.
                ends = text[0] not in "){"
            if ends:
                return index
        for mark in _STRING_MARK.findall(text):
            if mark == string:
                string = ""
            elif not string:
                string = mark
    return len(texts)


def _opens_a_block(texts: list[str], anchor: int) -> bool:
    following = next((text for text in texts[anchor + 1 : anchor + 4] if text.strip()), "")
    return _depth(following) > _depth(texts[anchor]) or following.strip() == "{"


def _depth(text: str) -> int:
    return len(text) - len(text.lstrip())


def _ambiguous(file: FileLines, number: int, found: list[int]) -> BridgeError:
    return BridgeError(
        "ambiguous_hunk",
        f"Hunk {number} of {file.name} fits at lines {line_numbers(found)}.",
        "Give more context, or its exact line number.",
        status=409,
    )


def line_numbers(indexes: list[int]) -> str:
    numbers = ", ".join(str(index + 1) for index in indexes[:MAX_NAMED_LINES])
    if len(indexes) > MAX_NAMED_LINES:
        return f"{numbers} and more"
    return numbers


def mismatch(file: FileLines, number: int, hunk: Hunk) -> BridgeError:
    texts, old = file.texts, [line.text for line in hunk.old]
    start = max(len(texts) - len(old), 0) if hunk.at_end else _nearest(texts, old, hunk.stated or 0)
    there = texts[start : start + len(old)]
    wrong = next((n for n, text in enumerate(there) if text != old[n]), len(there))
    unlike = ""
    if wrong == len(there):
        cause = f"the file ends where the patch has {_quoted(old[wrong])}"
    else:
        cause = f"line {start + wrong + 1} is {_quoted(there[wrong])}, and the patch has {_quoted(old[wrong])}"
        unlike = look_alikes.difference(there[wrong], old[wrong], "the patch")
        if not unlike and there[wrong].split() == old[wrong].split():
            cause += " (only spaces or tabs differ, and they must match)"
    return refusal(file, f"Hunk {number} does not fit {file.name}: {cause}.{unlike}", start + wrong, len(old))


def no_text(file: FileLines, old: str) -> BridgeError:
    """Explain that a file lacks the text that an edit is to replace."""
    cause, wanted = f"old does not occur in {file.name}.", old.strip("\n").split("\n")
    outlines, key = list(map(look_alikes.outline, file.texts)), look_alikes.outline(old)
    at = "".join(outlines).find(key)
    if key and at >= 0:
        ends = array("I", accumulate(map(len, outlines)))
        start, last = bisect_right(ends, at), bisect_left(ends, at + len(key))
        there = _stretch("\n".join(file.texts[start : last + 1]), at - ends[start] + len(outlines[start]), len(key))
        if unlike := look_alikes.difference(there, old.strip(" \t\n"), "old"):
            cause += unlike
        elif "".join(there.split()) == "".join(old.split()):
            cause += " Only spaces, tabs or line breaks differ, and they must match."
    else:
        start = _nearest(file.texts, wanted, 0)
        cause += look_alikes.difference("\n".join(file.texts[start : start + len(wanted)]), old, "old")
        if all(re.match(r" *\d+\t", line) for line in wanted):
            cause += " Leave out the line numbers that read shows."
    return refusal(file, cause, start + min(len(wanted), MAX_SHOWN_LINES - 4) // 2, len(wanted), "old")


def _stretch(text: str, start: int, size: int) -> str:
    """Give the part of a text that makes this part of its outline, with the unseen characters beside it."""
    ends = array("I", accumulate(map(len, map(look_alikes.outline_of, text)), initial=0))
    return text[bisect_left(ends, start) : bisect_right(ends, start + size) - 1].strip(" \t\n")


def _no_anchor(file: FileLines, number: int, anchors: list[str]) -> BridgeError:
    cause = f"Hunk {number} is to go below {' then '.join(map(_quoted, anchors))}, which {file.name} lacks."
    return refusal(file, cause, _nearest(file.texts, anchors[-1:], 0), 1)


def refusal(file: FileLines, cause: str, index: int, size: int, what: str = "the patch") -> BridgeError:
    reach = min(size + 2, MAX_SHOWN_LINES // 2)
    first = max(index - reach, 0)
    shown = "".join(
        f"\n{number}\t{clip(text, MAX_SHOWN_WIDTH)}"
        for number, text in enumerate(file.texts[first : index + reach], first + 1)
    )
    nearest = f"The nearest lines are:{shown}" if shown else "The file is empty."
    return BridgeError(
        "patch_mismatch",
        f"{cause} Nothing was changed.",
        f"Correct {what} and send all of it again. {nearest}",
        status=409,
    )


def _nearest(texts: list[str], old: list[str], stated: int) -> int:
    """Find the start at which most lines agree but for their spacing; failing that, by the most similar line."""
    offsets = {"".join(text.split()): offset for offset, text in enumerate(old) if text.split()}
    votes = array("I", [0]) * len(texts)
    for index, text in enumerate(texts):
        offset = offsets.get("".join(text.split()))
        if offset is not None:
            votes[max(index - offset, 0)] += 1
    if most := max(votes, default=0):
        return min((start for start, count in enumerate(votes) if count == most), key=lambda start: abs(start - stated))
    offset = max(range(len(old)), key=lambda each: len(old[each]))
    first = max(min(stated, len(texts)) - _MAX_COMPARED_LINES // 2, 0)
    heads = [text.strip()[:80] for text in islice(texts, first, first + _MAX_COMPARED_LINES)]
    wanted = old[offset].strip()[:80]
    if close := similarity.similar(wanted, _likeliest(wanted, heads)):
        return max(first + heads.index(close[0]) - offset, 0)
    return max(min(stated, len(texts) - len(old)), 0)


def _likeliest(wanted: str, heads: list[str]) -> list[str]:
    """Pick those that share most runs of three characters. A real comparison of all could take many seconds."""
    runs = {wanted[at : at + 3] for at in range(max(len(wanted) - 2, 1))}
    return heapq.nlargest(200, dict.fromkeys(heads), key=lambda head: sum(run in head for run in runs))


def _quoted(text: str) -> str:
    return repr(clip(text, MAX_SHOWN_WIDTH))
