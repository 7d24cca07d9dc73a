"""Cancelling a task, for every edge. Blocking code that need not wait calls `moves.request_cancel`."""

from a2a.ledger import moves, queries
from a2a.models import Task
from a2a.states import FINAL
from hermesbridge import threads


async def cancel(task: Task, seconds: float = 10) -> Task:
    """Ask for a stop, and give the task as it is once it is final or the time is up. The asking goes on after that.

    A task that was final already, or that finishes first, keeps its own ending.
    """
    await threads.database(moves.request_cancel, task)
    return await queries.wait(task, seconds, lambda now: now.state in FINAL)
