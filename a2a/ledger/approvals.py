"""A copy of one run's queue of approval requests, kept from its events.

Before 0.21, an answer names no request: Hermes gives it to the oldest that waits. There, a yes is safe only while the
copy is certainly right about which that is.

Storing a run's request: on its task for the caller, and in the owner's queue.

Showing on a task what the bridge has asked the owner for it.
"""

import secrets
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from django.db import transaction
from django.db.models import QuerySet

from a2a.ledger import queries, transitions
from a2a.ledger.states import State as TaskState
from a2a.models import Task
from hermesbridge.approvals import queue, sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools
from hermesbridge.lib import redaction
from hermesbridge.lib.notifier import listening
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval

MARGIN_SECONDS = 5
"""This close to a request's timeout, on either side, Hermes may or may not still have it."""
MAX_COMMAND_CHARACTERS = 16_000
MAX_REQUESTS = 100


@dataclass
class RunRequest:
    command: str
    description: str
    asked_at: float
    lapses_at: float
    whole: bool = True
    """The command is shown in full."""
    answer_id: str = ""
    """Hermes's own name for it, where an answer can carry that."""
    answered: bool = False
    in_doubt: bool = False
    """An earlier server was passing on an answer to it when it stopped."""
    id: str = field(default_factory=lambda: f"ap-{secrets.token_hex(8)}")
    clock_offset: float = field(default_factory=lambda: time.time() - time.monotonic(), compare=False)

    def now(self) -> float:
        """Give the time to hold against its deadlines. Hermes's timeout runs on when the clock is set back."""
        return max(time.time(), time.monotonic() + self.clock_offset)

    @classmethod
    def of(cls, event: dict[str, Any], now: float, timeout: float) -> Self:
        stamp, command = event.get("timestamp"), str(event.get("command") or "")
        asked_at = stamp if isinstance(stamp, int | float) and 0 < stamp < now else now
        shown, description = clip(command, MAX_COMMAND_CHARACTERS), clip(str(event.get("description") or ""), 1000)
        whole = len(command) <= MAX_COMMAND_CHARACTERS
        return cls(shown, description, asked_at, asked_at + timeout, whole, event.get("answer_id", ""))


@dataclass
class ApprovalQueue:
    requests: list[RunRequest] = field(default_factory=list)
    stream_held: bool = True
    _in_doubt: bool = False
    _tools_running: int = 0

    @property
    def open(self) -> RunRequest | None:
        """The request that an answer would reach."""
        return self.requests[0] if self.requests and not self.requests[0].answered else None

    def now(self) -> float:
        return self.requests[0].now() if self.requests else time.time()

    def approve_by(self, request: RunRequest) -> float | None:
        """Give the time until which a yes is safe, if it is at all."""
        if request.answer_id:
            return request.lapses_at if request.whole else None
        safe = self.stream_held and request.whole and not self._in_doubt
        return request.lapses_at - MARGIN_SECONDS if safe else None

    def ask(self, event: dict[str, Any], now: float, timeout: float) -> None:
        if len(self.requests) >= MAX_REQUESTS:
            self._in_doubt = True
            return
        self.requests.append(RunRequest.of(event, now, timeout))

    def responded(self, count: int, now: float, answer_id: str = "") -> None:
        """Note that Hermes took an answer, the bridge's or anyone's."""
        if answer_id:
            self.requests = [request for request in self.requests if request.answer_id != answer_id]
            return
        self._in_doubt |= any(now > request.lapses_at - MARGIN_SECONDS for request in self.requests[:count])
        del self.requests[:count]

    def tool_started(self) -> None:
        self._tools_running += 1

    def tool_ended(self) -> None:
        """Note that a tool has ended.

        With none running, nothing can be waiting, whatever Hermes's timeout really is.
        """
        self._tools_running = max(self._tools_running - 1, 0)
        if not self._tools_running:
            self.requests.clear()
            self._in_doubt = False

    def drop_lapsed(self, now: float) -> None:
        self.requests = [request for request in self.requests if now < request.lapses_at + MARGIN_SECONDS]


_RIGHTS = ["Hermes runs it with all of its own rights. The bridge's roots and sandbox do not apply."]
_CUT = "The command is too long to be shown whole."
_EVENTS = {
    State.APPROVED: "approval_granted",
    State.DENIED: "approval_denied",
    State.LAPSED: "approval_lapsed",
    State.UNCONFIRMED: "approval_unconfirmed",
}


@transaction.atomic
def show(task: Task, request: RunRequest | None, shown: dict[str, Any] | None, is_new: bool) -> bool:
    """Store the request that is open now, and say whether there is one. `shown` is what the task's caller sees."""
    event = detail = ""
    if request and is_new:
        event, detail = "approval_requested", f"{request.description}: {redaction.command_line(request.command)}"
    transitions.show_approval(task, shown, event, detail)
    now = Task.objects.select_related("conversation__client").defer("result").get(pk=task.pk)
    if not (request and shown and now.state == TaskState.WORKING):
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
        sources.ask(approval)
    return True


def note_answer(request: RunRequest, by: str, *, approve: bool) -> None:
    """Record that an answer is about to be sent, so that the next server knows that Hermes may have it."""
    row = Approval.objects.filter(public_id=request.id, state=State.WAITING)
    row.update(state=State.ANSWERING, **_answer(by, approve))


def reopen(request: RunRequest) -> bool:
    """Let an answer that a stop cut off be passed on again, since Hermes still waits. Say whether there was one."""
    row = Approval.objects.filter(public_id=request.id, state=State.UNCONFIRMED)
    return row.exists() and bool(row.update(state=State.WAITING, note="", ended_at=None))


@transaction.atomic
def end(task: Task, request: RunRequest, state: State, by: str = "", *, approve: bool = False) -> None:
    """Record how a request ended. One whose answer may have arrived has not lapsed, since its command may have run."""
    was_answered = request.in_doubt or Approval.objects.filter(public_id=request.id, state=State.UNCONFIRMED).exists()
    if state == State.LAPSED and was_answered:
        state = State.UNCONFIRMED
    sources.close(request.id, state, **_answer(by, approve) if by else {})
    if task.approval and task.approval["approval_id"] == request.id:
        transitions.show_approval(task, None)
    note_ending(task, request.id, request.command, state, by)


def note_ending(task: Task, approval_id: str, command: str, state: State, by: str) -> None:
    """Put how a request ended in its task's timeline. To its caller, one that was withdrawn has lapsed."""
    state = State.LAPSED if state == State.WITHDRAWN else state
    transitions.note(task, _EVENTS[state], f"By {by}." if by else "")
    if state in (State.DENIED, State.LAPSED):
        _tell_caller(task, approval_id, command, state)


def settle(task: Task, **_: Any) -> None:
    """Close the record of a task's requests when the task ends."""
    since = Approval.objects.filter(asked_at__gte=task.created_at, links__bridge_task_id=task.public_id)
    if asked := list(since.order_by("asked_at").only("public_id", "state", "command")):
        _note_cut_off(task, sum(each.state == State.UNCONFIRMED for each in asked))
        _withdraw(task, asked[-1])


def _note_cut_off(task: Task, unconfirmed: int) -> None:
    """Add to the timeline each answer that a stop cut off after its request had left the task."""
    event = _EVENTS[State.UNCONFIRMED]
    for _ in range(unconfirmed - task.events.filter(name=event).count()):
        transitions.note(task, event)


def _withdraw(task: Task, last: Approval) -> None:
    if last.state not in (State.WAITING, State.LAPSED):
        return
    sources.withdraw(last.public_id, "Its task ended.")
    _tell_caller(task, last.public_id, last.command, State.LAPSED)


def _answer(by: str, approve: bool) -> dict[str, str]:
    return {"answered_by": by, "choice": Choice.ONCE if approve else Choice.DENY}


def _tell_caller(task: Task, approval_id: str, command: str, state: State) -> None:
    kept = clip(redaction.command_line(command), 300)
    transitions.note_refusal(task, {"approval_id": approval_id, "command": kept, "outcome": state.value})


TASK_ENDED = "Its task ended."
MAX_SHOWN_CHARACTERS = 2000


async def show_on_tasks() -> None:
    """Have each task show its request for as long as that waits, and then how it ended."""
    shown: dict[str, Task] = {}
    with listening(queue.changed) as listener:
        while True:
            shown = await pools.database(_bring_up_to_date, shown)
            await listener.wait(1 if shown else None)


def as_shown(approval: Approval) -> dict[str, Any]:
    """`source` sets it apart from a request of Hermes's own."""
    return {
        "approval_id": approval.public_id,
        "source": approval.source,
        "command": clip(redaction.command_line(approval.command), MAX_SHOWN_CHARACTERS),
        "description": approval.reason,
        "url": queue.url_of(approval),
        "asked_at": approval.asked_at.isoformat(),
        "approve_by": approval.lapses_at.isoformat(),
    }


def still_runs(task: Task) -> bool:
    return Task.objects.with_hermes().filter(pk=task.pk, cancel_requested=False).exists()


@transaction.atomic
def withdraw_all(task: Task) -> None:
    """Withdraw what waits for a task that is over, and end each yes that was to stand while it ran."""
    own = _asked_for(task)
    for approval_id in own.filter(state=State.WAITING).values_list("public_id", flat=True):
        sources.withdraw(approval_id, TASK_ENDED)
    own.exclude(stands_until=None).update(stands_until=None)


def clear_after_restart() -> None:
    """A call that waited was cut with the last server, and its request withdrawn."""
    Task.objects.with_hermes().filter(approval__has_key="source").update(approval=None)


def _asked_for(task: Task) -> QuerySet[Approval]:
    since = Approval.objects.filter(asked_at__gte=task.created_at).exclude(source=Approval.HERMES)
    return since.filter(links__bridge_task_id=task.public_id).order_by("id")


def _bring_up_to_date(shown: dict[str, Task]) -> dict[str, Task]:
    """Take the open requests that were seen last time, each with its task, and give those that are open now."""
    of_calls = Approval.objects.filter(state__in=sources.OPEN, outlives_server=False).exclude(task="")
    still_open = dict(of_calls.values_list("public_id", "links__bridge_task_id"))
    for approval_id in shown.keys() - still_open.keys():
        _show_ending(shown[approval_id], queue.find(approval_id))
    now = {approval_id: task for approval_id, task in shown.items() if approval_id in still_open}
    for approval_id in still_open.keys() - shown.keys():
        now[approval_id] = queries.for_listing().get(public_id=still_open[approval_id])
        _show_oldest(now[approval_id])
    return now


@transaction.atomic
def _show_oldest(task: Task) -> None:
    shown = Task.objects.values_list("approval", flat=True).get(pk=task.pk)
    oldest = _asked_for(task).filter(state=State.WAITING, choice="").first()
    if oldest is None and queries.is_the_bridges(shown):
        transitions.show_approval(task, None)
    elif oldest and oldest.public_id != (shown or {}).get("approval_id"):
        transitions.show_approval(task, as_shown(oldest), "approval_requested", f"{oldest.reason} See {oldest}.")


@transaction.atomic
def _show_ending(task: Task, approval: Approval) -> None:
    note_ending(task, approval.public_id, approval.command, State(approval.state), approval.answered_by)
    _show_oldest(task)
