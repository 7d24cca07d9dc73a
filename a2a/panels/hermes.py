"""Whether Hermes answers."""

import time
from dataclasses import dataclass
from functools import lru_cache

from django.urls import reverse

from a2a import backends
from a2a.backends import health
from a2a.models import Task, delegation_settings
from hermesbridge.dashboard import registry
from hermesbridge.dashboard.registry import ChecklistItem, Context, Width, panel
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
    is_wanted = delegation_settings().allow_delegate or any(asks() for asks in registry.needs_hermes)
    return {"reach": _reach() if is_wanted else None}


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
