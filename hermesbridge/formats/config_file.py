"""A configuration file's bytes, in the format that its name implies."""

import codecs
from functools import lru_cache
from pathlib import PurePath
from types import ModuleType
from typing import Any

from hermesbridge.formats import env_text, json_text, toml_text, trees, yaml_text
from hermesbridge.formats.trees import FormatError
from hermesbridge.lib import nested
from hermesbridge.lib.nested import Keys

_BY_SUFFIX = {".json": json_text, ".jsonc": json_text, ".toml": toml_text, ".yaml": yaml_text}


def _format(name: str) -> ModuleType:
    return _BY_SUFFIX.get(PurePath(name).suffix, env_text)


def _decode(data: bytes) -> str:
    """Decode a file as the program that owns it does, which takes nothing but UTF-8."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError("this is not UTF-8", data.count(b"\n", 0, error.start) + 1) from None


@lru_cache(maxsize=4)
def load(name: str, data: bytes) -> dict[str, Any]:
    """Do not change the result: each edit asks for it several times, and YAML is slow to parse."""
    try:
        tree = _format(name).load(_decode(data))
    except FormatError:
        raise
    except (ValueError, TypeError, RecursionError):
        raise FormatError("it holds a value that cannot be read") from None
    if not isinstance(tree, dict):
        raise FormatError("it does not hold a mapping")
    return tree


def put(name: str, data: bytes, keys: Keys, value: Any) -> bytes:
    """Give the file with this entry set or removed. The result is read back, and refused if anything else differs."""
    tree = load(name, data)
    if nested.get(tree, keys) == value:
        return data
    expected, text = trees.changed(tree, keys, value), _decode(data)
    ending = next((each for each in ("\r\n", "\r") if each in text and "\n" not in text.replace(each, "")), "\n")
    try:
        text = _format(name).put(text.replace(ending, "\n"), keys, value)
        result: bytes = text.replace("\n", ending).encode()
        if _comparable(load(name, result), keys) == _comparable(expected, keys):
            return codecs.BOM_UTF8 + result if data.startswith(codecs.BOM_UTF8) else result
    except (ValueError, TypeError, RecursionError):
        pass
    raise FormatError(f"{'.'.join(keys)} cannot be changed without changing something else, such as an alias of it")


def _comparable(tree: Any, keys: Keys) -> Any:
    # A TOML table that was only implied goes with its last entry. NaN, which equals nothing, compares as text.
    for depth in range(len(keys) - 1, 0, -1):
        if nested.get(tree, keys[:depth]) == {}:
            tree = trees.changed(tree, keys[:depth], nested.MISSING)
    return _without_nan(tree)


def _without_nan(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _without_nan(value) for key, value in tree.items()}
    return "nan" if tree != tree else tree
