"""Which task's turn this thread is working for.

Each profile, and each reload, has its own copy of the plugin's modules, so the answer is kept outside them.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module, util
from types import ModuleType
from typing import Any

from .terms import Terms

_shared: Any = sys.modules.setdefault("hermesbridge_turns", ModuleType("hermesbridge_turns"))
_terms: ContextVar[Terms | None] = vars(_shared).setdefault("terms", ContextVar("terms", default=None))


def current() -> Terms | None:
    return _terms.get() or getattr(_shared, "of_the_process", None)


def confined() -> Terms | None:
    terms = current()
    if terms and terms.confined:
        return terms
    return None


@contextmanager
def under(terms: Terms | None) -> Iterator[None]:
    before = _terms.set(terms)
    try:
        yield
    finally:
        _terms.reset(before)


def bind_the_process(terms: Terms) -> None:
    _shared.of_the_process = terms


def may_be_the_gateway() -> bool:
    """The gateway is slow to import, so Hermes's other commands are spared that."""
    return "gateway" in sys.argv or "gateway.platforms.base" in sys.modules


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Have `around(stock, ...)` called in place of one of Hermes's functions, once. Raise if Hermes lacks it."""
    stock = getattr(owner, name)
    if getattr(stock, "hermesbridge_turns", False):
        return

    @functools.wraps(stock)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(stock, *args, **kwargs)

    vars(wrapper)["hermesbridge_turns"] = True
    setattr(owner, name, wrapper)


def wrap_if_there(module_name: str, name: str, around: Callable[..., Any]) -> None:
    module = import_module(module_name) if util.find_spec(module_name) else None
    if hasattr(module, name):
        wrap(module, name, around)
