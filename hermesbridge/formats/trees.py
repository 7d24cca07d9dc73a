"""What the formats share: parsed data addressed by a path of keys."""

from typing import Any

from hermesbridge.lib.nested import MISSING, Keys

MAX_DEPTH = 50


class FormatError(ValueError):
    """The message never quotes the file, which may hold secrets."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.line = line


def invalid(cause: str, text: str, line: int | None) -> FormatError:
    """Make the error for bad syntax, naming what is hard to see in an editor.

    A parser may notice that only a line later.
    """
    near = "\n" + "\n".join(text.split("\n", line)[max(line - 2, 0) : line] if line else [])
    unseen = {"\n```": "the ``` lines around it", "\u00a0": "the no-break space on or above that line"}
    remedy = next((f". Remove {name}" for mark, name in unseen.items() if mark in near), "")
    return FormatError(cause + remedy, line)


def changed(tree: Any, keys: Keys, value: Any) -> Any:
    """Give a copy with the value at these keys."""
    if not keys:
        return value
    if tree is MISSING or tree is None:
        tree = {}
    if not isinstance(tree, dict):
        raise FormatError(f"the entry that should hold {keys[0]} is not a mapping")
    inner = changed(tree.get(keys[0], MISSING), keys[1:], value)
    return {key: each for key, each in (tree | {keys[0]: inner}).items() if each is not MISSING}


def line_start(text: str, index: int) -> int:
    return text.rfind("\n", 0, index) + 1


def line_end(text: str, index: int) -> int:
    """Say where the next line starts."""
    return text.find("\n", index) + 1 or len(text)
