"""A copy of one run's queue of approval requests, kept from its events.

Before 0.21, an answer names no request: Hermes gives it to the oldest that waits. There, a yes is safe only while the
copy is certainly right about which that is.
"""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any, Self

from hermesbridge.lib.text import clip

MARGIN_SECONDS = 5
"""This close to a request's timeout, on either side, Hermes may or may not still have it."""
MAX_COMMAND_CHARACTERS = 16_000
MAX_REQUESTS = 100


@dataclass
class RunRequest:
    command: str
    description: str
    asked_at: float
    lapses_at: float
    whole: bool = True
    """The command is shown in full."""
    answer_id: str = ""
    """Hermes's own name for it, where an answer can carry that."""
    answered: bool = False
    in_doubt: bool = False
    """An earlier server was passing on an answer to it when it stopped."""
    id: str = field(default_factory=lambda: f"ap-{secrets.token_hex(8)}")
    clock_offset: float = field(default_factory=lambda: time.time() - time.monotonic(), compare=False)

    def now(self) -> float:
        """Give the time to hold against its deadlines. Hermes's timeout runs on when the clock is set back."""
        return max(time.time(), time.monotonic() + self.clock_offset)

    @classmethod
    def of(cls, event: dict[str, Any], now: float, timeout: float) -> Self:
        stamp, command = event.get("timestamp"), str(event.get("command") or "")
        asked_at = now
        if isinstance(stamp, int | float) and 0 < stamp < now:
            asked_at = stamp
        shown, description = clip(command, MAX_COMMAND_CHARACTERS), clip(str(event.get("description") or ""), 1000)
        whole = len(command) <= MAX_COMMAND_CHARACTERS
        return cls(shown, description, asked_at, asked_at + timeout, whole, event.get("answer_id", ""))


@dataclass
class ApprovalQueue:
    requests: list[RunRequest] = field(default_factory=list)
    stream_held: bool = True
    _in_doubt: bool = False
    _tools_running: int = 0

    @property
    def open(self) -> RunRequest | None:
        """The request that an answer would reach."""
        if not self.requests or self.requests[0].answered:
            return None
        return self.requests[0]

    def now(self) -> float:
        return self.requests[0].now() if self.requests else time.time()

    def approve_by(self, request: RunRequest) -> float | None:
        """Give the time until which a yes is safe, if it is at all."""
        if not request.whole:
            return None
        if request.answer_id:
            return request.lapses_at
        if self._in_doubt or not self.stream_held:
            return None
        return request.lapses_at - MARGIN_SECONDS

    def ask(self, event: dict[str, Any], now: float, timeout: float) -> None:
        if len(self.requests) >= MAX_REQUESTS:
            self._in_doubt = True
            return
        self.requests.append(RunRequest.of(event, now, timeout))

    def responded(self, count: int, now: float, answer_id: str = "") -> None:
        """Note that Hermes took an answer, the bridge's or anyone's."""
        if answer_id:
            self.requests = [request for request in self.requests if request.answer_id != answer_id]
            return
        if any(now > request.lapses_at - MARGIN_SECONDS for request in self.requests[:count]):
            self._in_doubt = True
        del self.requests[:count]

    def tool_started(self) -> None:
        self._tools_running += 1

    def tool_ended(self) -> None:
        """Note that a tool has ended.

        With none running, nothing can be waiting, whatever Hermes's timeout really is.
        """
        self._tools_running = max(self._tools_running - 1, 0)
        if not self._tools_running:
            self.requests.clear()
            self._in_doubt = False

    def drop_lapsed(self, now: float) -> None:
        self.requests = [request for request in self.requests if now < request.lapses_at + MARGIN_SECONDS]
