"""The parts of the admin's front page: panels, the checklist, and amounts by the hour.

The page asks again every few seconds, so everything here must cost the same however many records there are.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.html import format_html

from hermesbridge import hooks
from hermesbridge.models import AuditRecord

logger = logging.getLogger(__name__)

ROWS = 8
"""How many recent records a panel lists."""

PanelContext = dict[str, Any] | None
"""The context of a panel's template. None leaves the panel out."""

HOUR = timedelta(hours=1)
HOURS = 24
SETTLING = timedelta(minutes=1)
"""A record may be written this long after the time that it bears."""


class Width(StrEnum):
    THIRD = "third"
    HALF = "half"
    FULL = "full"


@dataclass(frozen=True)
class Panel:
    position: int
    template: str
    width: Width
    context: Callable[[], PanelContext]


@dataclass(frozen=True)
class ChecklistItem:
    """A line of the checklist, which is shown until every step is done."""

    position: int
    title: str
    done: bool
    advice: str
    command: str
    """The command that does it, without the program's name."""
    url: str
    link: str
    choices: Sequence[tuple[str, str, str]] = ()
    """Ways to do it in the admin, each with a name, what it means, and the address of its page."""


@dataclass(frozen=True)
class RemedyLink:
    """A page where the owner can allow what was refused."""

    label: str
    url: str


def panel(position: int, template: str, width: Width = Width.HALF) -> Callable[[Callable[[], PanelContext]], Panel]:
    """Make a panel of a function that gives its template's context. Its app then adds it to `hooks.panels`."""
    return lambda context: Panel(position, template, width, context)


def offer_for(record: AuditRecord) -> RemedyLink | None:
    return next(filter(None, (offer(record) for offer in hooks.remedy_links)), None)


def render(request: HttpRequest) -> list[str]:
    return [html for each in sorted(hooks.panels, key=lambda p: p.position) if (html := _render(request, each))]


def _render(request: HttpRequest, panel: Panel) -> str:
    # One panel's failure must not take the kill switch off the page.
    name = panel.context.__name__
    try:
        if (context := panel.context()) is None:
            return ""
        body = render_to_string(panel.template, context, request)
    except Exception:
        logger.exception("The dashboard's panel %s failed.", name)
        body = format_html('<p class="errornote">The panel “{}” failed. See logs/server.log.</p>', name)
    return format_html('<section id="panel-{}" class="module panel {}" data-live>{}</section>', name, panel.width, body)


@dataclass(frozen=True)
class Bar:
    start: datetime
    amount: int


class Series:
    """Remembers what it has measured, so that a look costs only as much as has happened since the last."""

    def __init__(self, name: str, measure: Callable[[datetime, datetime], int]) -> None:
        """`measure` gives the amount from one time up to, but not including, another."""
        self.name = name
        self._measure = measure
        self._lock = threading.Lock()
        self._settled: Counter[datetime] = Counter()
        self._settled_until: datetime | None = None

    def bars(self, now: datetime) -> list[Bar]:
        hours = [_hour_of(now) - HOUR * ago for ago in reversed(range(HOURS))]
        with self._lock:
            since = max(self._settled_until or hours[0], hours[0])
            until = max(now - SETTLING, since)
            totals = self._settled + Counter(dict(self._by_hour(since, until)))
            self._settled, self._settled_until = Counter({hour: totals[hour] for hour in hours}), until
        totals.update(dict(self._by_hour(until, hours[-1] + HOUR)))
        return [Bar(hour, totals[hour]) for hour in hours]

    def _by_hour(self, start: datetime, end: datetime) -> Iterator[tuple[datetime, int]]:
        while start < end:
            hour = _hour_of(start)
            yield hour, self._measure(start, min(hour + HOUR, end))
            start = hour + HOUR


def _hour_of(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)
