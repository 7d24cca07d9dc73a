"""Which tasks the dispatcher should take in hand now."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from django.db import DatabaseError
from django.db.models import Q

from a2a.ledger.line import survey
from a2a.ledger.states import ACTIVE, IN_FLIGHT
from a2a.models import Task


def ready(carried: Collection[int], scope: Q, *, paused: bool = False) -> tuple[list[Task], datetime | None]:
    """Give the tasks to take in hand besides those `carried`, oldest first, and when one that backs off comes due.

    They are the queued ones that may go, and those in flight that nobody follows, as after a restart.
    """
    line = survey(carried, scope, paused=paused)
    with suppress(DatabaseError):  # A full disk must not keep a task in flight from being followed.
        line.save_reasons()
    chosen = line.may_go + [row.pk for row in line.rows if row.state in IN_FLIGHT and row.pk not in carried]
    # Another thread may have ended one since it was read.
    tasks = Task.objects.filter(pk__in=chosen).select_related("conversation").order_by("id") if chosen else ()
    return [task for task in tasks if task.state in ACTIVE], line.due
