"""Telling from indentation how far the class, function or section that a line opens reaches."""

import re

_COMMENT = re.compile(r"#|//|/\*|\*|--|<!--|;")
_STRING_MARK = re.compile(r"\"\"\"|'''|`")
_STATEMENT = re.compile(r"[^\W\d]|[-@\"']")


def end_of(texts: list[str], anchor: int) -> int:
    """Give the index of the first line after the anchor's block.

    A line at the margin that ends nothing, such as a comment, a label or part of a string, does not count. In doubt
    the block goes on, which at worst makes a hunk ambiguous.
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
            else:
                # A bracket at the anchor's own depth ends a long signature, or opens the body.
                ends = bool(_STATEMENT.match(text)) if opening.endswith(":") else text[0] not in "){"
            if ends:
                return index
        for mark in _STRING_MARK.findall(text):
            string = "" if mark == string else string or mark
    return len(texts)


def opens_one(texts: list[str], anchor: int) -> bool:
    following = next((text for text in texts[anchor + 1 : anchor + 4] if text.strip()), "")
    return _depth(following) > _depth(texts[anchor]) or following.strip() == "{"


def _depth(text: str) -> int:
    return len(text) - len(text.lstrip())
