"""The limits on each client's calls a minute, and on its calls at once. Use them on the event loop."""

import math
import time
from collections import Counter
from dataclasses import dataclass

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program

MAX_OPEN_CALLS = 256
"""This bounds every queue that a client's calls wait in, even if it hangs up on them."""


@dataclass
class Allowance:
    """An allowance permits so many calls a minute. They may all be used at once, and come back evenly."""

    per_minute: int
    _used: float = 0
    _at: float = 0

    def take(self) -> float:
        """Use one and give 0, or else give the seconds until there is one."""
        now = time.monotonic()
        self._used, self._at = max(self._used - (now - self._at) * self.per_minute / 60, 0), now
        if (lacking := self._used + 1 - self.per_minute) > 0:
            return lacking * 60 / self.per_minute
        self._used += 1
        return 0


_allowances: dict[tuple[int, str], Allowance] = {}
_open: Counter[int] = Counter()


def enter(caller: Caller) -> None:
    """Count a call, or refuse it. One that is counted must `leave`."""
    if _open[caller.id] >= MAX_OPEN_CALLS:
        cause = f"{MAX_OPEN_CALLS} of your calls are under way, which is the most."
        raise BridgeError("busy", cause, "Wait for some to end.", retry_after=1, status=503)
    if caller.rate_limit and (seconds := math.ceil(_allowance(caller).take())):
        raise BridgeError(
            "rate_limited",
            f"Client {caller.name} is over its limit of {caller.rate_limit:,} calls a minute.",
            f"Call again in {seconds} s. The owner can change the limit with `{program.NAME} client limit`.",
            retry_after=seconds,
            status=429,
        )
    _open[caller.id] += 1


def leave(caller: Caller) -> None:
    _open[caller.id] -= 1


def _allowance(caller: Caller) -> Allowance:
    key = (caller.id, caller.token_hash)
    if key not in _allowances or _allowances[key].per_minute != caller.rate_limit:
        _allowances[key] = Allowance(caller.rate_limit)
    return _allowances[key]
