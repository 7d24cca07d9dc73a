"""Putting an approval to the user of the calling client, in that client's own prompt, where the owner allows it.

A tool returns a `PromptQuestion`. The client shows it and makes the same call again, and the tool then passes on the
answer. Only MCP from revision 2026-07-28 can do this, and only for a client that says it can show a form.

A question's state is a random key to a record here. It works once, for that client, on a repeat of that very call.
"""

import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from hermesbridge.approvals import queue
from hermesbridge.approvals.queue import Choice
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate.arguments import Arguments
from hermesbridge.lib import visible
from hermesbridge.models import Approval, Client
from hermesbridge.storage import config_cache

MAX_CHARACTERS = 2000
MAX_LINES = 30
"""A longer command is left to the admin and the terminal, since a client's prompt may not show all of it."""
MAX_REMEMBERED = 1000
# Codex accepts a form that has no fields by itself, when it runs with full access.
_FORM = {"allow": {"type": "boolean", "title": "Allow it once", "default": True}}


@dataclass(frozen=True)
class PromptQuestion:
    message: str
    state: str
    """What the client sends back with the answer. It can forge or repeat this, so the tool must check it."""
    fields: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The JSON schema of each field of the form. With none, the user only accepts or declines."""


@dataclass(frozen=True)
class PromptAnswer:
    state: str
    action: Literal["accept", "decline", "cancel"]
    """`cancel` means that no choice was made, as when a client runs with nobody present."""
    content: Mapping[str, Any] = field(default_factory=dict)


_request: ContextVar[tuple[bool, PromptAnswer | None]] = ContextVar("elicitation", default=(False, None))


def can_ask() -> bool:
    """Tell whether the tool that is running may return a `PromptQuestion`."""
    return _request.get()[0]


def answer_in_call() -> PromptAnswer | None:
    """Give the answer that came with this call, if it repeats one that returned a `PromptQuestion`."""
    return _request.get()[1]


@contextmanager
def during_call(*, can_ask: bool, answer: PromptAnswer | None = None) -> Iterator[None]:
    """Tell the tools that are called inside what the request allows, and what it brought."""
    earlier = _request.set((can_ask, answer))
    try:
        yield
    finally:
        _request.reset(earlier)


@dataclass(frozen=True)
class _OpenQuestion:
    client_id: int
    call: Arguments
    approval_id: str


_open_questions: dict[str, _OpenQuestion] = {}


@config_cache.cached
def _trusted() -> frozenset[int]:
    return frozenset(Client.objects.filter(ask_in_client=True).values_list("pk", flat=True))


def _may_be_asked(caller: Caller) -> bool:
    return can_ask() and caller.id in _trusted()


def question(caller: Caller, call: Arguments, approval: Approval) -> PromptQuestion | None:
    """Give the question for a tool to return, unless this request cannot be put to this client."""
    command = visible.revealed(approval.diff or approval.command)
    if len(command) > MAX_CHARACTERS or command.count("\n") >= MAX_LINES:
        return None
    if not _may_be_asked(caller):
        return None
    if approval.choice or not approval.can_approve:
        return None
    state = secrets.token_urlsafe(24)
    _open_questions[state] = _OpenQuestion(caller.id, call, approval.public_id)
    if len(_open_questions) > MAX_REMEMBERED:
        del _open_questions[next(iter(_open_questions))]
    where = f" in {visible.one_line(approval.folder)}" if approval.folder else ""
    quoted = "\n".join(f"| {line}" for line in command.split("\n"))
    terms = visible.one_line(" ".join([approval.reason, *approval.rights]))
    return PromptQuestion(f"{approval.asker} asks to {approval.verb} this{where}:\n\n{quoted}\n\n{terms}", state, _FORM)


async def question_about(caller: Caller, call: Arguments, link: str, ids: Collection[str]) -> PromptQuestion | None:
    """Give the question for a request that waits and has a `link` to one of these records of the caller's."""
    if not _may_be_asked(caller):
        return None
    own = queue.waiting().filter(choice="", **{f"links__{link}__in": ids})
    for approval in await pools.lookups(lambda: list(own)):
        if found := question(caller, call, approval):
            return found
    return None


async def pass_on_answer(caller: Caller, call: Arguments) -> Approval | None:
    """Give the queue the answer that came with this call, if one did. Anything but a plain yes is a no."""
    if (answer := answer_in_call()) is None:
        return None
    asked = _open_questions.get(answer.state)
    if asked is None or (asked.client_id, asked.call) != (caller.id, call):
        cause = "This answer is to no question that is open for this call, so nothing was done."
        raise BridgeError("approval_not_pending", cause, "Call again without it.", status=409)
    del _open_questions[answer.state]
    yes = answer.action == "accept" and answer.content.get("allow", True) is True
    by = f"the prompt of {caller.name}"
    if answer.action == "cancel":
        by += ", which was dismissed"
    if caller.id in _trusted():
        with suppress(BridgeError):  # The owner was quicker, or it has lapsed. The tool goes on to tell which.
            await pools.storing(queue.answer, asked.approval_id, Choice.ONCE if yes else Choice.DENY, by)
    return await pools.database(queue.find, asked.approval_id)
