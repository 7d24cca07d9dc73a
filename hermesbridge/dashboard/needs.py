"""The one list of what needs the owner. Each app gives its part through `hooks.needs`.

An item leaves the list when it is dealt with, when the owner dismisses it, or after `RECENT`.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from itertools import islice

from django.db.models import QuerySet
from django.utils import timezone

from hermesbridge import hooks
from hermesbridge.links import PageLink
from hermesbridge.models import Dismissal

logger = logging.getLogger(__name__)

RECENT = timedelta(days=7)
MAX_OF_A_KIND = 10


class Urgency(IntEnum):
    """The order of the list, below the approvals."""

    BROKEN = 1
    ASKING = 2
    FAILED = 3


@dataclass(frozen=True)
class Need:
    label: str
    """What kind of thing it is, in a word or two."""
    title: str
    url: str
    text: str
    key: str = ""
    """What dismisses it. With none, it stays for as long as its cause does."""
    at: datetime | None = None
    client: str = ""
    task: PageLink | None = None
    project: str = ""
    buttons: Sequence[PageLink] = ()
    """Each is posted to."""
    answer_url: str = ""
    """Where a typed `message` is posted."""


@dataclass(frozen=True)
class NeedSource:
    urgency: Urgency
    find: Callable[[], Iterable[Need]]
    """Gives the newest first, and none that is dismissed."""


@dataclass(frozen=True)
class NeedGroup:
    urgency: Urgency
    needs: list[Need]
    has_more: bool = False

    @property
    def tone(self) -> str:
        return "info" if self.urgency is Urgency.ASKING else "bad"


def source(urgency: Urgency) -> Callable[[Callable[[], Iterable[Need]]], NeedSource]:
    return lambda find: NeedSource(urgency, find)


def gather() -> list[NeedGroup]:
    groups = (_group(each) for each in sorted(hooks.needs, key=lambda each: each.urgency))
    return [group for group in groups if group.needs]


def _group(source: NeedSource) -> NeedGroup:
    # One part's failure must neither hide the others nor look like an empty list.
    try:
        found = list(islice(source.find(), MAX_OF_A_KIND + 1))
    except Exception:
        logger.exception("The list of what needs the owner lacks %s.", source.find.__name__)
        title = f"This list lacks the {source.find.__name__.replace('_', ' ')}"
        return NeedGroup(Urgency.BROKEN, [Need("Fault", title, "", "The cause is in logs/server.log.")])
    return NeedGroup(source.urgency, found[:MAX_OF_A_KIND], has_more=len(found) > MAX_OF_A_KIND)


def since() -> datetime:
    return timezone.now() - RECENT


def dismissed() -> "QuerySet[Dismissal, str]":
    return Dismissal.objects.values_list("key", flat=True)


def dismiss(keys: Iterable[str]) -> None:
    Dismissal.objects.bulk_create([Dismissal(key=key[:200]) for key in keys], ignore_conflicts=True)


def forget(_cutoff: datetime) -> None:
    """A card that is still blocked by then is listed again."""
    Dismissal.objects.filter(at__lt=since()).delete()
