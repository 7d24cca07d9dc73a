"""The `X-Hermes-Session-Key` of a run, which scopes Hermes's long-term memory."""

from a2a.models import Task


def session_key(task: Task) -> str:
    return f"hermesbridge:{task.conversation.session_id}"
