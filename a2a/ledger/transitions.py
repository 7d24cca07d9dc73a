"""Every change of a task's state. Each is a conditional update, so of two that race, one does nothing."""

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from a2a.ledger import attachments, events
from a2a.ledger.states import ACTIVE, FINAL, TRANSITIONS, NotTaken, Outcome, State
from a2a.models import Conversation, Task
from hermesbridge.lib.backoff import backoff
from hermesbridge.lib.text import clip

MAX_RESULT_CHARACTERS = 2_000_000
DETAIL_CHARACTERS = 500
MAX_REFUSALS = 5
ATTEMPTS_WHEN_DOWN = 3
PATIENCE = timedelta(minutes=10)
MAX_BACKOFF_SECONDS = 30
QUIET = timedelta(minutes=10)
"""How long a transcript must stand still before a task whose outcome is unknown lets later turns go."""
CLOCK_SLACK = timedelta(minutes=1)
TRANSCRIPTS = ("transcript", "conversation_store")
"""The sources that record what was said, and not how the turn ended."""

_LONG_DETAILS = {"approval_requested": 18_000}
"""The owner must be able to read the whole of a command that was approved."""
_FREE_NOTHING = ((State.QUEUED, State.SUBMITTED), (State.SUBMITTED, State.WORKING))
"""The dispatcher made these moves itself, and they let no other task go."""


def record_intent(task: Task, backend: str, transcript_mark: int | None, repeatable: Any = None) -> bool:
    """Claim a queued task for sending, and erase its prompt. The object in hand keeps the prompt.

    `repeatable` is what the backend needs to repeat the send safely. It is kept until Hermes has accepted the task.
    """
    sending: dict[str, Any] = {"backend": backend, "transcript_mark": transcript_mark, "repeatable_send": repeatable}
    sending |= {"project_entered": task.project_entered, "rights": task.rights}
    return _move(task, State.SUBMITTED, prompt="", instructions="", waiting_for="", **sending)


@transaction.atomic
def record_acceptance(task: Task, hermes_id: str) -> None:
    cleared: dict[str, Any] = {"error_code": "", "error_message": "", "held_until": None, "repeatable_send": None}
    if _move(task, State.WORKING, hermes_id=clip(hermes_id, 256), project_entered=task.project_entered, **cleared):
        _bind_conversation(task)


@transaction.atomic
def requeue(task: Task, refusal: NotTaken, backend: str) -> None:
    """Put back what Hermes did not take, or fail it past its deadline. `backend` is the one it was queued with."""
    now, attempts = timezone.now(), task.attempts + 1
    since = _waiting_since(task, refusal, now)
    while_down = task.attempts_while_down
    if not refusal.busy:
        while_down += 1
    is_worth_waiting_for = refusal.busy or refusal.expected_back
    if is_worth_waiting_for or task.patient:
        expired = now - since >= PATIENCE
    else:
        expired = while_down >= ATTEMPTS_WHEN_DOWN
    if Task.objects.filter(pk=task.pk, cancel_requested=True).exists():
        end(task, Outcome(State.CANCELED, stopped=True))
    elif expired:
        end(task, Outcome.failure(refusal))
    else:
        pause = refusal.retry_after or backoff(attempts, MAX_BACKOFF_SECONDS)
        _update(
            task,
            {State.QUEUED, State.SUBMITTED},
            State.QUEUED,
            refusal.message,
            state=State.QUEUED,
            prompt=task.prompt,
            instructions=task.instructions,
            backend=backend,
            transcript_mark=None,
            repeatable_send=None,
            project_entered=None,
            attempts=attempts,
            attempts_while_down=while_down,
            first_refused_at=since,
            next_attempt_at=min(now + timedelta(seconds=min(pause, PATIENCE.seconds)), since + PATIENCE),
            error_code=refusal.code,
            error_message=refusal.message,
        )


@transaction.atomic
def end(task: Task, outcome: Outcome) -> bool:
    """Make a task final, or `outcome_unknown`."""
    moved = _move(
        task,
        outcome.state,
        outcome.error_message,
        prompt="",
        instructions="",
        repeatable_send=None,
        result=clip(outcome.result, MAX_RESULT_CHARACTERS),
        result_source=outcome.source,
        error_code=outcome.error_code,
        error_message=clip(outcome.error_message, 2000),
        usage=outcome.usage,
        computation_stopped=outcome.stopped,
        approval=None,
        waiting_for="",
        next_attempt_at=None,
        held_until=timezone.now() + QUIET if outcome.state == State.OUTCOME_UNKNOWN else None,
    )
    if moved:
        task.refresh_from_db()
        if outcome.source:
            _bind_conversation(task)
        if outcome.state in FINAL:
            _release_files(task)
        events.task_ended.send(Task, task=task)
    return moved


@transaction.atomic
def request_cancel(task: Task, reason: str = "") -> None:
    """Record that a task is to stop.

    A task that Hermes cannot be asked about ends here. The dispatcher or recovery stops any other.
    """
    task.refresh_from_db()
    if task.state in FINAL or task.cancel_requested:
        return
    _update(task, {State(task.state)}, "cancel_requested", reason, cancel_requested=True)
    if task.state == State.QUEUED:
        end(task, Outcome(State.CANCELED, stopped=True))
    elif task.state == State.OUTCOME_UNKNOWN and not task.hermes_id:
        end(task, Outcome(State.CANCELED))


def show_approval(task: Task, approval: dict[str, Any] | None, event: str = "", detail: str = "") -> None:
    _update(task, set(ACTIVE), event, detail, approval=approval)


def note(task: Task, event: str, detail: str = "") -> None:
    """Add a line to the timeline."""
    task.events.create(name=event, detail=clip(detail, _LONG_DETAILS.get(event, DETAIL_CHARACTERS)))


@transaction.atomic
def note_refusal(task: Task, entry: dict[str, str]) -> None:
    """Record a command that Hermes was not allowed to run. A request may also lapse just as its task ends."""
    task.refresh_from_db(fields=["refused_approvals"])
    if any(told["approval_id"] == entry["approval_id"] for told in task.refused_approvals):
        return
    task.refused_approvals, task.updated_at = [*task.refused_approvals, entry][-MAX_REFUSALS:], timezone.now()
    task.save(update_fields=["refused_approvals", "updated_at"])
    events.announce(task, to_queue=False)


@transaction.atomic
def review_hold(task: Task, active_at: datetime | None) -> None:
    """Decide, after a look that settled nothing, to hold on while the transcript grows and to let go once it has been
    quiet.
    """
    held = Task.objects.filter(pk=task.pk, state=State.OUTCOME_UNKNOWN, held_until__isnull=False)
    now = timezone.now()
    if active_at and active_at < now + CLOCK_SLACK:  # Else it was written before the clock was set back.
        until = min(active_at, now) + QUIET
        held.filter(held_until__lt=until).update(held_until=until)
    if held.filter(held_until__lte=now).update(held_until=None):
        note(task, "conversation_released", "Nothing was heard of it for ten minutes.")
        _release_files(task)
        events.announce(task)


def _waiting_since(task: Task, refusal: NotTaken, now: datetime) -> datetime:
    """Give the time from which a refused task's patience counts."""
    # One that was held up since its last refusal, by a slot or a pause, has not been waiting for Hermes.
    if task.next_attempt_at and now - task.next_attempt_at > timedelta(seconds=MAX_BACKOFF_SECONDS):
        return now
    if task.first_refused_at:
        return task.first_refused_at
    # From its arrival, or each patient task in a line would begin its ten minutes when the one before gave up.
    if task.patient and not refusal.expected_back:
        return task.created_at
    return now


def _release_files(task: Task) -> None:
    """Remove what was left on the disk for Hermes, once it is done with the task."""
    transaction.on_commit(partial(attachments.erase, task))


def _bind_conversation(task: Task) -> None:
    Conversation.objects.filter(pk=task.conversation_id, backend="").update(backend=task.backend)


def _move(task: Task, state: State, detail: str = "", **changes: Any) -> bool:
    sources = {source for source, targets in TRANSITIONS.items() if state in targets}
    return _update(task, sources, state, detail, state=state, **changes)


@transaction.atomic
def _update(task: Task, sources: set[State], event: str, detail: str, **changes: Any) -> bool:
    changes["updated_at"] = timezone.now()
    erases_request = task.repeatable_send and "repeatable_send" in changes
    erases = changes.get("prompt") == "" or erases_request
    on_its_way = (task.state, changes.get("state")) in _FREE_NOTHING
    if not Task.objects.filter(pk=task.pk, state__in=sources).update(**changes):
        return False
    for name, value in changes.items():
        if name not in ("prompt", "instructions"):
            setattr(task, name, value)
    if event:
        note(task, event, detail)
    if erases:
        transaction.on_commit(events.prompt_erased.notify)
    events.announce(task, to_queue=not on_its_way)
    return True
