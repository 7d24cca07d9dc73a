"""The three ways of reaching Hermes: which one a task takes, and whether it answers."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from asgiref.sync import async_to_sync

from a2a import grants
from a2a.backend_interface import Backend
from a2a.gateway.backend import RunsBackend
from a2a.models import Task, delegation_settings
from a2a.protocol.client.backend import A2APluginBackend
from a2a.workers.backend import OneShotBackend
from hermesbridge import hermes
from hermesbridge.errors import BridgeError

_BACKENDS = {backend.name: backend for backend in (RunsBackend(), A2APluginBackend(), OneShotBackend())}
T = TypeVar("T")


def named(name: str) -> Backend:
    return _BACKENDS[name]


def preferred() -> Backend:
    """Choose the backend for a conversation that is not bound to one yet."""
    chosen = delegation_settings().hermes_backend
    return named("runs" if chosen == "auto" else chosen)


def of(task: Task) -> Backend:
    name = task.backend or task.conversation.backend
    return named(name) if name else preferred()


def never_set_up() -> BridgeError | None:
    """Say why there is no gateway, if nothing needs one yet: someone may use only the workbench."""
    try:
        hermes.gateway()
    except BridgeError as error:
        is_chosen = delegation_settings().hermes_backend != "auto"
        if not is_chosen and not grants.any_client_delegates():
            return error
    return None


def probe(backend: Backend, seconds: float) -> dict[str, Any]:
    """Ask Hermes, from blocking code, for what `Backend.describe` gives."""
    return call_within(backend.describe, seconds)


def call_within(call: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Run a coroutine from blocking code.

    Raises a BridgeError that says what to do, also if no answer comes in time.
    """

    async def ask() -> T:
        return await asyncio.wait_for(call(), seconds)

    try:
        return async_to_sync(ask)()
    except TimeoutError:
        raise BridgeError(
            "a2a_timeout", f"Hermes did not answer in {seconds:g} s.", "Run `hermes gateway restart`.", status=503
        ) from None
