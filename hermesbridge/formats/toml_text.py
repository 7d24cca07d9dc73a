import re
import tomllib
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from hermesbridge.formats import trees
from hermesbridge.formats.trees import MAX_DEPTH, FormatError
from hermesbridge.lib.nested import MISSING, Keys

# The parser's memory grows with the square of a key's parts.
_DEEP_KEY = re.compile(
    rf"""^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}""", re.MULTILINE
)


def load(text: str) -> Any:
    if deep := _DEEP_KEY.search(text):
        raise FormatError("it is nested too deeply", text.count("\n", 0, deep.start()) + 1)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Before Python 3.14, only its message has the line.
        named = re.search(r"at line (\d+)", str(error))
        line = int(named[1]) if named else text.rstrip().count("\n") + 1
        raise trees.invalid("this is not valid TOML", text, line) from None


def put(text: str, keys: Keys, value: Any) -> str:
    document = tomlkit.parse(text)
    table: Any = document
    key, *keys = keys
    while keys and key in table:
        table = table[key]
        key, *keys = keys
    if value is MISSING:
        del table[key]
    else:
        value = trees.changed({}, keys, value)
        table[key] = _inline(value) if isinstance(table, InlineTable) else value
    changed = tomlkit.dumps(document)
    # A table is added after an empty line, which would otherwise stay behind.
    return changed.removesuffix("\n") if changed.endswith("\n\n") and not text.endswith("\n\n") else changed


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(each) for key, each in value.items()})
    return table
