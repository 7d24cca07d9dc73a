"""A client's wait on a task."""

import time

from a2a.approvals import desks
from a2a.dispatching import recovery
from a2a.ledger import queries
from a2a.ledger.states import State
from a2a.models import Task


async def for_news(task: Task, seconds: float, *, may_approve: bool) -> tuple[Task, bool]:
    """The task once it has ended or needs an approval, and whether the time ran out first."""
    deadline = time.monotonic() + seconds
    task = await recovery.wait(task, seconds)
    if task.state == State.OUTCOME_UNKNOWN:
        return task, True
    # A client that cannot answer an approval would otherwise spin, each wait returning at once, until the owner does.
    known = "" if may_approve else desks.last_told(task)

    def has_news(now: Task) -> bool:
        return queries.has_ended(now) or (now.approval is not None and now.approval["approval_id"] != known)

    task = await queries.wait(task, deadline - time.monotonic(), has_news)
    desks.note_told(task)
    return task, not has_news(task)
