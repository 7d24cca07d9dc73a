"""Looking up the lines that a patch names, without a pass over the whole file for each hunk."""

import time
from array import array
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby, takewhile

from hermesbridge.errors import BridgeError
from tools.patching import blocks
from tools.patching.edits import Hunk

MAX_PLACES = 1000
MAX_SECONDS = 20


def deadline() -> float:
    """Say when the work on all the files of one change must end. Other changes wait meanwhile."""
    return time.monotonic() + MAX_SECONDS


def require_time(until: float) -> None:
    if time.monotonic() > until:
        cause = f"Working out the change took over {MAX_SECONDS} s, so nothing was changed."
        raise BridgeError("too_large", cause, "Send it in parts.", status=413)


class LineIndex:
    """This holds only what one file's hunks ask for, and finds each kind of it when that is first needed."""

    def __init__(self, texts: list[str], hunks: list[Hunk], until: float) -> None:
        self.texts, self.until = texts, until
        self._hunks = hunks
        self._occurrences: dict[tuple[str, ...], list[int]] = {}
        self._block_ends: dict[int, int] = {}

    def occurrences(self, old: list[str]) -> list[int]:
        """Give the places at which these lines follow each other, up to one more than `MAX_PLACES`."""
        if (key := tuple(old)) not in self._occurrences:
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
            self._block_ends[anchor] = blocks.end_of(self.texts, anchor)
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
        wanted, found, index, counted = "\n".join(["", *old, ""]), [], 0, 0
        at = self._whole.find(wanted)
        while at >= 0:
            require_time(self.until)
            index, counted = index + self._whole.count("\n", counted, at), at
            found.append(index)
            at = self._whole.find(wanted, at + 1) if len(found) <= MAX_PLACES else -1
        return found

    @cached_property
    def _like(self) -> dict[str, Sequence[int]]:
        """Anchors that start alike, as with `def `, are sought only in the lines that hold that start.

        One that is on very many lines is left out, to save memory.
        """
        found: dict[str, Sequence[int]] = {}
        anchors = sorted({anchor for hunk in self._hunks for anchor in (*hunk.anchors, hunk.heading) if anchor})
        pending: list[tuple[list[str], Sequence[int]]] = [(anchors, range(len(self.texts)))] * bool(anchors)
        while pending:
            require_time(self.until)
            anchors, lines = pending.pop()
            start = anchors[0][: sum(takewhile(bool, map(str.__eq__, anchors[0], anchors[-1])))]
            lines = self._holding(start, lines) if start else lines
            if start == anchors[0] and len(best := self._best(start, lines)) <= MAX_PLACES:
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
