"""What apps put on the admin's front page, from their `panels` module.

The page asks again every few seconds, so everything here must cost the same however many records there are.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.html import format_html

from hermesbridge.dashboard.hourly import Series
from hermesbridge.models import AuditRecord
from hermesbridge.registry import Registry

logger = logging.getLogger(__name__)

ROWS = 8
"""How many recent records a panel lists."""

PanelContext = dict[str, Any] | None
"""The context of a panel's template. None leaves the panel out."""
F = TypeVar("F", bound=Callable[[], PanelContext])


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


panels: Registry[Panel] = Registry("panels")
checklist: Registry[Callable[[], ChecklistItem]] = Registry("panels")
series: Registry[Series] = Registry("panels")
offers: Registry[Callable[[AuditRecord], RemedyLink | None]] = Registry("panels")
needs_hermes: Registry[Callable[[], bool]] = Registry("panels")
"""Each says whether something sends Hermes tasks even while delegation is off."""
waiting: Registry[Callable[[], int]] = Registry("panels")
"""Each counts things that wait for the owner's answer. Every admin tab shows the sum in its title."""


def panel(position: int, template: str, width: Width = Width.HALF) -> Callable[[F], F]:
    def register(context: F) -> F:
        panels.add(Panel(position, template, width, context))
        return context

    return register


def offer_for(record: AuditRecord) -> RemedyLink | None:
    return next(filter(None, (offer(record) for offer in offers)), None)


def render(request: HttpRequest) -> list[str]:
    return [html for each in sorted(panels, key=lambda p: p.position) if (html := _render(request, each))]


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
