"""Delegation's part of the dashboard."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from asgiref.sync import async_to_sync
from django.db.models import BigIntegerField, QuerySet, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast
from django.urls import reverse

from a2a import backends
from a2a.checks.ledger import never_set_up
from a2a.ledger import news
from a2a.models import Task, delegation_settings
from a2a.presenting import approval_json
from a2a.states import IN_FLIGHT, State
from hermesbridge import chart, dashboard, live, program
from hermesbridge.dashboard import ROWS, Context, Step, Width, panel
from hermesbridge.errors import BridgeError

ASK_EVERY_SECONDS = 10
WAIT_SECONDS = 2
_WAYS = {"runs": "its gateway API", "a2a": "its A2A plugin"}


@dataclass(frozen=True)
class Reach:
    reachable: bool
    detail: str


def _reach() -> Reach:
    return _ask(int(time.monotonic() / ASK_EVERY_SECONDS), live.revision())


@lru_cache(maxsize=1)
def _ask(*_occasion: int) -> Reach:
    """Open dashboards share one answer, until it is old or a setting changes."""
    if unset := never_set_up():
        return Reach(False, unset.message)
    backend = backends.preferred()

    async def describe() -> str:
        return str((await asyncio.wait_for(backend.describe(), WAIT_SECONDS))["endpoint"])

    try:
        return Reach(True, f"Through {_WAYS[backend.name]}, at {async_to_sync(describe)()}.")
    except TimeoutError:
        return Reach(False, f"No answer came in {WAIT_SECONDS} s. `{program.NAME} doctor` looks for the cause.")
    except BridgeError as error:
        return Reach(False, error.message)


@panel(10, "a2a/panels/hermes.html", Width.THIRD)
def hermes() -> Context:
    return {"reach": _reach()}


@dashboard.steps.add
def reach_hermes() -> Step:
    """Done for good once Hermes has taken a task: an outage later is no new install."""
    return Step(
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


def _tasks() -> QuerySet[Task]:
    return Task.objects.select_related("conversation__client").defer("prompt", "instructions", "result")


@panel(20, "a2a/panels/approvals.html", Width.FULL)
def approvals() -> Context:
    waiting = _tasks().filter(state__in=IN_FLIGHT, approval__isnull=False).order_by("id")
    rows = [(task, approval_json(task)) for task in waiting]
    return {"rows": rows} if rows else None


@panel(30, "a2a/panels/tasks.html")
def tasks() -> Context:
    """Settings bound the tasks in flight, so all are listed. Nothing bounds the others so tightly."""
    running = [(task, news.progress_of(task)) for task in _tasks().filter(state__in=IN_FLIGHT).order_by("id")]
    queued = list(_tasks().filter(state=State.QUEUED).order_by("id")[: ROWS + 1])
    return {
        "rows": running + [(task, None) for task in queued[:ROWS]],
        "more_queued": len(queued) > ROWS,
        "any_unknown": Task.objects.filter(state=State.OUTCOME_UNKNOWN).exists(),
    }


def _tokens_between(start: datetime, end: datetime) -> int:
    tokens = Sum(Cast(KT("usage__total_tokens"), BigIntegerField()))
    return Task.objects.filter(updated_at__gte=start, updated_at__lt=end).aggregate(tokens=tokens)["tokens"] or 0


dashboard.series.add(chart.Series("tokens", _tokens_between))
