"""A run's requests for approval: storing each for its caller and the owner, and passing the answer on to Hermes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from django.db import DatabaseError, transaction

from a2a.gateway.approval_queue import MARGIN_SECONDS, ApprovalQueue, RunRequest
from a2a.ledger import approvals, queries, transitions
from a2a.ledger.states import NotTaken
from a2a.ledger.states import State as TaskState
from a2a.models import Task
from hermesbridge import hermes
from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.hermes import features
from hermesbridge.lib import redaction
from hermesbridge.lib.nested import dig
from hermesbridge.lib.notifier import Notifier, listening
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval

logger = logging.getLogger(__name__)

REOPENING_SECONDS = 5
"""How long an answer waits for a server that has just started to follow its run again."""
UNSEEN = "Hermes asked while the bridge was not listening, so this can only be denied."

SendAnswer = Callable[[str, str], Awaitable[bool]]
"""It gives Hermes a choice and the request's `answer_id`, and says whether a request was waiting for it."""

_RIGHTS = ["Hermes runs it with all of its own rights. The bridge's roots and sandbox do not apply."]
_CUT = "The command is too long to be shown whole."

_tracked: dict[int, "RunApprovals"] = {}
_opened = Notifier()
_obeyed: set[str] = set()
"""The requests whose row in the owner's queue is being watched."""


async def answer(task: Task, approval_id: str, approve: bool, by: str) -> Task:
    """Pass an answer on to Hermes. Call it on the server's event loop. `by` goes in the timeline."""
    if queries.is_the_bridges(task.approval):
        cause = "This asks for more than the client itself may do, so only the owner can answer it."
        raise BridgeError("not_allowed", cause, "Give the user its url, and wait for the task.", status=403)
    with listening(_opened) as listener, suppress(TimeoutError):
        async with asyncio.timeout(REOPENING_SECONDS):
            while task.approval and task.pk not in _tracked:
                await listener.wait()
    if task.pk not in _tracked:
        raise _not_pending()
    if approve and task.cancel_requested:
        raise _not_pending()
    await _tracked[task.pk].answer(approval_id, approve, by)
    return await pools.database(queries.fresh, task)


@contextmanager
def track(task: Task, send: SendAnswer) -> Iterator["RunApprovals"]:
    tracked = _tracked[task.pk] = RunApprovals(task, send)
    _opened.notify()
    try:
        yield tracked
    finally:
        del _tracked[task.pk]
        tracked.close()


class RunApprovals:
    """The approvals of one run, for as long as it is followed."""

    def __init__(self, task: Task, send: SendAnswer) -> None:
        self._task, self._send = task, send
        self._queue = ApprovalQueue()
        left = None if queries.is_the_bridges(task.approval) else task.approval
        self._published: dict[str, Any] | None = {} if left else None  # What was left is stored afresh.
        self._timer: asyncio.Task[None] | None = None
        if left:
            self._queue.stream_held = False
            self._queue.requests = [self._unheard(datetime.fromisoformat(left["asked_at"]).timestamp(), left)]
        self._last = self._queue.open

    async def hear(self, event: dict[str, Any]) -> None:
        """Take in an event from the run's stream."""
        name, queue = event.get("event"), self._queue
        if name == "approval.request":
            queue.ask(event, time.time(), self._timeout(event))
        elif name == "approval.responded":
            count = event["resolved"] if isinstance(event.get("resolved"), int) else 1
            queue.responded(count, queue.now(), event.get("answer_id", ""))
        elif name == "tool.started":
            queue.tool_started()
        elif name == "tool.completed":
            queue.tool_ended()
        await self._publish()

    async def lose_stream(self) -> None:
        self._queue.stream_held = False
        await self._publish()

    async def polled(self, asked_at: float | None, request: dict[str, Any]) -> None:
        """Polling tells that Hermes is waiting, and since when. From 0.21 it also gives the request."""
        waiting = self._queue.requests
        if answer_id := request.get("answer_id"):
            waiting = [each for each in waiting if each.answer_id == answer_id]
            waiting = waiting or [RunRequest.of(request, time.time(), self._timeout(request))]
            waiting = [each for each in waiting if each.now() < each.lapses_at]
        elif asked_at is None:
            waiting = []
        else:
            waiting = [each for each in waiting if abs(each.asked_at - asked_at) < 1] or [self._unheard(asked_at, {})]
        self._queue.requests = waiting[:1]
        await self._publish()
        asked = self._queue.open
        if asked is None or asked.id in _obeyed:
            return
        if await pools.database(_reopen, asked):
            asked.in_doubt = True
            self._obey(asked)

    async def answer(self, approval_id: str, approve: bool, by: str) -> None:
        request = self._queue.open
        if request is None or request.id != approval_id:
            raise _not_pending()
        if approve and request.now() >= (self._queue.approve_by(request) or 0):
            raise BridgeError(
                "approval_expired",
                "It is no longer certain that a yes would reach this command, so none was sent.",
                "Deny it or let it lapse, then ask Hermes to try again.",
                status=409,
            )
        request.answered = True
        state: State | None = State.UNCONFIRMED
        try:
            try:
                await pools.database(store_answer, request, by, approve=approve)
            except DatabaseError as error:  # A full disk must not hold up the answer.
                logger.warning("The answer to %s goes to Hermes unrecorded: %s", request.id, error)
            if not await self._send("once" if approve else "deny", request.answer_id):
                state, by = State.LAPSED, ""
                raise _not_pending()
            state = State.APPROVED if approve else State.DENIED
        except NotTaken as refusal:
            request.answered, state = False, None
            await pools.database(sources.hand_back, request.id, refusal.message)
            raise
        finally:
            if state:
                await pools.database(store_ending, self._task, request, state, by, approve=approve)
            await self._publish()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _unheard(self, asked_at: float, known: dict[str, Any]) -> RunRequest:
        """`known` is what the task showed of it when the last server stopped."""
        lapses_at = asked_at + self._timeout(known)
        request = RunRequest(known.get("command", ""), known.get("description", UNSEEN), asked_at, lapses_at)
        request.id, request.answer_id = known.get("approval_id", request.id), known.get("request_id", "")
        request.whole = bool(known.get("approve_by"))
        return request

    def _timeout(self, request: dict[str, Any]) -> int:
        """Read the timeout as Hermes does: afresh for each request, and with its default for anything unusable."""
        with suppress(BridgeError, TypeError, ValueError, OverflowError):
            config = hermes.config(hermes.home_of(self._task.conversation.profile))
            return max(0, min(int(dig(config, "approvals", "timeout")), 365 * 86_400))
        return features.default_approval_seconds(request)

    async def _publish(self) -> None:
        request, before = self._queue.open, self._published
        approval = None if request is None else self._describe(request)
        if approval == before:
            return
        last, self._last, self._published = self._last, request, approval
        is_new = request is not last
        replaced = last if is_new else None
        if replaced and not replaced.answered:
            await pools.database(store_ending, self._task, replaced, State.LAPSED)
        if request and is_new:
            self._timer = self._timer or asyncio.create_task(self._drop_lapsed())
        if approval is self._published:  # Else a later one was written meanwhile.
            queued = await pools.database(store_request, self._task, request, approval, is_new)
            if request and queued:
                self._obey(request)

    def _obey(self, request: RunRequest) -> None:
        if request.id not in _obeyed:
            _obeyed.add(request.id)
            supervisor.spawn(_obey_the_queue(self._task, request.id))

    async def _drop_lapsed(self) -> None:
        # Hermes says nothing when a request lapses inside a tool that goes on running.
        while self._queue.stream_held:
            await asyncio.sleep(MARGIN_SECONDS)
            self._queue.drop_lapsed(self._queue.now())
            await self._publish()

    def _describe(self, request: RunRequest) -> dict[str, Any]:
        deadline = self._queue.approve_by(request)
        return {
            "approval_id": request.id,
            "command": request.command,
            "description": request.description,
            "asked_at": datetime.fromtimestamp(request.asked_at, UTC).isoformat(),
            "approve_by": deadline and datetime.fromtimestamp(deadline, UTC).isoformat(),
        } | ({"request_id": request.answer_id} if request.answer_id else {})


@transaction.atomic
def store_request(task: Task, request: RunRequest | None, shown: dict[str, Any] | None, is_new: bool) -> bool:
    """Store the request that is open now, and say whether there is one. `shown` is what the task's caller sees."""
    event = detail = ""
    if request and is_new:
        event, detail = "approval_requested", f"{request.description}: {redaction.command_line(request.command)}"
    transitions.show_approval(task, shown, event, detail)
    now = Task.objects.select_related("conversation__client").defer("result").get(pk=task.pk)
    if not request or not shown:
        return False
    if now.state != TaskState.WORKING:
        return False
    approve_by = shown["approve_by"] and datetime.fromisoformat(shown["approve_by"])
    if not Approval.objects.filter(public_id=request.id).update(approve_by=approve_by):
        approval = Approval(
            public_id=request.id,
            source=Approval.HERMES,
            client=str(now.conversation.client or now.holder),
            command=request.command,
            reason=request.description if request.whole else clip(f"{_CUT} {request.description}", 1000),
            rights=_RIGHTS,
            outlives_server=True,
            asked_at=datetime.fromtimestamp(request.asked_at, UTC),
            approve_by=approve_by,
            lapses_at=datetime.fromtimestamp(request.lapses_at, UTC),
        )
        sources.name_task(approval, task.public_id, now.title, now.project_path)
        sources.name_app(approval, now.oauth_grant_id)
        sources.ask(approval)
    return True


def store_answer(request: RunRequest, by: str, *, approve: bool) -> None:
    """Record that an answer is about to be sent, so that the next server knows that Hermes may have it."""
    row = Approval.objects.filter(public_id=request.id, state=State.WAITING)
    row.update(state=State.ANSWERING, **_answer_fields(by, approve))


@transaction.atomic
def store_ending(task: Task, request: RunRequest, state: State, by: str = "", *, approve: bool = False) -> None:
    """Record how a request ended. One whose answer may have arrived has not lapsed, since its command may have run."""
    was_answered = request.in_doubt or Approval.objects.filter(public_id=request.id, state=State.UNCONFIRMED).exists()
    if state == State.LAPSED and was_answered:
        state = State.UNCONFIRMED
    sources.close(request.id, state, **(_answer_fields(by, approve) if by else {}))
    if task.approval and task.approval["approval_id"] == request.id:
        transitions.show_approval(task, None)
    approvals.note_ending(task, request.id, request.command, state, by)


async def _obey_the_queue(task: Task, approval_id: str) -> None:
    """Pass on the owner's answer. It ends by itself, so that the run's end cannot cut an answer short."""
    try:
        while (given := await sources.next_answer(approval_id)).is_open:
            try:
                task = await pools.database(queries.fresh, task)
                await answer(task, approval_id, given.choice != Choice.DENY, given.answered_by)
            except BridgeError as error:
                await pools.database(sources.hand_back, approval_id, error.message)
    finally:
        _obeyed.discard(approval_id)


def _not_pending() -> BridgeError:
    return BridgeError(
        "approval_not_pending",
        "Hermes is not waiting for that approval: it was answered, or has lapsed.",
        "Look at the task again.",
        status=409,
    )


def _reopen(request: RunRequest) -> bool:
    """Let an answer that a stop cut off be passed on again, since Hermes still waits. Say whether there was one."""
    row = Approval.objects.filter(public_id=request.id, state=State.UNCONFIRMED)
    return row.exists() and bool(row.update(state=State.WAITING, note="", ended_at=None))


def _answer_fields(by: str, approve: bool) -> dict[str, str]:
    return {"answered_by": by, "choice": Choice.ONCE if approve else Choice.DENY}
