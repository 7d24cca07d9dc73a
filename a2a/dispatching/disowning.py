"""Closing the tasks that a copy of the data folder holds as unfinished. The original may have run any of them."""

from a2a.ledger import transitions
from a2a.ledger.outcomes import Outcome
from a2a.ledger.states import UNFINISHED, State
from a2a.models import Kind, Task
from hermesbridge.storage import copies


def disown_tasks() -> None:
    """Leave nothing to send, follow or stop. The transcript may still tell how one that was sent has ended."""
    Task.objects.exclude(checkpoint="").update(checkpoint="")
    for task in Task.objects.filter(state__in=UNFINISHED).order_by("id"):
        row, was_queued = Task.objects.filter(pk=task.pk), task.state == State.QUEUED
        transitions.note(task, copies.CODE, f"Hermes's id for it was {task.hermes_id}." if task.hermes_id else "")
        row.update(state=State.SUBMITTED, hermes_id="")
        if task.kind == Kind.WORKER:  # To look for a worker of unknown outcome would end the original's process.
            message = f"{copies.REASON} The worker may have run, or still be running: check before you start it again."
            transitions.end(task, Outcome(State.FAILED, error_code=copies.CODE, error_message=message))
        else:
            transitions.end(task, Outcome.unknown(copies.REASON, copies.CODE))
        if was_queued:
            row.update(held_until=None)
