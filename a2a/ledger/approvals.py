"""What a task shows of the owner's approvals: the request that waits, and in its timeline how each one ended."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from a2a.ledger import queries, transitions
from a2a.models import Task
from hermesbridge.approvals import queue, sources
from hermesbridge.approvals.queue import State
from hermesbridge.background import pools
from hermesbridge.lib import redaction
from hermesbridge.lib.notifier import listening
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval

_EVENTS = {
    State.APPROVED: "approval_granted",
    State.DENIED: "approval_denied",
    State.LAPSED: "approval_lapsed",
    State.UNCONFIRMED: "approval_unconfirmed",
}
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
    """Give a request as its task shows it. `source` sets it apart from a request of Hermes's own."""
    return {
        "approval_id": approval.public_id,
        "source": approval.source,
        "command": clip(redaction.command_line(approval.command), MAX_SHOWN_CHARACTERS),
        "description": approval.reason,
        "url": queue.url_of(approval),
        "asked_at": approval.asked_at.isoformat(),
        "approve_by": approval.lapses_at.isoformat(),
    }


def note_ending(task: Task, approval_id: str, command: str, state: State, by: str) -> None:
    """Put how a request ended in its task's timeline. To its caller, one that was withdrawn has lapsed."""
    if state == State.WITHDRAWN:
        state = State.LAPSED
    transitions.note(task, _EVENTS[state], f"By {by}." if by else "")
    if state in (State.DENIED, State.LAPSED):
        _tell_caller(task, approval_id, command, state)


def still_runs(task: Task) -> bool:
    return Task.objects.with_hermes().filter(pk=task.pk, cancel_requested=False).exists()


@transaction.atomic
def withdraw_all(task: Task) -> None:
    """Withdraw what waits for a task that is over, and end each yes that was to stand while it ran."""
    own = _asked_for(task)
    for approval_id in own.filter(state=State.WAITING).values_list("public_id", flat=True):
        sources.withdraw(approval_id, TASK_ENDED)
    own.exclude(stands_until=None).update(stands_until=None)


def close_requests_of(task: Task, **_: Any) -> None:
    """Close the record of a task's requests when the task ends."""
    since = Approval.objects.filter(asked_at__gte=task.created_at, links__bridge_task_id=task.public_id)
    if asked := list(since.order_by("asked_at").only("public_id", "state", "command")):
        _note_cut_off(task, [each.state for each in asked].count(State.UNCONFIRMED))
        _withdraw(task, asked[-1])


def clear_after_restart() -> None:
    """A call that waited was cut with the last server, and its request withdrawn."""
    Task.objects.with_hermes().filter(approval__has_key="source").update(approval=None)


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


def _asked_for(task: Task) -> QuerySet[Approval]:
    since = Approval.objects.filter(asked_at__gte=task.created_at).exclude(source=Approval.HERMES)
    return since.filter(links__bridge_task_id=task.public_id).order_by("id")


def _note_cut_off(task: Task, unconfirmed: int) -> None:
    """Add to the timeline each answer that a stop cut off after its request had left the task."""
    event = _EVENTS[State.UNCONFIRMED]
    for _ in range(unconfirmed - task.events.filter(name=event).count()):
        transitions.note(task, event)


def _withdraw(task: Task, last: Approval) -> None:
    if last.state not in (State.WAITING, State.LAPSED):
        return
    sources.withdraw(last.public_id, TASK_ENDED)
    _tell_caller(task, last.public_id, last.command, State.LAPSED)


def _tell_caller(task: Task, approval_id: str, command: str, state: State) -> None:
    kept = clip(redaction.command_line(command), 300)
    transitions.note_refusal(task, {"approval_id": approval_id, "command": kept, "outcome": state.value})
