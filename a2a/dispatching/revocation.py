"""Ending the tasks that the owner no longer allows."""

from a2a import grants
from a2a.ledger import transitions
from a2a.ledger.states import UNFINISHED, State
from a2a.models import Task
from hermesbridge.background import pools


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
