"""What an attempt to run a task can come to."""

from dataclasses import dataclass
from typing import Any

from a2a.ledger.states import State
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip


@dataclass(frozen=True)
class Outcome:
    """How a turn ended, or that nobody knows."""

    state: State
    result: str = ""
    error_code: str = ""
    error_message: str = ""
    usage: dict[str, Any] | None = None
    source: str = ""
    """Where it was found, if not on the turn's own stream."""
    stopped: bool = False
    """Hermes confirmed that a cancelled turn stopped."""

    @classmethod
    def failure(cls, error: BridgeError) -> "Outcome":
        return cls(State.FAILED, error_code=error.code, error_message=error.message)

    @classmethod
    def unknown(cls, cause: str, code: str = "a2a_transport_ambiguous") -> "Outcome":
        advice = "Hermes may have run this task, or still be at it. Do not resend it; check it again later."
        return cls(State.OUTCOME_UNKNOWN, error_code=code, error_message=f"{clip(cause, 1500)} {advice}")


class NotTaken(BridgeError):
    """Hermes certainly did not take the turn, and may later.

    `busy` means that it is up and said to wait. `expected_back` means that it has worked, and is probably restarting.
    """

    def __init__(
        self,
        code: str,
        cause: str,
        remedy: str = "",
        *,
        busy: bool = False,
        expected_back: bool = False,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(code, cause, remedy, retryable=True, retry_after=retry_after or 0, status=503)
        self.busy = busy
        self.expected_back = expected_back
