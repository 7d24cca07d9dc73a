"""Reading nested dictionaries and lists, such as parsed JSON, by a path of keys."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

Keys = Sequence[str]


class _Missing(Enum):
    MISSING = "missing"


MISSING = _Missing.MISSING
"""An entry that is absent, as opposed to null. Putting it removes the entry."""


def get(tree: Any, keys: Keys) -> Any:
    for key in keys:
        tree = tree.get(key, MISSING) if isinstance(tree, dict) else MISSING
    return tree


def dig(tree: Any, *keys: str) -> Any:
    """Give the value at these keys, or None if it is absent or null."""
    value = get(tree, keys)
    return None if value is MISSING else value


def listed(tree: Any, *keys: str) -> list[Any]:
    """Give the list at these keys. Anything else counts as an empty one."""
    items = get(tree, keys)
    return items if isinstance(items, list) else []
