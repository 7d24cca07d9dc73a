"""The states of a task, and the moves between them."""

from enum import StrEnum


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

TRANSITIONS: dict[State, frozenset[State]] = {
    State.QUEUED: frozenset({State.SUBMITTED, State.FAILED, State.CANCELED}),
    # Back to the queue only on a refusal that leaves no doubt.
    State.SUBMITTED: FINAL | {State.QUEUED, State.WORKING, State.OUTCOME_UNKNOWN},
    State.WORKING: FINAL | {State.OUTCOME_UNKNOWN},
    State.OUTCOME_UNKNOWN: FINAL | {State.WORKING},
    **dict.fromkeys(FINAL, frozenset()),
}

NEVER_TAKEN = ("a2a_unreachable", "a2a_rate_limited", "a2a_auth")
"""The codes of a task that failed while it waited for Hermes to take it."""
