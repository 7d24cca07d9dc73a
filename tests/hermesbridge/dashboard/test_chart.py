from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from hermesbridge.dashboard.panel import HOUR, SETTLING, Series

START = datetime(2020, 3, 1, 23, 58, tzinfo=UTC)


@given(st.lists(st.tuples(st.integers(0, 100_000), st.integers(0, SETTLING.seconds)), max_size=20))
def test_each_event_counts_once_in_its_hour_however_the_looks_fall(steps):
    events, now = [], START
    series = Series("calls", lambda start, end: sum(start <= event < end for event in events))
    for pause, lateness in steps:
        now += timedelta(seconds=pause)
        events.append(now - timedelta(seconds=lateness))
        bars = series.bars(now)
        assert len(bars) == 24
        assert bars[-1].start <= now < bars[-1].start + HOUR
        assert [bar.amount for bar in bars] == [sum(b.start <= e < b.start + HOUR for e in events) for b in bars]
