"""Looking tasks up: finding, listing and naming them, reading one's transcript, and waiting for one to change."""

import os
import re
import time
from collections.abc import Callable
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Left, Lower

from a2a import hermes_db
from a2a.hermes_db import Transcript
from a2a.ledger import events
from a2a.ledger.conversations import Holder
from a2a.ledger.states import ACTIVE, IN_FLIGHT, UNFINISHED, State
from a2a.models import Conversation, Kind, Task
from hermesbridge import hermes
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib.notifier import listening
from hermesbridge.lib.text import clip
from hermesbridge.lib.visible import one_line

_KIND_NAMES = {
    Kind.QUICK: "Quick task",
    Kind.WORKER: "Worker's run",
    Kind.MOLECULE: "Molecule message",
    Kind.A2A: "A2A task",
}
_MADE_UP_KEY = re.compile(r"[0-9a-f]{12}|[0-9a-f]{8}-[0-9a-f]{4}")


def find(holder: Holder, task_id: str) -> Task:
    """Find a task by the bridge's id or Hermes's. Another holder's task looks like one that does not exist."""
    named = Task.objects.select_related("conversation").filter(Q(public_id=task_id) | Q(hermes_id=task_id))
    if task_id:
        for task in named.order_by():
            if task.holder == holder.name:
                return task
    cause = f"You have no task {clip(task_id, 80)!r}."
    raise BridgeError("task_not_found", cause, "hermes_tasks_list shows yours.", status=404)


def fresh(task: Task) -> Task:
    return Task.objects.select_related("conversation").get(pk=task.pk)


def own(holder: Holder, conversation_key: str, state: State | None) -> QuerySet[Task]:
    if not conversation_key:
        return Task.objects.filter(holder=holder.name, **({"state": state} if state else {}))
    # Neither the holder's index nor the state's may be on offer: SQLite would walk it, and not the conversation's.
    tasks = Task.objects.filter(conversation__holder=holder.name, conversation__key=conversation_key)
    return tasks.alias(unindexed=Lower("state")).filter(unindexed=state) if state else tasks


def newest(tasks: QuerySet[Task], limit: int, result_characters: int) -> list[Task]:
    """Load the newest tasks with only the start of each result, since one may take megabytes."""
    light = tasks.select_related("conversation").defer("prompt", "instructions", "result")
    found: list[Task] = []
    for task in light.annotate(start=Left("result", result_characters)).order_by("-id")[:limit]:
        task.result = task.start
        found.append(task)
    return found


def counts(holder: Holder) -> dict[str, int]:
    tasks = Task.objects.filter(holder=holder.name)
    return {
        "contexts": Conversation.objects.filter(holder=holder.name).count(),
        "tasks": tasks.count(),
        "active_tasks": tasks.filter(state__in=UNFINISHED).count(),
    }


def for_listing() -> QuerySet[Task]:
    """Select tasks with who asked, and without the texts, which may take megabytes."""
    return Task.objects.select_related("conversation__client").defer("prompt", "instructions", "result")


def running() -> QuerySet[Task]:
    return for_listing().filter(state__in=IN_FLIGHT)


def awaiting_approval() -> QuerySet[Task]:
    return for_listing().filter(state__in=ACTIVE, approval__isnull=False)


def is_the_bridges(approval: dict[str, Any] | None) -> bool:
    """Tell a request that the bridge has put to the owner from one of Hermes's own, which a client may answer."""
    return approval is not None and "source" in approval


def has_ended(task: Task) -> bool:
    return task.state not in ACTIVE


def needs_attention(task: Task) -> bool:
    return has_ended(task) or task.approval is not None


async def wait(task: Task, seconds: float | None, until: Callable[[Task], bool] = has_ended) -> Task:
    """Give the task as it is when `until` holds or the time is up.

    A `config_cache.poke` tells of a change by another process.
    """
    notifiers, started = events.notifiers_of(task), time.monotonic()
    with listening(notifiers.changed, supervisor.config_changed) as listener:
        while True:
            task = await pools.lookups(fresh, task)
            left = None if seconds is None else started + seconds - time.monotonic()
            if until(task) or not await listener.wait(left):
                return task


def name_of(task: Task) -> str:
    """Name a task for the owner: by its title, or by its kind with a chosen conversation key or its project."""
    if task.title:
        return one_line(task.title)
    kind, key = _KIND_NAMES.get(Kind(task.kind), task.kind.capitalize()), task.conversation.key
    if not _MADE_UP_KEY.search(key):
        return one_line(f"{kind}: {clip(key, 80)}")
    return one_line(f"{kind} in {os.path.basename(task.project_path)}" if task.project_path else kind)


def name_and_id(task: Task) -> str:
    return f"{clip(name_of(task), 70)} ({task.public_id})"


def transcript_of(task: Task, before: int = 0) -> Transcript | None:
    """Read the task's turn from Hermes's session store, with its gateway up or down. It blocks.

    None means that the task was never sent, or that its turn cannot be told from the others.
    """
    if not task.backend:
        return None
    if not task.hermes_id and task.transcript_mark is None:
        return None
    if task.backend == "runs":
        home = hermes.home_of(task.conversation.profile)
        session, mark = task.conversation.session_id, task.transcript_mark or 0
        return hermes_db.turn_after(home, session, mark, task.prompt_hash, before) if home else None
    return hermes_db.turn_since(task.prompt_hash, task.created_at, before)
