"""Passing on the server's notices that the tools have changed, also across its restarts and a change of token."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hermesbridge.errors import BridgeError
from hermesbridge.lib.backoff import backoff
from hermesbridge.lib.nested import dig
from hermesbridge.relay import launch
from hermesbridge.relay.link import RelayedCall, ServerLink

MAX_PAUSE_SECONDS = 4
_CHANGED = "notifications/tools/list_changed"
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_INTERNAL_ERROR = -32603


def follow(
    link: ServerLink,
    request: bytes | None,
    headers: dict[str, str],
    write: Callable[[Any], None],
    greeted: bool,
    call: RelayedCall,
) -> None:
    """Hold a stream until the call is dropped. `request` is a `subscriptions/listen`, or None after a handshake.

    A client that was `greeted` from memory has its subscription acknowledged at once, since it may list no tools until
    then. It is told to list them again when the server is up.
    """
    if request and greeted:
        wanted = dig(_decoded(request), "params", "notifications", "toolsListChanged") is True
        params = {"notifications": {"toolsListChanged": True} if wanted else {}, "_meta": {_SUBSCRIPTION: call.id}}
        write({"jsonrpc": "2.0", "method": _ACKNOWLEDGED, "params": params})
    if request:
        with suppress(BridgeError):  # It may be the client's first request. If it cannot start, the next will say why.
            launch.find_or_start()
    has_opened, failures = greeted, 0
    while not call.dropped.is_set():
        for data in link.events(call, request, headers):
            match _decoded(data):
                case None if not data and not request:
                    if has_opened:  # The tools may have changed while nobody listened.
                        write({"jsonrpc": "2.0", "method": _CHANGED})
                    has_opened, failures = True, 0
                case {"method": method, "params": params} as notice if method == _ACKNOWLEDGED:
                    if not has_opened:
                        write(notice)
                    elif params["notifications"].get("toolsListChanged"):
                        write({"jsonrpc": "2.0", "method": _CHANGED, "params": {"_meta": params["_meta"]}})
                    has_opened, failures = True, 0
                case {"method": _} as notice:
                    write(notice)
                case {"jsonrpc": _, "error": {"code": code}} as refusal if request and code != _INTERNAL_ERROR:
                    write(refusal | {"id": call.id})  # The request itself is wrong, so asking again would not help.
                    return
        call.dropped.wait(backoff(failures, MAX_PAUSE_SECONDS))
        failures += 1


def _decoded(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError:  # A stream that breaks may end in half a message.
        return None
