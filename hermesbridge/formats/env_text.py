"""A `.env` file: one level of keys, whose values are text."""

import io
import json
import re
from typing import Any

from dotenv.parser import parse_stream

from hermesbridge.formats.trees import FormatError
from hermesbridge.lib.nested import MISSING, Keys


def load(text: str) -> Any:
    values = {}
    for binding in parse_stream(io.StringIO(text)):
        if binding.error:
            blank_lines = _leading_space(binding.original.string).count("\n")
            raise FormatError("this is not NAME=VALUE", binding.original.line + blank_lines)
        if binding.key:
            values[binding.key] = binding.value or ""
    return values


def put(text: str, keys: Keys, value: Any) -> str:
    [name] = keys
    line = ""
    if value is not MISSING:
        plain = re.fullmatch(r"[-A-Za-z0-9_./:]*", value)
        line = f"{name}={value if plain else json.dumps(value, ensure_ascii=False)}\n"
    kept, found = [], False
    for binding in parse_stream(io.StringIO(text)):
        piece = binding.original.string
        kept.append(_leading_space(piece) + line if binding.key == name else piece)
        found |= binding.key == name
    if not found:
        kept.append(line if text.endswith("\n") or not text else "\n" + line)
    return "".join(kept)


def _leading_space(piece: str) -> str:
    return piece[: len(piece) - len(piece.lstrip())]
