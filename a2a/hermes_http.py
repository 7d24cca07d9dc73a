"""The one HTTP client that calls Hermes: loopback only, with no redirects and no proxy."""

import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import Any, cast

import httpx
import httpx2

from a2a.backend_interface import Claim
from a2a.ledger.states import NotTaken
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network

MAX_BODY_BYTES = 64 * 1024 * 1024
MAX_EVENT_BYTES = 16 * 1024 * 1024
CONNECT_SECONDS = 30
"""A Hermes that is down refuses at once. A slow connection means a busy bridge, which must not fail a task."""
BUSY = (429, 503)
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
"""The only failures after which a request certainly did not arrive."""

_answered: set[str] = set()


@cache
def client() -> httpx.AsyncClient:
    return httpx.AsyncClient(
        trust_env=False,
        # A run's stream has a keepalive every 30 s.
        timeout=httpx.Timeout(75, connect=CONNECT_SECONDS),
        # Without keep-alive, a send never meets a connection that Hermes has just closed, which would look ambiguous.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        event_hooks={"request": [_require_loopback], "response": [_note_success]},
    )


def stream(
    method: str, url: str, headers: dict[str, str], body: object = None, claim: Claim | None = None, **options: Any
) -> AbstractAsyncContextManager[httpx.Response]:
    """Send a request with a JSON body. With a claim, the connection is made first, and the body waits for the claim."""
    if claim is None:
        return client().stream(method, url, json=body, headers=headers, **options)
    data = json.dumps(body, ensure_ascii=False).encode()

    async def once_claimed() -> AsyncIterator[bytes]:
        await claim()
        yield data

    described = {"Content-Type": "application/json", "Content-Length": str(len(data))}
    return client().stream(method, url, content=once_claimed(), headers=headers | described, **options)


async def read_object(response: httpx.Response) -> dict[str, Any]:
    return await network.read_json(response.aiter_bytes(), MAX_BODY_BYTES)


async def events(response: httpx.Response) -> AsyncIterator[dict[str, Any]]:
    """Give each server-sent event's data as a JSON object.

    Raises ValueError for one that is too long, or no such stream.
    """
    try:
        # httpx2's parser reads an httpx response too. Unlike httpx's own line reader, it does not break at U+2028.
        async for event in httpx2.EventSource(cast(httpx2.Response, response), MAX_EVENT_BYTES):
            if event.data:
                yield network.parse_object(event.data)
    except httpx2.SSEError as error:
        raise ValueError(str(error)) from None


def busy(status: int, detail: str, retry_after: str) -> NotTaken:
    """Make the refusal for a status in `BUSY`."""
    code = "a2a_rate_limited" if status == 429 else "a2a_unreachable"
    return NotTaken(
        code, f"Hermes is busy ({detail}).", "Wait for it.", busy=True, retry_after=network.retry_after(retry_after)
    )


def has_answered(url: str) -> bool:
    """Tell whether Hermes has worked at this address since the server started, so that it can be expected back."""
    return network.origin_of(url) in _answered


async def _require_loopback(request: httpx.Request) -> None:
    if not network.is_loopback(request.url.host):
        raise BridgeError("unsafe_agent_card", f"{request.url.host} is not this machine, so it was not called.")


async def _note_success(response: httpx.Response) -> None:
    if response.is_success:
        _answered.add(network.origin_of(str(response.url)))
