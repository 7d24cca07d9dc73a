"""Putting a question to the user of the client that is calling, in that client's own prompt.

A tool returns a `Question`. The client shows it and makes the same call again, and the tool then finds the `answer`.
Only MCP from revision 2026-07-28 can do this, and only for a client that says it can show a form.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Question:
    message: str
    state: str
    """What the client sends back with the answer. It can forge or repeat this, so the tool must check it."""
    fields: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The JSON schema of each field of the form. With none, the user only accepts or declines."""


@dataclass(frozen=True)
class Answer:
    state: str
    action: Literal["accept", "decline", "cancel"]
    """`cancel` means that no choice was made, as when a client runs with nobody present."""
    content: Mapping[str, Any] = field(default_factory=dict)


_request: ContextVar[tuple[bool, Answer | None]] = ContextVar("elicitation", default=(False, None))


def can_ask() -> bool:
    """Tell whether the tool that is running may return a `Question`."""
    return _request.get()[0]


def answer() -> Answer | None:
    """Give the answer that came with this call, if it repeats one that returned a `Question`."""
    return _request.get()[1]


@contextmanager
def during_call(*, can_ask: bool, answer: Answer | None = None) -> Iterator[None]:
    """Tell the tools that are called inside what the request allows, and what it brought."""
    earlier = _request.set((can_ask, answer))
    try:
        yield
    finally:
        _request.reset(earlier)
