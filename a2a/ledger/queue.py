"""The queue of unfinished tasks: which may go now, and what each of the others waits for."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from django.db import DatabaseError
from django.db.models import Q
from django.utils import timezone

from a2a.ledger import kinds
from a2a.ledger.states import ACTIVE, IN_FLIGHT, UNFINISHED, State
from a2a.models import Task, delegation_settings

logger = logging.getLogger(__name__)

FOR_THE_OWNER = "The owner, who must approve it."


class QueueEntry(NamedTuple):
    pk: int
    public_id: str
    conversation_id: int
    holder: str
    kind: str
    state: str
    next_attempt_at: datetime | None
    waiting_for: str
    approval: object


@dataclass
class TaskQueue:
    rows: list[QueueEntry]
    """The tasks that are queued, are in flight, or hold their conversation, oldest first."""
    may_go: list[int] = field(default_factory=list)
    due: datetime | None = None
    """When the first of those that are backing off may be tried again."""
    reasons: dict[int, str] = field(default_factory=dict)
    """What each task that may not go waits for."""

    def save_reasons(self) -> None:
        changed = defaultdict(list)
        for row in self.rows:
            if row.pk in self.reasons and self.reasons[row.pk] != row.waiting_for:
                changed[self.reasons[row.pk]].append(row.pk)
        for reason, keys in changed.items():
            Task.objects.filter(pk__in=keys, state=State.QUEUED).update(waiting_for=reason)


def ready(carried: Collection[int], scope: Q, *, paused: bool = False) -> tuple[list[Task], datetime | None]:
    """Give the tasks to take in hand besides those `carried`, oldest first, and when one that backs off comes due.

    They are the queued ones that may go, and those in flight that nobody follows, as after a restart.
    """
    queue = survey(carried, scope, paused=paused)
    try:
        queue.save_reasons()
    except DatabaseError as error:  # A full disk must not keep a task in flight from being followed.
        logger.warning("What the queued tasks wait for was not stored: %s", error)
    unfollowed = [row.pk for row in queue.rows if row.state in IN_FLIGHT and row.pk not in carried]
    chosen = queue.may_go + unfollowed
    if not chosen:
        return [], queue.due
    # Another thread may have ended one since it was read.
    tasks = Task.objects.filter(pk__in=chosen).select_related("conversation").order_by("id")
    return [task for task in tasks if task.state in ACTIVE], queue.due


def survey(carried: Collection[int], scope: Q, *, paused: bool = False) -> TaskQueue:
    """Look at the queue. The tasks that the dispatcher has in hand already are `carried`."""
    unfinished = Task.objects.filter(scope, state__in=UNFINISHED).order_by("id")
    holding = unfinished.exclude(state=State.OUTCOME_UNKNOWN, held_until=None)
    queue = TaskQueue([QueueEntry(*row) for row in holding.values_list(*QueueEntry._fields)])
    now = timezone.now()
    running = [row for row in queue.rows if _is_running(row, carried)]
    wanting: defaultdict[str, deque[QueueEntry]] = defaultdict(deque)
    first = {row.conversation_id: row for row in queue.rows if row.state != State.QUEUED}
    for row in queue.rows:
        ahead = first.setdefault(row.conversation_id, row)
        if row.pk in carried or row.state != State.QUEUED:
            continue
        if paused:
            queue.reasons[row.pk] = "The owner, who has paused the bridge."
        elif row.approval:
            queue.reasons[row.pk] = FOR_THE_OWNER
        elif ahead is not row:
            queue.reasons[row.pk] = _behind(ahead)
        elif row.next_attempt_at and row.next_attempt_at > now:
            queue.due = min(queue.due or row.next_attempt_at, row.next_attempt_at)
            queue.reasons[row.pk] = "Hermes, which has not taken it yet. The bridge keeps trying."
        else:
            wanting[row.holder].append(row)
    _hand_out_slots(queue, running, wanting)
    return queue


def _hand_out_slots(queue: TaskQueue, running: list[QueueEntry], wanting: dict[str, deque[QueueEntry]]) -> None:
    """Give each free slot to the holder that has the fewest, and among equals to the one served longest ago."""
    settings = delegation_settings()
    used = Counter(limit for row in running for limit in kinds.of(row.kind).slots)
    held = Counter(row.holder for row in running if kinds.of(row.kind).slots)
    holders = sorted(wanting, key=_last_served) if len(wanting) > 1 else list(wanting)
    while holders:
        holder = min(holders, key=held.__getitem__)
        row = wanting[holder].popleft()
        if not wanting[holder]:
            holders.remove(holder)
        slots = kinds.of(row.kind).slots
        if full := next((limit for limit in slots if used[limit] >= getattr(settings, limit)), None):
            queue.reasons[row.pk] = f"A free slot: {full} allows {getattr(settings, full)} at once."
        else:
            queue.may_go.append(row.pk)
            used.update(slots)
            if slots:
                held[holder] += 1


def _last_served(holder: str) -> float:
    taken = Task.objects.filter(holder=holder).exclude(state=State.QUEUED).order_by("-id")
    moment = taken.values_list("updated_at", flat=True).first()
    return moment.timestamp() if moment else 0


def _behind(ahead: QueueEntry) -> str:
    said = f"Task {ahead.public_id}, which is ahead of it in its conversation."
    if ahead.state == State.OUTCOME_UNKNOWN:
        return f"{said} Its outcome is unknown; cancel it to go on."
    return said


def _is_running(row: QueueEntry, carried: Collection[int]) -> bool:
    if row.pk in carried:
        return row.state in ACTIVE
    return row.state in IN_FLIGHT
