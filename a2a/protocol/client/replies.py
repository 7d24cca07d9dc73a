"""What an agent's events and tasks say about a turn.

Hermes's A2A plugin puts fixed texts where a reply would be, and only they tell the causes of a failure apart.
"""

import re

from a2a import hermes_markers
from a2a.ledger.states import Outcome, State
from a2a.ledger.transitions import MAX_RESULT_CHARACTERS
from a2a.protocol import wire
from a2a.protocol.wire import TaskState
from hermesbridge.lib.text import clip

_UNKNOWN = {
    "[client disconnected]": "a2a_transport_ambiguous",
    "[agent did not reply in time]": "a2a_timeout",
    "[task orphaned — no reply produced]": "a2a_timeout",
}
"""The plugin calls these FAILED, but only it gave up: the agent works on. Each has its error code."""
FAILED = (
    "[agent shutting down]",
    "[agent processing failed]",
    "[profile did not reply in time]",
    "Agent gateway not ready",
    "Dispatch failed:",
    "Profile dispatch failed:",
)
_TURN_CAP = "Anti-loop protection"
# The gateway's own words for a turn that failed. From 0.21 they end in one of two notices.
_FAILURE_NOTICE = re.compile(
    r"\A(⚠️ (Provider authentication failed|The model (provider|server) |Session (storage was|too large)"
    r"|Processing (stopped:|completed but no)|Your message was interrupted before)"
    r"|⏱️ The model provider is rate-limiting|The request failed: .*\nTry again or use /reset"
    r"|Sorry, I encountered an unexpected error\.|⏳ Gateway is \w+( down)? and is not accepting)"
    r"|(\A|\n\n)(Your request was not processed\. Send it again|This turn did not complete\. Some actions)[^\n]*\Z",
    re.DOTALL,
)
MAX_ARTIFACTS = 1000


class AgentReply:
    """A turn as far as its events have told it. A stream need not open with the task."""

    def __init__(self) -> None:
        self.task_id = ""
        self._status: wire.Status | None = None
        self._artifacts: dict[str, str] = {}
        self._size = 0

    @classmethod
    def of(cls, task: wire.Task) -> "AgentReply":
        reply = cls()
        reply.take(wire.Event(task=task))
        return reply

    @property
    def text(self) -> str:
        return "\n".join(self._artifacts.values())

    @property
    def is_over(self) -> bool:
        """The agent will never say anything else of it."""
        return self._status is not None and self._status.state in wire.TERMINAL

    def take(self, event: wire.Event) -> None:
        if task := event.task:
            self.task_id, self._status, self._artifacts = self.task_id or task.id, task.status, {}
            self._size = 0
            for artifact in task.artifacts:
                self._add(artifact, append=False)
        elif update := event.status_update:
            self.task_id, self._status = self.task_id or update.task_id, update.status
        elif piece := event.artifact_update:
            self.task_id = self.task_id or piece.task_id
            self._add(piece.artifact, append=piece.append)
        elif event.message and not self.task_id:
            self._status = wire.Status(state=TaskState.COMPLETED, message=event.message)

    def outcome(self) -> Outcome | None:
        """Give the task's outcome, or None while it runs."""
        if self._status is None or self._status.state in wire.RUNNING:
            return None
        state, message = self._status.state, self._status.message
        said = wire.text_of(message.parts) if message else ""
        if state == TaskState.COMPLETED:
            return answered(self.text or said)
        if state == TaskState.INPUT_REQUIRED:
            return Outcome(State.INPUT_REQUIRED, said or self.text)
        if state == TaskState.CANCELED:
            return Outcome(State.CANCELED)
        if state == TaskState.REJECTED:
            return _rejection(said)
        if state == TaskState.UNSPECIFIED:
            return Outcome.unknown("The agent itself does not know what became of this task.")
        if state == TaskState.AUTH_REQUIRED:
            message_text = f"Hermes asks for a sign-in, which the bridge cannot give: {clip(said, 500)}"
            return Outcome(State.FAILED, error_code="a2a_auth", error_message=message_text)
        return failure(said)

    def _add(self, artifact: wire.Artifact, *, append: bool) -> None:
        name = artifact.artifact_id
        earlier = self._artifacts.get(name, "") if append else ""
        others = self._size - len(self._artifacts.get(name, ""))
        if name in self._artifacts or len(self._artifacts) < MAX_ARTIFACTS:
            # One character over, so that the ledger marks the cut.
            room = max(MAX_RESULT_CHARACTERS + 1 - others, 0)
            self._artifacts[name] = (earlier + wire.text_of(artifact.parts, ""))[:room]
            self._size = others + len(self._artifacts[name])


def answered(text: str) -> Outcome:
    """Give the outcome that a reply stands for.

    The plugin calls every turn that returns COMPLETED, so only its text tells how it went.
    """
    if not text.strip():
        cause = "Hermes's A2A plugin ended this task with no reply, as it does while its gateway starts or stops."
        return Outcome.unknown(cause, "a2a_invalid_response")
    if hermes_markers.is_placeholder(text) or _is_failure_notice(text):
        return Outcome(State.FAILED, text, "hermes_failed", hermes_markers.explain_placeholder(text))
    return Outcome(State.COMPLETED, text)


def failure(said: str) -> Outcome:
    if code := _UNKNOWN.get(said.strip()):
        return Outcome.unknown(f"Hermes's A2A plugin gave up on the reply: {said.strip()}.", code)
    return Outcome(
        State.FAILED, error_code="hermes_failed", error_message=f"Hermes failed: {said or 'no reason given'}"
    )


def could_be_a_notice(text: str) -> bool:
    """Tell whether a reply may be a notice: empty, as after a cancel, or shaped like a placeholder, since a later
    Hermes may have more of them.
    """
    return not text or re.fullmatch(r"\[[a-z]+ [^\]\n]*\]", text) is not None


def _is_failure_notice(text: str) -> bool:
    """Tell whether a reply only reports a failure. The plugin calls these COMPLETED."""
    return _FAILURE_NOTICE.search(text.strip()) is not None


def _rejection(said: str) -> Outcome:
    if said.startswith(_TURN_CAP):
        message = (
            "This conversation has used the turns that Hermes itself allows. Use a new conversation_key, "
            "or raise A2A_MAX_PINGPONG_TURNS (at most 20) in Hermes's .env."
        )
        return Outcome(State.REJECTED, error_code="turn_budget_exceeded", error_message=message)
    message = f"Hermes declined this task: {said or 'no reason given'}"
    return Outcome(State.REJECTED, error_code="hermes_rejected", error_message=message)
