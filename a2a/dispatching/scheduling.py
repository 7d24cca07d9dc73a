"""Which tasks the dispatcher should take in hand now."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone

from a2a.ledger import kinds
from a2a.ledger.states import ACTIVE, IN_FLIGHT, UNFINISHED, State
from a2a.models import Task, delegation_settings


class _Row(NamedTuple):
    pk: int
    conversation_id: int
    kind: str
    state: str
    next_attempt_at: datetime | None


def ready(carried: Collection[int], scope: Q, *, paused: bool = False) -> tuple[list[Task], datetime | None]:
    """The tasks to take in hand besides those `carried`, oldest first; and when one that is backing off comes due.

    They are the queued ones that may go, and those in flight that nobody follows, as after a restart.
    """
    unfinished = Task.objects.filter(scope, state__in=UNFINISHED).order_by("id")
    holding = unfinished.exclude(state=State.OUTCOME_UNKNOWN, held_until=None)
    rows = [_Row(*row) for row in holding.values_list(*_Row._fields)]
    chosen, due = ([], None) if paused else _next_in_line(rows, carried)
    chosen += [row.pk for row in rows if row.state in IN_FLIGHT and row.pk not in carried]
    # Another thread may have ended one since it was read.
    tasks = Task.objects.filter(pk__in=chosen).select_related("conversation").order_by("id") if chosen else ()
    return [task for task in tasks if task.state in ACTIVE], due


def _next_in_line(rows: list[_Row], carried: Collection[int]) -> tuple[list[int], datetime | None]:
    settings, now = delegation_settings(), timezone.now()
    running = [row for row in rows if row.state in IN_FLIGHT or (row.pk in carried and row.state in ACTIVE)]
    used = Counter(limit for row in running for limit in kinds.of(row.kind).slots)
    taken = {row.conversation_id for row in rows if row.state != State.QUEUED}
    chosen, due = [], []
    for row in rows:
        first_in_line = row.conversation_id not in taken
        taken.add(row.conversation_id)
        if row.pk in carried or not first_in_line:
            continue
        if row.next_attempt_at and row.next_attempt_at > now:
            due.append(row.next_attempt_at)
            continue
        slots = kinds.of(row.kind).slots
        if all(used[limit] < getattr(settings, limit) for limit in slots):
            chosen.append(row.pk)
            used.update(slots)
    return chosen, min(due, default=None)
