"""Whether Hermes can be reached, for `doctor` and the dashboard."""

import asyncio
from typing import Any

from asgiref.sync import async_to_sync

from a2a.backends.base import Backend
from a2a.models import delegation_settings
from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.models import Client


def never_set_up() -> BridgeError | None:
    """Why there is no gateway, if nothing needs one yet: someone may use only the workbench."""
    try:
        hermes.gateway()
    except BridgeError as error:
        chosen = delegation_settings().hermes_backend != "auto"
        return None if chosen or Client.objects.filter(delegate=True, revoked=False).exists() else error
    return None


def describe(backend: Backend, seconds: float) -> dict[str, Any]:
    """For blocking code. Raises a BridgeError that says what to do, also if no answer comes in time."""

    async def ask() -> dict[str, Any]:
        return await asyncio.wait_for(backend.describe(), seconds)

    try:
        return async_to_sync(ask)()
    except TimeoutError:
        message = f"Hermes did not answer in {seconds:g} s. Run `hermes gateway restart`."
        raise BridgeError("a2a_timeout", message, status=503) from None
