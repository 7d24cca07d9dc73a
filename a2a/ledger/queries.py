"""Looking at the ledger, and waiting on it."""

import time
from collections.abc import Callable

from django.db.models import Q

from a2a.ledger import news
from a2a.ledger.intake import Holder
from a2a.models import Task
from a2a.states import ACTIVE
from hermesbridge import threads
from hermesbridge.bell import listening
from hermesbridge.errors import BridgeError
from hermesbridge.text import clip


def find(holder: Holder, task_id: str) -> Task:
    """By the bridge's id or Hermes's. Another holder's task looks like one that does not exist."""
    named = Task.objects.select_related("conversation").filter(Q(public_id=task_id) | Q(hermes_id=task_id))
    if task := next((task for task in named.order_by() if task.holder == holder.name), None) if task_id else None:
        return task
    message = f"You have no task {clip(task_id, 80)!r}. hermes_tasks_list shows yours."
    raise BridgeError("task_not_found", message, status=404)


def fresh(task: Task) -> Task:
    return Task.objects.select_related("conversation").get(pk=task.pk)


def has_ended(task: Task) -> bool:
    return task.state not in ACTIVE


async def wait(task: Task, seconds: float | None, until: Callable[[Task], bool] = has_ended) -> Task:
    """The task as it is when `until` holds or the time is up."""
    bells, started = news.bells_of(task), time.monotonic()
    with listening(bells.changed) as listener:
        while True:
            task = await threads.database(fresh, task)
            left = None if seconds is None else started + seconds - time.monotonic()
            if until(task) or not await listener.wait(left):
                return task
