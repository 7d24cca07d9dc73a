"""For builds of Hermes whose `session_search` passes a `user_id` that their own `SessionDB` does not take."""

import ast
import functools
import inspect
from collections.abc import Callable
from importlib import import_module, util
from pathlib import Path
from typing import Any

_METHODS = ("search_messages", "list_sessions_rich")


def install(_ctx: Any) -> None:
    spec = util.find_spec("tools.session_search_tool")
    if spec is None or not spec.origin:
        return
    source = Path(spec.origin).read_text(encoding="utf-8")
    for name in _given_user_id(source):
        database = import_module("hermes_state").SessionDB
        method = getattr(database, name)
        parameters = inspect.signature(method, follow_wrapped=False).parameters.values()
        if not any(each.name == "user_id" or each.kind is each.VAR_KEYWORD for each in parameters):
            setattr(database, name, _without_user_id(method))


def _given_user_id(source: str) -> set[str]:
    """Give the methods that are called with it by name, or with `**` where the source mentions it."""
    if "user_id" not in source:
        return set()
    return {
        node.func.attr
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr in _METHODS
        and any(keyword.arg in ("user_id", None) for keyword in node.keywords)
    }


def _without_user_id(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, user_id: Any = None, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    return call
