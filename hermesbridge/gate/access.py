"""What a client may do now. Its checks read only cached values, so they are safe on the event loop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from hermesbridge.auth import clients
from hermesbridge.auth.clients import Caller
from hermesbridge.auth.oauth import grants
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.models import Group, bridge_settings

_open_calls: dict[asyncio.Timeout, Caller] = {}


def require_unpaused() -> None:
    if bridge_settings().paused:
        raise BridgeError(
            "paused",
            "The owner has paused the bridge.",
            f"Ask them to run `{program.NAME} config set paused false`.",
            retryable=True,
            status=503,
        )


def require_group(caller: Caller, group: Group) -> None:
    if group not in caller.groups:
        raise BridgeError(
            "not_allowed",
            f"Client {caller.name} does not have the {group} group.",
            "The owner can tick it under Clients in the admin.",
            status=403,
        )


def require_writing(caller: Caller) -> None:
    """Raise if the kill switch is on, or the client is read-only."""
    if bridge_settings().read_only:
        raise BridgeError(
            "read_only",
            "The bridge is read-only.",
            f"The owner can run `{program.NAME} config set read_only false`.",
            status=403,
        )
    if caller.read_only:
        raise BridgeError(
            "read_only",
            f"Client {caller.name} is read-only.",
            "The owner can change that under Clients in the admin.",
            status=403,
        )


def switched_off(key: str) -> BridgeError:
    return BridgeError(
        "switched_off",
        f"{key} is switched off.",
        f"The owner can run `{program.NAME} config set {key} true`.",
        status=403,
    )


def client_now(client_id: int | None, group: Group) -> Caller:
    """Look up, as it is now, the client that began some work earlier.

    It belongs to the client, and so outlives a change of token.
    """
    caller = clients.active().get(client_id or 0)
    if caller is None:
        raise BridgeError("client_revoked", "The owner has revoked the client that began this.", status=403)
    require_group(caller, group)
    return caller


def caller_now(earlier: Caller, group: Group) -> Caller:
    """Look up the client behind a call or a command as it is now. Raise if the work that it began may not go on."""
    if earlier.task and earlier.task.ended.is_set():
        raise task_ended()
    if earlier.grant_id and not grants.stands(earlier.grant_id):
        raise BridgeError("client_revoked", "The OAuth grant of the app that began this has ended.", status=403)
    now = client_now(earlier.id, earlier.task.group if earlier.task else group)
    return replace(now, grant_id=earlier.grant_id, task=earlier.task)


def task_ended() -> BridgeError:
    return BridgeError("task_ended", "The task that began this has ended.", "Do nothing more for it.", status=403)


def require_admitted(caller: Caller) -> None:
    if not _is_still_admitted(caller):
        raise _withdrawn()


def require_still_listening(caller: Caller, group: Group) -> None:
    """Raise if a stream would be telling a client what it may no longer ask."""
    require_admitted(caller)
    client_now(caller.id, group)
    require_unpaused()


@asynccontextmanager
async def while_admitted(caller: Caller) -> AsyncIterator[None]:
    """Watch a call that may stay open, so that a token which is withdrawn meanwhile gets no reply."""
    try:
        async with asyncio.timeout(None) as limit:
            _open_calls[limit] = caller
            try:
                yield
            finally:
                del _open_calls[limit]
    except TimeoutError:
        raise _withdrawn() from None


async def end_withdrawn_calls() -> None:
    for limit, caller in _open_calls.items():
        if not (limit.expired() or _is_still_admitted(caller)):
            limit.reschedule(0)


def _is_still_admitted(caller: Caller) -> bool:
    """Say whether what let an open call in still stands: its way in, and its OAuth grant or else its token."""
    now = clients.active().get(caller.id)
    if now is None or (caller.tunnelled and not now.remote):
        return False
    if caller.grant_id:
        return grants.stands(caller.grant_id)
    return caller.task is not None or now.token_hash == caller.token_hash  # A task has a token of its own.


def _withdrawn() -> BridgeError:
    cause = "The owner withdrew this token while the call was open."
    return BridgeError("unauthorized", cause, "What it began may carry on, so do not repeat it.", status=401)
