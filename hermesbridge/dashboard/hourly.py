"""Amounts by the hour, for the last day."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

HOUR = timedelta(hours=1)
HOURS = 24
SETTLING = timedelta(minutes=1)
"""A record may be written this long after the time that it bears."""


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
