"""How alike two texts are, by difflib and within a deadline, since its time can grow by the cube of their length."""

import difflib
import time
from collections.abc import Iterable, Sequence

MAX_PAIRS = 5_000_000
"""One step of a comparison looks at no more pairs of equal items than this, since it cannot be interrupted."""
GUESS_SECONDS = 0.25
_SIMILAR = 0.6


class Matcher(difflib.SequenceMatcher[str]):
    """Past its bounds it finds no further matches, which makes the differences coarser and leaves them true."""

    a: Sequence[str]
    b2j: dict[str, list[int]]

    def __init__(self, old: Sequence[str], new: Sequence[str], deadline: float) -> None:
        super().__init__(None, old, new)
        self._deadline = deadline

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        if time.monotonic() > self._deadline or sum(len(self.b2j.get(x, ())) for x in self.a[alo:ahi]) > MAX_PAIRS:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """Count the items at the start of two sequences that are the same in both."""
    for count, (left, right) in enumerate(zip(one, other, strict=False)):
        if left != right:
            return count
    return min(len(one), len(other))


def similar(wanted: str, choices: Iterable[str]) -> list[str]:
    """List the short texts that are like the wanted one, best first, as far as `GUESS_SECONDS` of CPU time reach."""
    matcher, scored, until = difflib.SequenceMatcher(None, "", wanted), [], time.thread_time() + GUESS_SECONDS
    for choice in choices:
        matcher.set_seq1(choice)
        if all(estimate() >= _SIMILAR for estimate in (matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio)):
            scored.append((matcher.ratio(), choice))
        if time.thread_time() > until:
            break
    return [choice for _, choice in sorted(scored, reverse=True)]
