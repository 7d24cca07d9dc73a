"""JSON-RPC calls to the agent."""

import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from a2a import wire
from a2a.backends import http
from a2a.backends.a2a_plugin import discovery
from a2a.backends.a2a_plugin.discovery import Address
from a2a.backends.base import Claim
from a2a.ledger.outcomes import NotTaken
from a2a.wire import Code
from hermesbridge.errors import BridgeError
from hermesbridge.lib.nested import dig
from hermesbridge.lib.text import clip

M = TypeVar("M", bound=wire.Model)

LOOKS_A_MINUTE = 30
"""Hermes allows 60 calls a minute of any kind. The other half is kept for sends and cancels."""
SILENT_SECONDS = 75
"""A stream that is silent this long has broken, since keepalives come far more often."""
UNSTREAMED_SECONDS = 3600
"""A profile that Hermes runs as a subprocess sends nothing until it ends."""

_looks: deque[float] = deque(maxlen=LOOKS_A_MINUTE)


class Refused(BridgeError):
    """The agent declined the call before it did anything. `number` is the JSON-RPC code, if it gave one."""

    def __init__(self, code: str, cause: str, remedy: str, number: object = None) -> None:
        super().__init__(code, cause, remedy, status=503)
        self.number = number


class Unclear(BridgeError):
    """The call may have arrived, and what came back does not say what became of it."""


def spend_look() -> None:
    """Count a call that only asks, and raise NotTaken if too many were made this minute."""
    now = time.monotonic()
    if len(_looks) == LOOKS_A_MINUTE and now - _looks[0] < 60:
        raise NotTaken(
            "a2a_rate_limited", "Hermes has been asked as often as its rate limit allows.", "Wait a minute.", busy=True
        )
    _looks.append(now)


async def call(address: Address, method: str, params: dict[str, Any], answer: type[M]) -> M:
    async with aclosing(_results(address, method, params, discovery.LOOK_SECONDS)) as results:
        return _parse(answer, await anext(results, None))


async def stream(
    address: Address, method: str, params: dict[str, Any], claim: Claim | None = None
) -> AsyncGenerator[wire.Event, None]:
    """Give the events, also from an agent that answers with one JSON object."""
    seconds = SILENT_SECONDS if address.card.capabilities.streaming else UNSTREAMED_SECONDS
    async with aclosing(_results(address, method, params, seconds, claim)) as results:
        async for result in results:
            bare_task = isinstance(result, dict) and "id" in result and "status" in result
            yield _parse(wire.Event, {"task": result} if bare_task else result)


async def _results(
    address: Address, method: str, params: dict[str, Any], seconds: int, claim: Claim | None = None
) -> AsyncGenerator[Any, None]:
    body = wire.request(method, params | ({"tenant": address.tenant} if address.tenant else {}))
    headers = discovery.authorization() | {"A2A-Version": wire.VERSION, "Accept": "text/event-stream, application/json"}
    timeout = httpx.Timeout(seconds, connect=min(seconds, http.CONNECT_SECONDS))
    try:
        async with http.stream("POST", address.url, headers, body, claim, timeout=timeout) as response:
            if response.status_code != 200:
                raise _refusal(response, await http.read_object(response))
            if "text/event-stream" not in response.headers.get("Content-Type", "").lower():
                yield _result(await http.read_object(response), "a2a_invalid_response")
                return
            async for event in http.events(response):
                yield _result(event, "a2a_invalid_sse")
    except http.NEVER_SENT:
        raise discovery.unreachable(address.url) from None
    except httpx.TimeoutException:
        raise Unclear("a2a_timeout", f"Hermes sent nothing for {seconds} s.") from None
    except httpx.HTTPError:
        raise Unclear("a2a_transport_ambiguous", "The connection to Hermes broke.") from None
    except ValueError:
        raise Unclear("a2a_invalid_sse", "Hermes sent an event of over 16 MiB.") from None


def _result(response: dict[str, Any], code_if_unreadable: str) -> Any:
    if error := response.get("error"):
        number = dig(error, "code")
        message = f"Hermes answered with error {clip(str(number), 20)}: {_reason(response)}."
        # Any other error may have come after the work began.
        if number not in [code for code in Code if code not in (Code.INTERNAL_ERROR, Code.REFUSED)]:
            raise Unclear("a2a_rpc_error", message)
        code = "a2a_task_not_found" if number == Code.TASK_NOT_FOUND else "a2a_rpc_error"
        raise Refused(code, message, "See its gateway's log.", number)
    if "result" not in response:
        raise Unclear(code_if_unreadable, "Hermes's answer was not JSON-RPC.")
    return response["result"]


def _parse(model: type[M], result: object) -> M:
    try:
        return model.model_validate(result)
    except ValidationError:
        raise Unclear("a2a_invalid_response", "Hermes's answer was not A2A 1.0.") from None


def _refusal(response: httpx.Response, body: dict[str, Any]) -> BridgeError:
    status = response.status_code
    detail = f"HTTP {status}: {_reason(body)}"
    if status in http.BUSY:
        return http.busy(status, detail, response.headers.get("Retry-After", ""))
    if status in (401, 403):
        why = discovery.bad_token(f"Hermes refused the bridge ({detail}).")
        return Refused("a2a_auth", why.cause, why.remedy)
    if 300 <= status < 500:
        code = "a2a_not_found" if status == 404 else "a2a_http"
        remedy = "Check `hermes_a2a_url`, and see its gateway's log."
        return Refused(code, f"Hermes answered {detail}.", remedy, dig(body, "error", "code"))
    return Unclear("a2a_http", f"Hermes answered {detail}.")


def _reason(body: dict[str, Any]) -> str:
    return clip(str(dig(body, "error", "message") or "no reason given"), 300).rstrip(".")
