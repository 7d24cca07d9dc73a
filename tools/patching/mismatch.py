"""Showing a model the lines that it probably meant."""

import heapq
import re
import unicodedata
from array import array
from bisect import bisect_right
from itertools import accumulate, islice

from hermesbridge.errors import BridgeError
from hermesbridge.lib import comparing
from hermesbridge.lib.text import clip
from tools.patching.document import Document
from tools.patching.edits import Hunk

MAX_SHOWN_LINES = 20
MAX_SHOWN_WIDTH = 200
_MAX_COMPARED_LINES = 20_000


def explain(document: Document, number: int, hunk: Hunk) -> BridgeError:
    texts, old = document.texts, [line.text for line in hunk.old]
    start = max(len(texts) - len(old), 0) if hunk.at_end else _nearest(texts, old, hunk.stated or 0)
    there = texts[start : start + len(old)]
    wrong = next((n for n, text in enumerate(there) if text != old[n]), len(there))
    if wrong == len(there):
        cause = f"the file ends where the patch has {_quoted(old[wrong])}"
    else:
        cause = f"line {start + wrong + 1} is {_quoted(there[wrong])}, and the patch has {_quoted(old[wrong])}"
        if there[wrong].split() == old[wrong].split():
            cause += " (only spaces or tabs differ, and they must match)"
    return refusal(document, f"Hunk {number} does not fit {document.name}: {cause}.", start + wrong, len(old))


def no_text(document: Document, old: str) -> BridgeError:
    """Explain that a file lacks the text that an edit is to replace."""
    cause, wanted = f"old does not occur in {document.name}.", old.strip("\n").split("\n")
    squeezed = ["".join(text.split()) for text in document.texts]
    if (key := "".join(old.split())) and (at := "".join(squeezed).find(key)) >= 0:
        cause += " Only spaces, tabs or line breaks differ, and they must match."
        start = bisect_right(array("I", accumulate(map(len, squeezed))), at)
    else:
        start = _nearest(document.texts, wanted, 0)
        if all(re.match(r" *\d+\t", line) for line in wanted):
            cause += " Leave out the line numbers that read shows."
    for number, text in enumerate(document.texts[start : start + len(wanted)], start + 1):
        if not (text.isascii() or unicodedata.is_normalized("NFKC", text)):
            cause += f" Line {number} has characters that look like others: {clip(text, MAX_SHOWN_WIDTH)!a}."
            break
    return refusal(document, cause, start + min(len(wanted), MAX_SHOWN_LINES - 4) // 2, len(wanted), "old")


def no_anchor(document: Document, number: int, anchors: list[str]) -> BridgeError:
    cause = f"Hunk {number} is to go below {' then '.join(map(_quoted, anchors))}, which {document.name} lacks."
    return refusal(document, cause, _nearest(document.texts, anchors[-1:], 0), 1)


def refusal(document: Document, cause: str, index: int, size: int, what: str = "the patch") -> BridgeError:
    reach = min(size + 2, MAX_SHOWN_LINES // 2)
    first = max(index - reach, 0)
    shown = "".join(
        f"\n{number}\t{clip(text, MAX_SHOWN_WIDTH)}"
        for number, text in enumerate(document.texts[first : index + reach], first + 1)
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
    offsets = {key: offset for offset, text in enumerate(old) if (key := "".join(text.split()))}
    votes = array("I", [0]) * len(texts)
    for index, text in enumerate(texts):
        if (offset := offsets.get("".join(text.split()))) is not None:
            votes[max(index - offset, 0)] += 1
    if most := max(votes, default=0):
        return min((start for start, count in enumerate(votes) if count == most), key=lambda start: abs(start - stated))
    offset = max(range(len(old)), key=lambda each: len(old[each]))
    first = max(min(stated, len(texts)) - _MAX_COMPARED_LINES // 2, 0)
    heads = [text.strip()[:80] for text in islice(texts, first, first + _MAX_COMPARED_LINES)]
    wanted = old[offset].strip()[:80]
    if close := comparing.similar(wanted, _likeliest(wanted, heads)):
        return max(first + heads.index(close[0]) - offset, 0)
    return max(min(stated, len(texts) - len(old)), 0)


def _likeliest(wanted: str, heads: list[str]) -> list[str]:
    """Pick those that share most runs of three characters. A real comparison of all could take many seconds."""
    runs = {wanted[at : at + 3] for at in range(max(len(wanted) - 2, 1))}
    return heapq.nlargest(200, dict.fromkeys(heads), key=lambda head: sum(run in head for run in runs))


def _quoted(text: str) -> str:
    return repr(clip(text, MAX_SHOWN_WIDTH))
