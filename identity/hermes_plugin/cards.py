"""Finding `context_peer` in a card's body, as people and models write it."""

import re

from .names import PEER

_MARKS = r"""[ \t*`"'\u2018\u2019\u201c\u201d]{0,24}+"""
_KEY = rf"(?<![a-z0-9])(?<![a-z0-9]_)context[_ -]?peer_{{0,2}}{_MARKS}[:=](?:__(?=\s))?{_MARKS}@?"
# The name must end where a value would, so that the first word of "Ada Lovelace" or of a sentence is not taken.
_END = r"""(?=[*`"\u201d]|['\u2019](?!\w)|[.,;!]?\s*+(?:$|[#(|)}\]])|\s++(?:[-\u2013\u2014]\s|-->)|[.,;!]\s)"""
_FIELD = re.compile(rf"{_KEY}({PEER}){_END}", re.IGNORECASE | re.ASCII)
_ONLY_MARKUP = re.compile(r"[\W\d_]*")
_FENCE = re.compile(r"(?:`{3,}+|~{3,}+)\s*+(\w*+)")
# Line ends that a shell left as two characters, Markdown's escaped underscore, and a no-break space.
_PLAIN = {"\\r\\n": "\n", "\\n": "\n", "\\_": "_", "\u00a0": " "}
_NOBODY = ("none", "null", "-")


def context_peer(body: str) -> str | None:
    """Find the peer that a card names.

    A `metadata` block counts first, then a line of its own, then a mention in a line. Among equals, the first.
    """
    for written, meant in _PLAIN.items():
        body = body.replace(written, meant)
    found: dict[int, str] = {}
    in_metadata = False
    for line in body.splitlines():
        if fence := _FENCE.fullmatch(line.strip()):
            in_metadata = fence[1].lower() == "metadata"
        elif (field := _FIELD.search(line)) and field[1].lower() not in _NOBODY:
            before = line[: field.start()]
            rank = 0 if in_metadata else 1 if _ONLY_MARKUP.fullmatch(before) else 2
            found.setdefault(rank, _without_emphasis(field[1], before))
    return found[min(found)] if found else None


def _without_emphasis(name: str, before: str) -> str:
    """Underscores are Markdown's emphasis too: around the name, or around the whole field."""
    if wrapped := re.fullmatch(r"(_{1,2})([^_].*?)\1", name):
        return wrapped[2]
    return (name.rstrip("_") or name) if before.endswith("_") else name
