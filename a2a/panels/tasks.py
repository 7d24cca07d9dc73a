"""The tasks that are running, and the tokens that tasks have used."""

from datetime import datetime

from django.db.models import BigIntegerField, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from a2a import naming
from a2a.ledger import notifications, queries
from a2a.ledger.states import State
from a2a.models import Task
from hermesbridge.dashboard import hourly, registry
from hermesbridge.dashboard.registry import ROWS, Context, panel


@panel(30, "a2a/panels/tasks.html")
def tasks() -> Context:
    """Settings bound the tasks in flight, so all are listed. Nothing bounds the others so tightly."""
    running = [
        (task, naming.name_of(task), notifications.progress_of(task)) for task in queries.running().order_by("id")
    ]
    queued = list(queries.for_listing().filter(state=State.QUEUED).order_by("id")[: ROWS + 1])
    return {
        "rows": running + [(task, naming.name_of(task), None) for task in queued[:ROWS]],
        "more_queued": len(queued) > ROWS,
        "any_unknown": Task.objects.filter(state=State.OUTCOME_UNKNOWN).exists(),
    }


def _tokens_between(start: datetime, end: datetime) -> int:
    tokens = Sum(Cast(KT("usage__total_tokens"), BigIntegerField()))
    return Task.objects.filter(updated_at__gte=start, updated_at__lt=end).aggregate(tokens=tokens)["tokens"] or 0


registry.series.add(hourly.Series("tokens", _tokens_between))
