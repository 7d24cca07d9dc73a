"""Keeping a client's refused calls from filling the audit trail. Use it on the event loop."""

import asyncio
from collections import Counter, defaultdict
from functools import partial

from hermesbridge.auth.clients import Caller
from hermesbridge.gate import audit
from hermesbridge.gate.limits import Allowance

RECORDS_A_MINUTE = 120
SUM_UP_SECONDS = 60

_allowances: defaultdict[tuple[int, str], Allowance] = defaultdict(partial(Allowance, RECORDS_A_MINUTE))
_passed_over: defaultdict[str, Counter[str]] = defaultdict(Counter)


def passes_over(caller: Caller, code: str) -> bool:
    """Say whether a refusal is one too many for a record of its own. If so, it is counted for `sum_up`."""
    if not _allowances[caller.id, caller.token_hash].take():
        return False
    _passed_over[caller.name][code] += 1
    return True


def sum_up() -> None:
    """Give each client one record for the refusals that have none."""
    while _passed_over:
        name, codes = _passed_over.popitem()
        counts = ", ".join(f"{code} {count:,}" for code, count in codes.most_common())
        detail = f"{codes.total():,} more calls were refused, too many to record singly: {counts}."
        audit.note(name, "(many)", "", codes.most_common(1)[0][0], 0, detail)


async def sum_up_each_minute() -> None:
    try:
        while True:
            await asyncio.sleep(SUM_UP_SECONDS)
            sum_up()
    finally:
        sum_up()
        await audit.flush()
