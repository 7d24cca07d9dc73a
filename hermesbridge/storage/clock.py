"""Keeping stored deadlines from growing when the machine's clock is set back."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db.models import Model
from django.utils import timezone

from hermesbridge import hooks
from hermesbridge.background import pools, supervisor

LOOK_SECONDS = 0.5
STEP_SECONDS = 1
"""A smaller correction of the clock goes unheeded."""


@dataclass(frozen=True)
class Deadline:
    """A column of times, and how far ahead one may lie after a start or a change of the clock."""

    model: type[Model]
    column: str
    longest: timedelta | Callable[[], timedelta] = timedelta(0)
    where: Mapping[str, Any] = field(default_factory=dict)


def rein_in() -> None:
    """Bring forward each deadline that lies too far ahead."""
    for deadline in hooks.deadlines:
        latest = timezone.now() + (deadline.longest() if callable(deadline.longest) else deadline.longest)
        late = deadline.model._default_manager.filter(**deadline.where, **{f"{deadline.column}__gt": latest})
        if late.exists():  # So that usually nothing is written, and a full disk does not matter.
            late.update(**{deadline.column: latest})


async def watch() -> None:
    """Rein the deadlines in whenever the clock goes back, and at first, since it may have while no server ran."""
    while True:
        furthest = _offset()
        await pools.database(rein_in)
        supervisor.config_changed.notify()
        while (offset := _offset()) > furthest - STEP_SECONDS:
            furthest = max(furthest, offset)
            await asyncio.sleep(LOOK_SECONDS)


def _offset() -> float:
    return timezone.now().timestamp() - time.monotonic()
