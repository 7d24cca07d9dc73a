"""Changes that wait for the owner. One is made as soon as it is approved, and a repeat of its call gets the result."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Protocol

from django.db import DatabaseError, transaction
from django.utils import timezone

from hermesbridge.approvals import queue, sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access, calls, client_prompt
from hermesbridge.gate.arguments import Arguments
from hermesbridge.gate.elicitation import Question
from hermesbridge.lib.notifier import listening
from hermesbridge.lib.text import clip
from hermesbridge.links import ids_in
from hermesbridge.models import Approval
from hermesbridge.storage import failures
from tools.access import switches
from tools.changes import describing, journal
from tools.changes.review import Unapproved
from tools.fs import disk

logger = logging.getLogger(__name__)

WAIT = timedelta(minutes=5)
CALL_SECONDS = 10
"""A call waits for the owner until it has lasted this long."""
MAX_WAITING = 4
MAX_UNCOLLECTED = 16
"""A client may have this many changes waiting, and this many answers that it has not fetched."""

Reply = dict[str, Any]
Switch = Callable[[Caller], None]


class Attempt(Protocol):
    """Makes a change under the journal's lock, or raises `Unapproved`."""

    def __call__(self, *, approved: str) -> Reply: ...


@dataclass(eq=False)
class _Request:
    caller: Caller
    call: Arguments
    approval: Approval
    results: dict[str, str | None]
    outcome: Reply | BridgeError | None = None
    settled: asyncio.Event = field(default_factory=asyncio.Event)


_requests: list[_Request] = []


async def make(caller: Caller, call: Arguments, attempt: Attempt) -> Reply | Question:
    """Make a change, asking the owner first if it needs that. A repeat of a call that asked goes on from there."""
    return await resume(caller, call) or await begin(caller, call, attempt, switches.may_patch, time.monotonic())


async def resume(caller: Caller, call: Arguments) -> Reply | None:
    """Answer a repeat of a call that has asked the owner. Any other call gets None."""
    began = time.monotonic()
    await client_prompt.pass_on_answer(caller, call)
    if not (request := _find(caller, call)):
        return None
    if isinstance(request.outcome, dict) and not await pools.quick(_still_stands, request):
        _forget(request)  # Its files have changed since, so this is a new wish.
        return None
    return await _collect(request, began)


async def begin(caller: Caller, call: Arguments, attempt: Attempt, switch: Switch, began: float) -> Reply | Question:
    """Try a change. `switch` raises once it is no longer allowed, and `began` is when its call did."""
    try:
        return await journal.pool(attempt, approved="")
    except Unapproved as unapproved:
        request = _find(caller, call) or await _ask(caller, call, unapproved, attempt, switch)
    calls.audit_entry().links["approval_id"] = request.approval.public_id
    if question := client_prompt.question(caller, call, request.approval):
        calls.audit_entry().detail = "It was put to the client's own prompt."
        return question
    return await _collect(request, began)


def _find(caller: Caller, call: Arguments) -> _Request | None:
    return next((each for each in _requests if _origin(each.caller) == _origin(caller) and each.call == call), None)


def _origin(caller: Caller) -> tuple[object, ...]:
    """Give what must be the same for two calls with the same arguments to mean the same."""
    return caller.id, caller.task_id, caller.grant_id, caller.cwd


def _forget(request: _Request) -> None:
    with suppress(ValueError):
        _requests.remove(request)


def _still_stands(request: _Request) -> bool:
    return all(disk.digest_of(path) == digest for path, digest in request.results.items())


async def _collect(request: _Request, began: float) -> Reply:
    entry, approval = calls.audit_entry(), request.approval
    entry.links["approval_id"] = approval.public_id
    while not (request.settled.is_set() or calls.hung_up()) and (left := began + CALL_SECONDS - time.monotonic()) > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(request.settled.wait(), min(left, 0.25))
    if request.outcome is None:
        entry.detail = "It waits for the owner."
        return {
            "approval": queue.for_client(approval),
            "note": f"Nothing is changed yet: the owner must approve it. {approval.reason} Give the user the url, "
            "then send this same call again to wait for the result.",
        }
    if not calls.hung_up():  # Or else the outcome waits for a call that can deliver it.
        _forget(request)
    if isinstance(request.outcome, BridgeError):
        raise request.outcome
    return request.outcome


async def _ask(caller: Caller, call: Arguments, unapproved: Unapproved, attempt: Attempt, switch: Switch) -> _Request:
    own = [each for each in _requests if each.caller.id == caller.id]
    if sum(each.outcome is None for each in own) >= MAX_WAITING:
        cause = f"{MAX_WAITING} of this client's patches wait for the owner, which is the most. Nothing was changed."
        raise BridgeError("too_many_approvals", cause, "Wait for one of them first.", retryable=True, status=429)
    for old in [each for each in own if each.outcome is not None][:-MAX_UNCOLLECTED]:
        _forget(old)
    names, lapses_at = describing.names(list(unapproved.results)), timezone.now() + WAIT
    approval = Approval(
        source=Approval.PATCH,
        client=caller.name,
        command=clip(f"a change to {names}", 2000),
        diff=unapproved.diff,
        reason=clip(f"Other programs run {names} unasked.", 1000),
        rights=["What those programs run has all of your rights, and no sandbox."],
        approve_by=lapses_at,
        lapses_at=lapses_at,
    )
    request = _Request(caller, call, approval, unapproved.results)
    _requests.append(request)
    try:
        await pools.database(transaction.atomic(sources.ask_for), caller, approval)
    except BaseException:
        _forget(request)
        raise
    supervisor.spawn(_see_through(request, attempt, unapproved.seal, switch))
    return request


async def _see_through(request: _Request, attempt: Attempt, seal: str, switch: Switch) -> None:
    approval_id = request.approval.public_id
    watcher = asyncio.create_task(_withdraw_once_forbidden(request, switch))
    try:
        while (answer := await sources.next_answer(approval_id)).is_open:
            if answer.choice == Choice.DENY:
                await failures.persist(sources.close, approval_id, State.DENIED)
            else:
                await _carry_out(request, attempt, seal)
        request.outcome = request.outcome or sources.refusal(answer, "nothing was changed")
    except asyncio.CancelledError:
        with suppress(DatabaseError):
            await pools.database(sources.withdraw, approval_id, "The bridge stopped.")
        raise
    finally:
        watcher.cancel()
        if request.outcome is None:
            _forget(request)
        request.settled.set()


async def _carry_out(request: _Request, attempt: Attempt, seal: str) -> None:
    approval = request.approval
    try:
        reply = await journal.pool(attempt, approved=seal)
    except Unapproved:
        note = "Its files are no longer as they were shown."
    except Exception as problem:
        if not isinstance(problem, BridgeError):
            logger.exception("%s could not be applied.", approval)
        error = failures.explain(problem)
        if error.retryable:
            why = f"{error.cause} Answer it again once that is no longer so."
            await failures.persist(sources.hand_back, approval.public_id, why)
            return
        note = f"It can no longer be applied as it was shown ({error.code})."
    else:
        request.outcome = reply
        await failures.persist(sources.close, approval.public_id, State.APPROVED, links=approval.links | ids_in(reply))
        return
    await failures.persist(sources.close, approval.public_id, State.WITHDRAWN, note)


async def _withdraw_once_forbidden(request: _Request, switch: Switch) -> None:
    with listening(supervisor.config_changed) as listener:
        while True:
            with suppress(DatabaseError):
                try:
                    access.require_admitted(request.caller)
                    switch(request.caller)
                except BridgeError as error:
                    await pools.database(sources.withdraw, request.approval.public_id, error.cause)
            await listener.wait(1)  # A task's end is no change of the configuration.
