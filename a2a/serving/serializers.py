"""A chain as an A2A caller sees it."""

import zlib
from typing import Any

from a2a import serializers, wire
from a2a.ledger import notifications, transitions
from a2a.ledger.states import State
from a2a.serving.chains import Chain
from a2a.wire import TaskState


def task(chain: Chain, history_length: int | None = None, *, with_artifacts: bool = True) -> wire.Task:
    shown = wire.Task(
        id=chain.id, context_id=chain.task.conversation.context_id, status=status(chain), metadata=metadata(chain)
    )
    if with_artifacts and (text := reply(chain)):
        shown.artifacts = [artifact(text)]
    if said := chain.said if history_length is None else chain.said[max(len(chain.said) - history_length, 0) :]:
        shown.history = [_message(chain, message_id, text) for message_id, text in said]
    return shown


def reply(chain: Chain) -> str:
    """Give the result, or the text so far."""
    if chain.state == TaskState.COMPLETED:
        return chain.task.result
    progress = notifications.progress_of(chain.task)
    return progress.text if progress and chain.state == TaskState.WORKING else ""


def artifact(text: str) -> wire.Artifact:
    return wire.Artifact(artifact_id="reply", parts=[wire.Part(text=text)])


def status(chain: Chain) -> wire.Status:
    shown = wire.Status(state=chain.state, timestamp=chain.task.updated_at)
    if chain.state == TaskState.INPUT_REQUIRED:
        shown.message = _message(chain, chain.task.public_id, chain.task.result)
    elif note := _note(chain):
        shown.message = _message(chain, f"{chain.task.public_id}-{zlib.crc32(note.encode()):08x}", note)
    return shown


def metadata(chain: Chain) -> dict[str, Any]:
    shown: dict[str, Any] = {"bridgeTaskId": chain.task.public_id, "bridgeState": chain.task.state}
    return shown | ({"errorCode": chain.task.error_code} if chain.task.error_code else {})


def _note(chain: Chain) -> str:
    latest = chain.task
    if chain.state == TaskState.UNSPECIFIED:
        return f"The outcome is unknown. {latest.error_message}"
    if chain.state == TaskState.COMPLETED:
        recovered = serializers.RECOVERY_WARNING if latest.result_source in transitions.TRANSCRIPTS else ""
        return f"{recovered} {serializers.REFUSAL_WARNING if latest.refused_approvals else ''}".strip()
    if chain.state == TaskState.CANCELED:
        certain = latest.computation_stopped or latest.state == State.INPUT_REQUIRED
        return "" if certain else "Hermes did not confirm that it stopped."
    if latest.state == State.QUEUED and latest.waiting_for and not latest.error_message:
        return f"It waits for: {latest.waiting_for}"
    if chain.state != TaskState.WORKING:
        return latest.error_message
    if latest.cancel_requested:
        return "Hermes is being stopped."
    if latest.approval:
        return "Hermes waits for its owner to approve a command."
    progress = notifications.progress_of(latest)
    return f"Using {progress.tool}." if progress and progress.tool else ""


def _message(chain: Chain, message_id: str, text: str) -> wire.Message:
    return wire.Message(
        message_id=message_id,
        context_id=chain.task.conversation.context_id,
        task_id=chain.id,
        role="ROLE_AGENT",
        parts=[wire.Part(text=text)],
    )
