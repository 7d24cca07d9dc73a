"""The states of a task, the moves between them, and what an attempt to run one can come to."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip

NEVER_TAKEN = ("a2a_unreachable", "a2a_rate_limited", "a2a_auth")
"""The codes of a task that failed while it waited for Hermes to take it."""


class State(StrEnum):
    QUEUED = "queued"
    """It is stored with its prompt. Hermes certainly does not have it."""
    SUBMITTED = "submitted"
    """The intent to send is recorded. Hermes may have it, so it is sent again only if Hermes would know the repeat."""
    WORKING = "working"
    """Hermes has said that it took it."""
    OUTCOME_UNKNOWN = "outcome_unknown"
    """Hermes may have run it, or may still. It is never sent again; only evidence or a cancel settles it."""
    INPUT_REQUIRED = "input_required"
    """Hermes answered with a question. The reply to that is a new task."""
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"
    REJECTED = "rejected"
    """Hermes declined to start it."""


IN_FLIGHT = frozenset({State.SUBMITTED, State.WORKING})
ACTIVE = IN_FLIGHT | {State.QUEUED}
UNFINISHED = ACTIVE | {State.OUTCOME_UNKNOWN}
FINAL = frozenset({State.INPUT_REQUIRED, State.COMPLETED, State.FAILED, State.CANCELED, State.REJECTED})
WORDS = {
    State.QUEUED: "Queued",
    State.SUBMITTED: "Being sent",
    State.WORKING: "Working",
    State.OUTCOME_UNKNOWN: "Outcome unknown",
    State.INPUT_REQUIRED: "Asked a question",
    State.COMPLETED: "Done",
    State.FAILED: "Failed",
    State.CANCELED: "Stopped",
    State.REJECTED: "Declined by Hermes",
}
"""What the owner reads for each state."""
TRANSITIONS: dict[State, frozenset[State]] = {
    State.QUEUED: frozenset({State.SUBMITTED, State.FAILED, State.CANCELED}),
    # Back to the queue only on a refusal that leaves no doubt.
    State.SUBMITTED: FINAL | {State.QUEUED, State.WORKING, State.OUTCOME_UNKNOWN},
    State.WORKING: FINAL | {State.OUTCOME_UNKNOWN},
    State.OUTCOME_UNKNOWN: FINAL | {State.WORKING},
    **dict.fromkeys(FINAL, frozenset()),
}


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
    is_gone: bool = False
    """The Hermes that had the turn has gone, or seems to have."""

    @classmethod
    def failure(cls, error: BridgeError) -> "Outcome":
        return cls(State.FAILED, error_code=error.code, error_message=error.message)

    @classmethod
    def unknown(cls, cause: str, code: str = "a2a_transport_ambiguous") -> "Outcome":
        advice = "Hermes may have run this task, or still be at it. Do not resend it; check it again later."
        return cls(State.OUTCOME_UNKNOWN, error_code=code, error_message=f"{clip(cause, 1500)} {advice}")

    @classmethod
    def gone(cls, cause: str) -> "Outcome":
        return replace(cls.unknown(cause), is_gone=True)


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
