"""The ways of reaching Hermes, and which one a task takes."""

from a2a.backends.a2a_plugin.backend import AgentBackend
from a2a.backends.base import Backend
from a2a.backends.runs.backend import RunsBackend
from a2a.models import Task, delegation_settings
from a2a.workers.backend import OneShotBackend
from hermesbridge import hermes
from hermesbridge.errors import BridgeError

BY_NAME: dict[str, Backend] = {backend.name: backend for backend in (RunsBackend(), AgentBackend(), OneShotBackend())}


def preferred() -> Backend:
    """For a conversation that is not bound to one yet."""
    if (chosen := delegation_settings().hermes_backend) != "auto":
        return BY_NAME[chosen]
    try:
        hermes.gateway()
    except BridgeError:
        return BY_NAME["a2a"]
    return BY_NAME["runs"]


def of(task: Task) -> Backend:
    name = task.backend or task.conversation.backend
    return BY_NAME[name] if name else preferred()
