"""Delegation's part of the dashboard: whether Hermes answers, the running tasks, and their tokens."""

import time
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from django.db.models import BigIntegerField, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast
from django.urls import reverse

from a2a import backends
from a2a.ledger import events, queries
from a2a.ledger.states import State
from a2a.models import Task, delegation_settings
from hermesbridge import hooks
from hermesbridge.dashboard.panel import ROWS, ChecklistItem, PanelContext, Series, Width, panel
from hermesbridge.errors import BridgeError
from hermesbridge.storage import config_cache

ASK_EVERY_SECONDS = 10
WAIT_SECONDS = 2
_WAYS = {"runs": "its gateway API", "a2a": "its A2A plugin"}


@dataclass(frozen=True)
class HermesHealth:
    reachable: bool
    detail: str


@panel(10, "a2a/panels/hermes.html", Width.THIRD)
def hermes() -> PanelContext:
    is_wanted = delegation_settings().allow_delegate or any(asks() for asks in hooks.needs_hermes)
    return {"reach": _health() if is_wanted else None}


def reach_hermes() -> ChecklistItem:
    """Done for good once Hermes has taken a task: an outage later is no new install."""
    return ChecklistItem(
        30,
        "Reach Hermes",
        done=not delegation_settings().allow_delegate
        or _health().reachable
        or Task.objects.filter(hermes_id__gt="").exists(),
        advice="This turns its gateway API on. Then start its gateway, or restart it.",
        command="connect hermes",
        url=reverse("admin:a2a_delegationsettings_changelist"),
        link="Or turn delegation off, to do without",
    )


@panel(30, "a2a/panels/tasks.html")
def tasks() -> PanelContext:
    """Settings bound the tasks in flight, so all are listed. Nothing bounds the others so tightly."""
    running = [(task, queries.name_of(task), events.progress_of(task)) for task in queries.running().order_by("id")]
    queued = list(queries.for_listing().filter(state=State.QUEUED).order_by("id")[: ROWS + 1])
    return {
        "rows": running + [(task, queries.name_of(task), None) for task in queued[:ROWS]],
        "more_queued": len(queued) > ROWS,
        "any_unknown": Task.objects.filter(state=State.OUTCOME_UNKNOWN).exists(),
    }


def _health() -> HermesHealth:
    return _ask_hermes(int(time.monotonic() / ASK_EVERY_SECONDS), config_cache.revision())


@lru_cache(maxsize=1)
def _ask_hermes(*_occasion: int) -> HermesHealth:
    """Open dashboards share one answer, until it is old or a setting changes."""
    if unset := backends.never_set_up():
        return HermesHealth(False, unset.message)
    backend = backends.preferred()

    try:
        endpoint = backends.probe(backend, WAIT_SECONDS)["endpoint"]
    except BridgeError as error:
        return HermesHealth(False, error.message)
    return HermesHealth(True, f"Through {_WAYS[backend.name]}, at {endpoint}.")


def _tokens_between(start: datetime, end: datetime) -> int:
    tokens = Sum(Cast(KT("usage__total_tokens"), BigIntegerField()))
    return Task.objects.filter(updated_at__gte=start, updated_at__lt=end).aggregate(tokens=tokens)["tokens"] or 0


TOKENS_CHART = Series("tokens", _tokens_between)
