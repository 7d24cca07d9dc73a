"""Refusing YAML that would take far more time or memory than its size suggests."""

from typing import Any

from ruamel.yaml.composer import Composer
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import ScalarNode

from hermesbridge.formats.trees import MAX_DEPTH, FormatError

MAX_VALUES = 20_000
MAX_DIGITS = 1000
_CHARACTERS_A_VALUE = 100


class BoundedComposer(Composer):
    """An alias counts as all that it stands for, and a long text as several values."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._level = self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.parser.peek_event(), self._values
        line = event.start_mark.line + 1
        if self._level > MAX_DEPTH:
            raise FormatError("it is nested too deeply", line)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if not isinstance(event, AliasEvent):
            self._values += 1 + _length(node, line) // _CHARACTERS_A_VALUE
            self._sizes[id(node)] = self._values - before
        elif id(node) in self._sizes:
            self._values += self._sizes[id(node)]
        else:
            raise FormatError("this alias is inside what it stands for", line)
        if self._values > MAX_VALUES:
            raise FormatError(f"it holds over {MAX_VALUES:,} values, with its aliases spelled out", line)
        return node


def _length(node: Any, line: int) -> int:
    length = len(node.value) if isinstance(node, ScalarNode) else 0
    if length > MAX_DIGITS and str(node.tag).endswith((":int", ":float")):
        raise FormatError("it holds a number that is too long", line)
    return length
