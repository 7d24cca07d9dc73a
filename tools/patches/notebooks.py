"""Replacing text in a notebook's cells, as `read` shows them. All other bytes of its JSON stay."""

import io
import json
import re

from hermesbridge.errors import BridgeError
from tools.documents import notebook
from tools.patches import matcher
from tools.patches.edits import Replacement

_SOURCE_KEY = re.compile(r'"(?:source|input)"\s*:\s*')


def replaced(name: str, text: str, wanted: Replacement, most_added: int) -> str | None:
    """Give the notebook's new JSON, or None if it is no notebook or no cell has the old text."""
    old, new = wanted.old.replace("\r\n", "\n"), wanted.new.replace("\r\n", "\n")
    if not notebook.has_in_a_cell(text, old):
        return None
    whole = json.loads(text)
    cells = notebook.cells_of(whole)
    sources = notebook.sources_of(cells)
    holding = [index for index, source in enumerate(sources) if old in source]
    first = sources[holding[0]]
    if not wanted.every and (len(holding) > 1 or first.find(old) != first.rfind(old)):
        cause = f"old occurs more than once in {name}, in cells {matcher.line_numbers(holding)}. Nothing was changed."
        raise BridgeError("ambiguous_hunk", cause, "Add text from around the one you mean, or set all.", status=409)
    if sum(source.count(old) for source in sources) * (len(new) - len(old)) > most_added:
        raise BridgeError("too_large", f"That would add over 10 MiB to {name}.", "Use a command.", status=413)

    pieces, done = [], 0
    keys, decoder = _SOURCE_KEY.finditer(text), json.JSONDecoder()
    escapes = text.isascii() and re.search(r"\\u(?!00[0-7])", text) is not None
    for index in holding:
        cell, key = cells[index], notebook.source_key(cells[index])
        for found in keys:
            stored, end = decoder.raw_decode(text, found.end())
            if stored == cell[key]:
                source = sources[index].replace(old, new)
                cell[key] = source if isinstance(stored, str) else io.StringIO(source, newline="\n").readlines()
                pieces += [text[done : found.end()], _spelled_like(text[found.end() : end], cell[key], escapes)]
                done = end
                break
    result = "".join([*pieces, text[done:]])
    if json.dumps(json.loads(result)) != json.dumps(whole):
        cause = f"{name} has a copy of that cell in its metadata, so nothing was changed."
        raise BridgeError("ambiguous_hunk", cause, "Read and edit its JSON, with encoding=utf-8.", status=409)
    return result


def _spelled_like(stored: str, source: str | list[str], escapes: bool) -> str:
    layout = re.fullmatch(r'\[(\s*\n\s*)".*"(\s*)\]', stored, re.DOTALL)
    if layout is None or not source:
        return json.dumps(source, ensure_ascii=escapes)
    rows = (layout[1] + json.dumps(row, ensure_ascii=escapes) for row in source)
    return f"[{','.join(rows)}{layout[2]}]"
