"""Telling a client that listens when its list of tools has changed."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from hermesbridge.auth import clients
from hermesbridge.background import supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access, calls
from hermesbridge.lib.notifier import listening
from hermesbridge.web.guard import Scope

MAX_STREAMS = 64
"""The most streams that one client may hold. Each of its windows has one."""

_streams: Counter[int] = Counter()


async def announce(scope: Scope, begin: Callable[[], Awaitable[None]], changed: Callable[[], Awaitable[None]]) -> None:
    """Await `begin`, and then `changed` after each change. It ends with a `BridgeError` once the token is withdrawn."""
    caller = clients.caller_in(scope)
    if _streams[caller.id] >= MAX_STREAMS:
        cause = f"This client already listens on {MAX_STREAMS} streams, which is the most."
        raise BridgeError("busy", cause, "Close one.", retryable=True, status=429)
    _streams[caller.id] += 1
    try:
        with listening(supervisor.config_changed) as listener:
            async with access.while_admitted(caller):
                access.require_admitted(caller)
                known = _listing(scope)
                await begin()
                while await listener.wait():
                    if (now := _listing(scope)) != known:
                        known = now
                        await changed()
    finally:
        _streams[caller.id] -= 1


def _listing(scope: Scope) -> list[dict[str, Any]]:
    """Give the tools that a new request of this stream's client would be offered."""
    now = clients.active().get(scope["caller"].id)
    return [tool.listing for tool in calls.offered(clients.caller_in({**scope, "caller": now}))] if now else []
