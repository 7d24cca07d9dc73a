"""Noting the files in which Hermes puts the rest of a long result.

It tells the model to read them. They lie outside the roots, so only those that this very turn wrote may be read.
"""

from collections.abc import Callable
from typing import Any

from . import turns

_WRITERS = (
    *(("tools.web_tools", "_store_full_text"), ("tools.web_tools_truncate", "_store_full_text")),
    *(("tools.delegate_tool", "_spill_summary_to_file"), ("tools.delegate_tool_results", "_spill_summary_to_file")),
)
"""Each gives the path that it wrote. They have moved between versions."""


def attach() -> None:
    for module, name in _WRITERS:
        turns.wrap_if_there(module, name, _note_written)
    turns.wrap_if_there("tools.tool_result_storage", "_build_persisted_message", _note_announced)


def _note_written(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    path = stock(*args, **options)
    _note(path)
    return path


def _note_announced(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    _note(options.get("file_path") or args[-1])
    return stock(*args, **options)


def _note(path: object) -> None:
    terms = turns.confined()
    if terms and isinstance(path, str):
        terms.overflow_files.append(path)
