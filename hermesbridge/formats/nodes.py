"""A YAML or JSON file as a tree that knows its lines."""

import json
import re
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from ruamel.yaml.nodes import MappingNode, SequenceNode

from hermesbridge.formats import json_text, yaml_text
from hermesbridge.formats.trees import MAX_DEPTH, FormatError
from hermesbridge.lib.encoding import Encoding, encoding_of
from hermesbridge.lib.text import SWITCH_WORDS, encodable

_BARE_SWITCH = re.compile(rf"({json_text.STRING})|\b(?:true|false|yes|no|on|off)\b", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Node:
    """A value. A scalar stays the text that was typed, so `007` and a 19-digit id survive.

    A key that is absent gives an empty node, which is false, as a null is. Asking a node for what it is not raises
    FormatError with its line.
    """

    key: str
    """As it was written. A list's items have the list's key."""
    line: int
    value: "str | list[Node] | tuple[Node, ...] | None"
    """Text, a list's items, a mapping's entries as a tuple, or None."""

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Node":
        """Find a key in any letter case.

        Of two, the last one counts, as it does in Hermes. It never raises, so it can tell files apart.
        """
        entries = self.value[::-1] if isinstance(self.value, tuple) else ()
        return next((each for each in entries if fold(each.key) == fold(key)), Node(key, self.line, None))

    def has(self, *keys: str) -> bool:
        """Tell whether any of these keys is there, even with no value."""
        return isinstance(self.value, tuple) and any(fold(each.key) in map(fold, keys) for each in self.value)

    def entries(self) -> tuple["Node", ...]:
        if not isinstance(self.value, tuple | None):
            raise self.error("give a mapping of keys and values")
        seen: dict[str, Node] = {}
        for entry in self.value or ():
            if (first := seen.setdefault(fold(entry.key), entry)) is not entry:
                raise entry.error(f"it is given twice, first on line {first.line}")
        return self.value or ()

    def items(self) -> list["Node"]:
        if not isinstance(self.value, list | None):
            raise self.error("give a list")
        return self.value or []

    def text(self) -> str:
        if not isinstance(self.value, str | None):
            raise self.error("give one value, not a list or a mapping")
        if self.value and self.value != encodable(self.value):
            raise self.error("it holds half of a Unicode surrogate pair")
        return (self.value or "").strip()

    def flag(self, default: bool = False) -> bool:
        if not self.text():
            return default
        if self.text().lower() not in SWITCH_WORDS:
            raise self.error("give true or false")
        return SWITCH_WORDS[self.text().lower()]

    def error(self, cause: str) -> FormatError:
        return FormatError(f"{self.key[:80]}: {cause}" if self.key else cause, self.line)


def fold(key: str) -> str:
    return key.strip().casefold().replace("-", "_")


def decode(data: bytes) -> str:
    """Give a file's text with line feeds. A guessed encoding is refused, since it could misspell a path or a name."""
    encoding = encoding_of(data)
    if encoding is None or encoding.is_guess:
        encoding = Encoding("utf-8")  # The error then names the line.
    try:
        text = data.removeprefix(encoding.bom).decode(encoding.codec)
    except UnicodeDecodeError as error:
        raise FormatError("save the file as UTF-8 or UTF-16", data.count(b"\n", 0, error.start) + 1) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]", text):
        raise FormatError("it holds a control character", text.count("\n", 0, control.start()) + 1)
    return text


def parse(text: str) -> Node:
    try:
        plain = json_text.strict(text)
        if re.match(r'\s*\{\s*["}]', plain):
            plain = _BARE_SWITCH.sub(lambda found: found[1] or json.dumps(SWITCH_WORDS[found[0].lower()]), plain)
            json_text.load(plain)
            breaks = [found.start() for found in re.finditer("\n", plain)]
            start = json_text.skip(plain, 0)
            return _from_json(plain, breaks, json_text.Member("", start, start, len(plain)), "")
        node = yaml_text.compose(text)
        return _from_yaml(node, "", node.start_mark.line + 1) if node else Node("", 1, None)
    except RecursionError:
        raise FormatError("it is nested too deeply", 1) from None


def _from_json(plain: str, breaks: list[int], member: json_text.Member, key: str, depth: int = 0) -> Node:
    line, opening = bisect_left(breaks, member.start) + 1, plain[member.value]
    if depth > MAX_DEPTH:
        raise FormatError("it is nested too deeply", line)
    if opening in "{[":
        inside = [
            _from_json(plain, breaks, each, each.key if opening == "{" else key, depth + 1)
            for each in json_text.members(plain, member.value)
        ]
        return Node(key, line, tuple(inside) if opening == "{" else inside)
    typed = plain[member.value : member.end]
    return Node(key, line, json.loads(typed) if opening in '"n' else typed)


def _from_yaml(node: Any, key: str, line: int) -> Node:
    if isinstance(node, MappingNode):
        entries = (_from_yaml(value, str(name.value), name.start_mark.line + 1) for name, value in node.value)
        return Node(key, line, tuple(entries))
    if isinstance(node, SequenceNode):
        return Node(key, line, [_from_yaml(each, key, each.start_mark.line + 1) for each in node.value])
    return Node(key, line, None if str(node.tag).endswith(":null") else node.value)
