"""The ways of reaching Hermes, and which one a task takes."""

from a2a.backends.base import Backend
from a2a.backends.one_shot import OneShotBackend
from a2a.backends.runs import RunsBackend
from a2a.models import Task

BY_NAME: dict[str, Backend] = {backend.name: backend for backend in (RunsBackend(), OneShotBackend())}


def preferred() -> Backend:
    return BY_NAME["runs"]


def of(task: Task) -> Backend:
    name = task.backend or task.conversation.backend
    return BY_NAME[name] if name else preferred()
