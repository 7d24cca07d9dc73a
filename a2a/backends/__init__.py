"""The ways of reaching Hermes, and which one a task takes."""

from a2a.backends.a2a_plugin.backend import A2APluginBackend
from a2a.backends.base import Backend
from a2a.backends.runs.backend import RunsBackend
from a2a.models import Task, delegation_settings
from hermesbridge.registry import Registry

registry: Registry[Backend] = Registry("task_kinds")
registry.add(RunsBackend())
registry.add(A2APluginBackend())


def named(name: str) -> Backend:
    return next(backend for backend in registry if backend.name == name)


def preferred() -> Backend:
    """Choose the backend for a conversation that is not bound to one yet."""
    chosen = delegation_settings().hermes_backend
    return named("runs" if chosen == "auto" else chosen)


def of(task: Task) -> Backend:
    name = task.backend or task.conversation.backend
    return named(name) if name else preferred()
