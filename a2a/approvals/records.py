"""Storing a run's request: on its task for the caller, and in the owner's queue."""

from datetime import UTC, datetime
from typing import Any

from django.db import transaction
from django.dispatch import receiver

from a2a.approvals.mirror import Request
from a2a.ledger import notifications, transitions
from a2a.ledger.states import State as TaskState
from a2a.models import Task
from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.lib import redaction
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval

_RIGHTS = ["Hermes runs it with all of its own rights. The bridge's roots and sandbox do not apply."]
_CUT = "The command is too long to be shown whole."
_EVENTS = {
    State.APPROVED: "approval_granted",
    State.DENIED: "approval_denied",
    State.LAPSED: "approval_lapsed",
    State.UNCONFIRMED: "approval_unconfirmed",
}


@transaction.atomic
def show(task: Task, request: Request | None, shown: dict[str, Any] | None, is_new: bool) -> bool:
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


def note_answer(request: Request, by: str, *, approve: bool) -> None:
    """Record that an answer is about to be sent, so that the next server knows that Hermes may have it."""
    row = Approval.objects.filter(public_id=request.id, state=State.WAITING)
    row.update(state=State.ANSWERING, **_answer(by, approve))


def reopen(request: Request) -> bool:
    """Let an answer that a stop cut off be passed on again, since Hermes still waits. Say whether there was one."""
    row = Approval.objects.filter(public_id=request.id, state=State.UNCONFIRMED)
    return row.exists() and bool(row.update(state=State.WAITING, note="", ended_at=None))


@transaction.atomic
def end(task: Task, request: Request, state: State, by: str = "", *, approve: bool = False) -> None:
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


@receiver(notifications.task_ended)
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
