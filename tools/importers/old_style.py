"""ChatBridge split its file line by line, so what its users wrote is not always YAML."""

import json
import re

_FREE_TEXT = re.compile(
    r"^((?:approved.roots|exec.allowlist|hermes.bin|worker.(?:argv|model|provider))[ \t]*:)[ \t]*"
    # Not a value that YAML continues on the next line.
    r"([^\s#\[|>].*)$(?!\n[ \t]+[^\s#])",
    re.IGNORECASE | re.MULTILINE,
)
_NO_SPACE = re.compile(r"^([A-Za-z_]+[ \t]*:)(?=\S)", re.MULTILINE)
_WINDOWS_PATH = re.compile(r'"[A-Za-z]:\\(?!\\)[^"\n]*"')
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_ONE_SCALAR = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'|~|null)\s*(?:#.*)?""")


def as_yaml(text: str) -> str:
    """Give the same lines, with free text quoted and a Windows path's backslashes kept."""
    # Each free text adds three pieces: what comes before it, its key and its value.
    pieces = _FREE_TEXT.split(_NO_SPACE.sub(r"\1 ", text))
    for index in range(0, len(pieces), 3):
        pieces[index] = _escape_paths(pieces[index])
    for index in range(2, len(pieces), 3):
        escaped = _escape_paths(pieces[index])
        value = split(pieces[index], r"[ \t]#")[0]
        pieces[index] = " " + (escaped if _ONE_SCALAR.fullmatch(escaped) else json.dumps(value, ensure_ascii=False))
    return "".join(pieces)


def _escape_paths(text: str) -> str:
    return _WINDOWS_PATH.sub(lambda path: json.dumps(path[0][1:-1], ensure_ascii=False), text)


def split(text: str, separator: str) -> list[str]:
    """Split the text at a pattern, but not inside quotes. An apostrophe within a word opens none."""
    cuts = [found.span(1) for found in re.finditer(rf"(?<!\w){_QUOTED}|({separator})", text) if found[1]]
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def unquote(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text
