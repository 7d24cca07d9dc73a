"""YAML, changed by splicing lines: a round trip through the parser would re-indent and re-quote the owner's file.

A file that would take far more time or memory than its size suggests is refused.
"""

import io
import json
import re
import textwrap
import warnings
from collections.abc import Callable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from hermesbridge.formats import trees
from hermesbridge.formats.trees import MAX_DEPTH, FormatError, line_end, line_start
from hermesbridge.lib.nested import MISSING, Keys, get

MAX_VALUES = 20_000
MAX_DIGITS = 1000
_CHARACTERS_A_VALUE = 100

_ALIAS = re.compile(r"\s*:\s*\*[^\s,\]}]+")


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


class _LastKeyWins(SafeConstructor):
    """Of two equal keys the last one counts, as it does in Hermes.

    People paste a second `plugins:` below the first, and this parser would keep the first.
    """

    def check_mapping_key(self, *_: Any, **__: Any) -> bool:
        return True


def load(text: str) -> Any:
    tree = _parse(YAML.load, text)
    return {} if tree is None else tree


def compose(text: str) -> Any:
    """Give the parser's nodes, which know where they are."""
    return _parse(YAML.compose, text)


def _parse(how: Callable[[YAML, str], Any], text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)  # As Hermes reads it: `yes` and `no` are booleans.
    yaml.allow_duplicate_keys = True
    yaml.Composer, yaml.Constructor = BoundedComposer, _LastKeyWins
    try:
        with warnings.catch_warnings(action="ignore"):
            return how(yaml, text)
    except YAMLError as error:
        problem, context = getattr(error, "problem_mark", None), getattr(error, "context_mark", None)
        # An unclosed quote or bracket, or a missing colon, is noticed only further on.
        mark = problem
        if context and "block" not in str(getattr(error, "context", "")):
            mark = context
        cause = "this is not valid YAML"
        if problem and text[problem.index : problem.index + 1] == "\t":
            cause += ". Use spaces in place of tabs"
        raise trees.invalid(cause, text, mark.line + 1 if mark else None) from None
    except FormatError:
        raise
    except Exception:  # A bad tag, escape or directive comes out of the parser as any of Python's own errors.
        raise FormatError("it holds a value that cannot be read") from None


def put(text: str, keys: Keys, value: Any) -> str:
    whole = trees.changed(load(text), keys, value)
    node = compose(text)
    if isinstance(node, MappingNode) and node.flow_style:
        return text[: node.start_mark.index] + _flow(whole) + text[node.end_mark.index :]
    if text and not text.endswith("\n"):
        text += "\n"
    if not isinstance(node, MappingNode):
        return text + _block(whole, 0)
    for depth, name in enumerate(keys, 1):
        wanted = get(whole, keys[:depth])
        pairs = [pair for pair in node.value if pair[0].value == name]
        if not pairs:
            after = line_end(text, _end(text, *node.value[-1]) - 1)
            return text[:after] + _block({name: wanted}, node.value[0][0].start_mark.column) + text[after:]
        key, child = pairs[-1]
        if not wanted or depth == len(keys):
            break
        if not isinstance(child, MappingNode) or not _is_block(text, key, child):
            break
        node = child
    start, end = line_start(text, key.start_mark.index), _end(text, key, child)
    if wanted is MISSING:
        return text[:start] + text[line_end(text, end - 1) :]
    holds_items = isinstance(wanted, dict | list) and bool(wanted)
    if _is_block(text, key, child):
        stays_a_list = isinstance(wanted, list) and isinstance(child, SequenceNode)
        if holds_items and stays_a_list:
            return _put_items(text, child, get(load(text), keys), wanted)
    elif not holds_items or _held_items(child):
        return f"{text[: key.end_mark.index]}: {_flow(wanted)}{text[end:]}"
    first, _, rest = _block({name: wanted}, key.start_mark.column).partition("\n")
    key_line = text[key.end_mark.index : line_end(text, key.end_mark.index)]
    comment = re.search(r"[ \t]+#[^\r\n]*", key_line)
    return f"{text[:start]}{first}{comment[0] if comment else ''}\n{rest}{text[line_end(text, end - 1) :]}"


def _held_items(node: Any) -> bool:
    return not isinstance(node, ScalarNode) and bool(node.value)


def _is_block(text: str, key: Any, node: Any) -> bool:
    return not (isinstance(node, ScalarNode) or node.flow_style or _ALIAS.match(text, key.end_mark.index))


def _end(text: str, key: Any, node: Any) -> int:
    """Just past a value's last character. The parser's own mark for a block runs on over the comments below it."""
    if key is not None:
        if alias := _ALIAS.match(text, key.end_mark.index):
            return alias.end()
        if isinstance(node, ScalarNode) and node.start_mark.index == node.end_mark.index:
            return text.index(":", key.end_mark.index) + 1
    if isinstance(node, ScalarNode) or node.flow_style:
        return len(text[: node.end_mark.index].rstrip())
    return _end(text, *node.value[-1]) if isinstance(node, MappingNode) else _end(text, None, node.value[-1])


def _put_items(text: str, node: Any, old: list[Any], new: list[Any]) -> str:
    """Items that stay keep their lines, and so their comments."""
    first = line_start(text, node.value[0].start_mark.index)
    column = max(text.find("-", first) - first, 0)
    lines, position, waiting = [], first, list(new)
    for item, each in zip(old, node.value, strict=True):
        start, end = line_start(text, each.start_mark.index), line_end(text, _end(text, None, each) - 1)
        lines.append(text[position:start])
        if item in waiting:
            while (added := waiting.pop(0)) != item:
                lines.append(_block([added], column))
            lines.append(text[start:end])
        position = end
    return text[:first] + "".join(lines) + "".join(_block([added], column) for added in waiting) + text[position:]


def _block(value: Any, column: int) -> str:
    return textwrap.indent(_dump(value, flow=False), " " * column)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return _dump(value, flow=True).strip()
    # Inside a list, since a scalar on its own is written as a whole document.
    return _dump([value], flow=True).strip()[1:-1]


def _dump(value: Any, *, flow: bool) -> str:
    yaml, out = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version = (1, 1)
    yaml.default_flow_style, yaml.width = flow, 100_000
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(json.loads(json.dumps(value, default=str)), out)
    return out.getvalue().partition("---")[2].lstrip(" \n")
