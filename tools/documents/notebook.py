"""A Jupyter notebook of format 3 or 4."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from tools.documents import notation

MAX_OUTPUT_CHARACTERS = 10_000

_DATA_URL = re.compile(r"data:([\w.+/-]{1,100});base64,[A-Za-z0-9+/=]+")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TEXT_KINDS = ("text/plain", "text", "text/markdown", "text/html", "html")
_OLD_KINDS = ("text", "html", "latex", "png", "jpeg", "svg", "pdf", "json", "javascript")


def cells_of(notebook: dict[str, Any]) -> list[dict[str, Any]]:
    if "worksheets" in notebook:
        return [cell for sheet in notebook["worksheets"] for cell in sheet["cells"]]
    return list(notebook["cells"])


def source_key(cell: dict[str, Any]) -> str:
    return "input" if "input" in cell else "source"


def sources_of(cells: list[dict[str, Any]]) -> list[str]:
    return ["".join(cell.get(source_key(cell), "")).replace("\r\n", "\n") for cell in cells]


def has_in_a_cell(stored: str, text: str) -> bool:
    """Tell whether some JSON is a notebook, one of whose cells holds a text."""
    try:
        return any(text in source for source in sources_of(cells_of(json.loads(stored))))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


def lines(data: bytes) -> Iterator[str]:
    cells = cells_of(json.loads(data))
    for number, cell in enumerate(cells, 1):
        yield notation.heading("Cell", number, len(cells), cell["cell_type"])
        yield _joined(cell.get(source_key(cell), ""))
        for is_stream, outputs in groupby(cell.get("outputs", ()), lambda output: output["output_type"] == "stream"):
            if is_stream:
                yield "[Output]"
                yield _as_shown("".join(_joined(output.get("text", "")) for output in outputs))
                continue
            for output in outputs:
                yield from _result(output)


def _result(output: dict[str, Any]) -> Iterator[str]:
    forms = output.get("data") or {kind: output[kind] for kind in _OLD_KINDS if kind in output}
    kept = next((kind for kind in _TEXT_KINDS if kind in forms), "")
    others = ", ".join(kind for kind in forms if kind != kept)
    yield f"[Output. Left out: {others}]" if others else "[Output]"
    if kept:
        yield _as_shown(_joined(forms[kept]))
    elif output.get("traceback"):
        yield _as_shown("\n".join(output["traceback"]))
    elif "ename" in output:
        yield f"{output['ename']}: {output.get('evalue', '')}"


def _as_shown(output: str) -> str:
    """Keep the last drawing of each line that was redrawn, and both ends of a long output."""
    rows = (re.split("\r|\b+", row.rstrip("\r\b"))[-1] for row in _COLOUR.sub("", output).split("\n"))
    text = "\n".join(rows)
    if len(text) <= MAX_OUTPUT_CHARACTERS:
        return text
    half = MAX_OUTPUT_CHARACTERS // 2
    start, end = text[:half], text[-half:]
    # Whole lines are kept where there are any, so that no number is cut in two.
    start, end = start.rpartition("\n")[0] or start, end.partition("\n")[2].rstrip() or end
    return f"{start}\n{notation.OUTPUT_CUT}\n{end}"


def _joined(text: Any) -> str:
    return _DATA_URL.sub(r"data:\1;…", "".join(text))
