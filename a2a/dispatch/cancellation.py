"""Cancelling a task, because someone asks or because the owner no longer allows it.

Blocking code that need not wait calls `transitions.request_cancel`.
"""

from a2a import grants
from a2a.ledger import queries, transitions
from a2a.ledger.states import FINAL, UNFINISHED, State
from a2a.models import Task
from hermesbridge.background import pools


async def cancel(task: Task, seconds: float = 10, reason: str = "") -> Task:
    """Ask for a stop, and give the task as it is once it is final or the time is up. The asking goes on after that.

    A task that was final already, or that finishes first, keeps its own ending.
    """
    await pools.database(transitions.request_cancel, task, reason)
    return await queries.wait(task, seconds, lambda now: now.state in FINAL)


def explain(task: Task) -> str:
    """Say what came of a cancel, in words."""
    if task.state not in FINAL:
        return "Hermes has not confirmed the stop yet. The bridge keeps asking."
    if task.state != State.CANCELED:
        return "The task had already ended."
    if task.computation_stopped and not task.backend:
        return "The task was cancelled before it was sent."
    if grants.is_confined(task):
        return "The task can do nothing more, and the commands that it started have been ended."
    if task.computation_stopped:
        return "The task has stopped."
    return "The task is cancelled here, but Hermes may still be working on it."


async def cancel_if_forbidden(task: Task) -> bool:
    """Say whether the task was forbidden. It must have been loaded with its conversation."""
    if reason := await pools.quick(grants.objection_to, task):
        await pools.database(transitions.request_cancel, task, reason)
    return bool(reason)


async def end_forbidden_tasks() -> None:
    for task in await pools.database(_stoppable):
        await cancel_if_forbidden(task)


def _stoppable() -> list[Task]:
    unfinished = Task.objects.filter(state__in=UNFINISHED, cancel_requested=False)
    # An unknown task with no id cannot be stopped, and a cancel would only hide what became of it.
    stoppable = unfinished.exclude(state=State.OUTCOME_UNKNOWN, hermes_id="").order_by("id")
    return list(stoppable.select_related("conversation__worker").defer("prompt", "instructions"))
