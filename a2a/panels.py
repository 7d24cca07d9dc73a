"""Delegation's part of the dashboard."""

import time
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from django.db.models import BigIntegerField, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast
from django.urls import reverse

from a2a import backends
from a2a.backends import health
from a2a.ledger import notifications, queries
from a2a.ledger.states import State
from a2a.models import Task, delegation_settings
from a2a.serializers import approval_json
from hermesbridge.dashboard import hourly, registry
from hermesbridge.dashboard.registry import ROWS, ChecklistItem, Context, Width, panel
from hermesbridge.errors import BridgeError
from hermesbridge.storage import config_cache

ASK_EVERY_SECONDS = 10
WAIT_SECONDS = 2
_WAYS = {"runs": "its gateway API", "a2a": "its A2A plugin"}


@dataclass(frozen=True)
class Reach:
    reachable: bool
    detail: str


def _reach() -> Reach:
    return _ask(int(time.monotonic() / ASK_EVERY_SECONDS), config_cache.revision())


@lru_cache(maxsize=1)
def _ask(*_occasion: int) -> Reach:
    """Open dashboards share one answer, until it is old or a setting changes."""
    if unset := health.never_set_up():
        return Reach(False, unset.message)
    backend = backends.preferred()

    try:
        return Reach(True, f"Through {_WAYS[backend.name]}, at {health.describe(backend, WAIT_SECONDS)['endpoint']}.")
    except BridgeError as error:
        return Reach(False, error.message)


@panel(10, "a2a/panels/hermes.html", Width.THIRD)
def hermes() -> Context:
    return {"reach": _reach()}


@registry.checklist.add
def reach_hermes() -> ChecklistItem:
    """Done for good once Hermes has taken a task: an outage later is no new install."""
    return ChecklistItem(
        30,
        "Reach Hermes",
        done=not delegation_settings().allow_delegate
        or _reach().reachable
        or Task.objects.filter(hermes_id__gt="").exists(),
        advice="This turns its gateway API on. Then start its gateway, or restart it.",
        command="connect hermes",
        url=reverse("admin:a2a_delegationsettings_changelist"),
        link="Or turn delegation off, to do without",
    )


@panel(20, "a2a/panels/approvals.html", Width.FULL)
def approvals() -> Context:
    waiting = queries.awaiting_approval().order_by("id")
    rows = [(task, approval_json(task)) for task in waiting]
    return {"rows": rows} if rows else None


@panel(30, "a2a/panels/tasks.html")
def tasks() -> Context:
    """Settings bound the tasks in flight, so all are listed. Nothing bounds the others so tightly."""
    running = [(task, notifications.progress_of(task)) for task in queries.running().order_by("id")]
    queued = list(queries.for_listing().filter(state=State.QUEUED).order_by("id")[: ROWS + 1])
    return {
        "rows": running + [(task, None) for task in queued[:ROWS]],
        "more_queued": len(queued) > ROWS,
        "any_unknown": Task.objects.filter(state=State.OUTCOME_UNKNOWN).exists(),
    }


def _tokens_between(start: datetime, end: datetime) -> int:
    tokens = Sum(Cast(KT("usage__total_tokens"), BigIntegerField()))
    return Task.objects.filter(updated_at__gte=start, updated_at__lt=end).aggregate(tokens=tokens)["tokens"] or 0


registry.series.add(hourly.Series("tokens", _tokens_between))
