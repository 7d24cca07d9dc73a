"""Which queued tasks may go now."""

from collections.abc import Collection
from datetime import datetime

from django.db.models import Q
from django.utils import timezone

from a2a.models import Kind, Task, delegation_settings
from a2a.states import ACTIVE, State

_DISPATCHES = (Kind.QUICK, Kind.EPIC)


def ready(carried: Collection[int], scope: Q) -> tuple[list[Task], datetime | None]:
    """The tasks to start, oldest first, and when one that is backing off comes due.

    `carried` are the tasks that the dispatcher has in hand. Workers take no slot: they have a cap of their own.
    """
    settings, now = delegation_settings(), timezone.now()
    rows = Task.objects.filter(scope, state__in=ACTIVE).order_by("id")
    active = list(rows.values_list("id", "conversation_id", "kind", "state", "next_attempt_at"))
    running = [kind for pk, _, kind, state, _ in active if pk in carried or state != State.QUEUED]
    taken = {conversation for _, conversation, _, state, _ in active if state != State.QUEUED}
    holding = Task.objects.filter(state=State.OUTCOME_UNKNOWN, held_until__isnull=False)
    taken.update(holding.values_list("conversation_id", flat=True))
    chosen, due = [], []
    for pk, conversation, kind, state, next_attempt_at in active:
        first_in_line = conversation not in taken
        taken.add(conversation)
        if state != State.QUEUED or pk in carried or not first_in_line:
            continue
        if next_attempt_at and next_attempt_at > now:
            due.append(next_attempt_at)
            continue
        full = sum(other != Kind.WORKER for other in running) >= settings.max_concurrent_tasks
        if kind in _DISPATCHES:
            full |= sum(other in _DISPATCHES for other in running) >= settings.max_concurrent_dispatches
        if kind == Kind.WORKER or not full:
            chosen.append(pk)
            running.append(kind)
    return list(rows.filter(pk__in=chosen).select_related("conversation")) if chosen else [], min(due, default=None)
