"""Cancelling a task, for every edge. Blocking code that need not wait calls `transitions.request_cancel`."""

from a2a import grants
from a2a.ledger import queries, transitions
from a2a.ledger.states import FINAL, State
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
