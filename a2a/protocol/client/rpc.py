"""JSON-RPC calls to the agent, and finding out from its card where a profile takes them."""

import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import ValidationError

from a2a import hermes_http
from a2a.backend_interface import Claim
from a2a.ledger.states import NotTaken
from a2a.models import delegation_settings
from a2a.protocol import wire
from a2a.protocol.wire import Code
from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network, program
from hermesbridge.lib.nested import dig, listed
from hermesbridge.lib.text import clip
from hermesbridge.storage import data_folder

LOOK_SECONDS = 10
TURN_ON = (
    "For Hermes 0.20 or later, run `hermes plugins enable a2a-platform --no-allow-tool-override`, "
    "`hermes config set gateway.platforms.a2a.enabled true`, then `hermes gateway run`."
)
M = TypeVar("M", bound=wire.Model)
LOOKS_A_MINUTE = 30
"""Hermes allows 60 calls a minute of any kind. The other half is kept for sends and cancels."""
SILENT_SECONDS = 75
"""A stream that is silent this long has broken, since keepalives come far more often."""
UNSTREAMED_SECONDS = 3600
"""A profile that Hermes runs as a subprocess sends nothing until it ends."""

_looks: deque[float] = deque(maxlen=LOOKS_A_MINUTE)


@dataclass(frozen=True)
class AgentAddress:
    url: str
    tenant: str
    card: wire.AgentCard


class RpcRefusal(BridgeError):
    """The agent declined the call before it did anything. `number` is the JSON-RPC code, if it gave one."""

    def __init__(self, code: str, cause: str, remedy: str, number: object = None) -> None:
        super().__init__(code, cause, remedy, status=503)
        self.number = number


class UnclearReply(BridgeError):
    """The call may have arrived, and what came back does not say what became of it."""


async def locate(profile: str) -> AgentAddress:
    """Find where a profile takes calls. It is asked afresh each time, since a card is not rate limited."""
    base, tenant = (_base_url(), "") if profile == "default" else await _served(profile)
    status, body = await _get(base + wire.CARD_PATH)
    if status in hermes_http.BUSY:
        raise NotTaken("a2a_unreachable", f"Hermes is busy (HTTP {status}).", "Wait for it.", busy=True)
    if status in (401, 403):
        raise _bad_token("Hermes refused to show its agent card.")
    if status != 200:
        code = "a2a_not_found" if status == 404 else "a2a_http"
        why = _unreachable(base, f"HTTP {status} came in place of an agent card")
        raise BridgeError(code, why.cause, why.remedy, status=503)
    try:
        card = wire.AgentCard.model_validate(body)
    except ValidationError:
        card = wire.AgentCard(name="")
    for interface in card.supported_interfaces:
        if interface.protocol_binding == wire.BINDING and wire.is_supported(interface.protocol_version):
            return AgentAddress(_checked(interface.url), interface.tenant or tenant, card)
    why = _unreachable(base, "There is no agent card with JSON-RPC for A2A 1.0")
    raise BridgeError("a2a_invalid_response", why.cause, why.remedy, status=503)


async def health() -> dict[str, Any]:
    """Give the agent's health page, which is empty for an agent that has none."""
    status, body = await _get(f"{_base_url()}/health")
    return body if status == 200 else {}


async def call(address: AgentAddress, method: str, params: dict[str, Any], answer: type[M]) -> M:
    async with aclosing(_results(address, method, params, LOOK_SECONDS)) as results:
        return _parse(answer, await anext(results, None))


async def stream(
    address: AgentAddress, method: str, params: dict[str, Any], claim: Claim | None = None
) -> AsyncGenerator[wire.Event, None]:
    """Give the events, also from an agent that answers with one JSON object."""
    seconds = SILENT_SECONDS if address.card.capabilities.streaming else UNSTREAMED_SECONDS
    async with aclosing(_results(address, method, params, seconds, claim)) as results:
        async for result in results:
            bare_task = isinstance(result, dict) and {"id", "status"} <= result.keys()
            yield _parse(wire.Event, {"task": result} if bare_task else result)


def spend_look() -> None:
    """Count a call that only asks, and raise NotTaken if too many were made this minute."""
    now = time.monotonic()
    if len(_looks) == LOOKS_A_MINUTE and now - _looks[0] < 60:
        raise NotTaken(
            "a2a_rate_limited", "Hermes has been asked as often as its rate limit allows.", "Wait a minute.", busy=True
        )
    _looks.append(now)


def authorization() -> dict[str, str]:
    token = delegation_settings().hermes_a2a_token
    if not (token.isascii() and token.isprintable()):
        raise _bad_token("The A2A token holds characters that HTTP cannot carry.")
    return {"Authorization": f"Bearer {token.strip()}"} if token.strip() else {}


def _base_url() -> str:
    return delegation_settings().hermes_a2a_url.rstrip("/")


def _bad_token(cause: str) -> BridgeError:
    remedy = f"Set the plugin's A2A_BEARER_TOKEN with `{program.NAME} config set hermes_a2a_token TOKEN`."
    return BridgeError("a2a_auth", cause, remedy, status=503)


def _unreachable(url: str, cause: str = "Nothing answers") -> NotTaken:
    """Make the error for a plugin that does not answer. With `auto`, its remedy is to turn the gateway API on."""
    problem = f"{cause} at {network.origin_of(url)}, the address for Hermes's A2A plugin."
    if delegation_settings().hermes_backend == "auto":
        try:
            hermes.gateway()
        except BridgeError as first_choice:
            return NotTaken(
                first_choice.code,
                f"{first_choice.cause} {problem}",
                first_choice.remedy,
                expected_back=hermes_http.has_answered(url),
            )
    return NotTaken("a2a_unreachable", problem, TURN_ON, expected_back=hermes_http.has_answered(url))


async def _served(profile: str) -> tuple[str, str]:
    """Give its URL and tenant. Hermes answers for an unknown path or tenant as its root agent, so it is asked first."""
    for agent in listed(await health(), "served_agents"):
        if dig(agent, "profile") == profile:
            return _checked(str(agent.get("url"))).rstrip("/"), str(agent.get("tenant") or "")
    raise BridgeError(
        "unsupported_profile",
        f"Hermes's A2A plugin does not list profile {profile}.",
        "Add it under gateway.platforms.a2a.extra.agents in Hermes's config.yaml and run `hermes gateway restart`. "
        "If it is there, check `hermes_a2a_token`.",
    )


def _checked(url: str) -> str:
    if not network.is_loopback_url(url):
        raise BridgeError(
            "unsafe_agent_card",
            f"Hermes's agent card names {clip(network.host_of(url) or 'an unusable address', 100)}, and the bridge "
            "calls only this machine.",
            "Remove A2A_PUBLIC_URL from Hermes's .env, then run `hermes gateway restart`.",
            status=503,
        )
    server = data_folder.running_server()
    if server and urlsplit(server.url).port == urlsplit(url).port:
        raise BridgeError(
            "unsafe_agent_card",
            "`hermes_a2a_url` leads back to this bridge.",
            "Set it to where Hermes's A2A plugin listens.",
            status=503,
        )
    return url


async def _get(url: str) -> tuple[int, dict[str, Any]]:
    try:
        async with hermes_http.stream("GET", url, authorization(), timeout=LOOK_SECONDS) as response:
            return response.status_code, await hermes_http.read_object(response)
    except httpx.HTTPError:
        raise _unreachable(url) from None


async def _results(
    address: AgentAddress, method: str, params: dict[str, Any], seconds: int, claim: Claim | None = None
) -> AsyncGenerator[Any, None]:
    body = wire.request(method, params | ({"tenant": address.tenant} if address.tenant else {}))
    headers = authorization() | {"A2A-Version": wire.VERSION, "Accept": "text/event-stream, application/json"}
    timeout = httpx.Timeout(seconds, connect=min(seconds, hermes_http.CONNECT_SECONDS))
    try:
        async with hermes_http.stream("POST", address.url, headers, body, claim, timeout=timeout) as response:
            if response.status_code != 200:
                raise _refusal(response, await hermes_http.read_object(response))
            if "text/event-stream" not in response.headers.get("Content-Type", "").lower():
                yield _result(await hermes_http.read_object(response), "a2a_invalid_response")
                return
            async for event in hermes_http.events(response):
                yield _result(event, "a2a_invalid_sse")
    except hermes_http.NEVER_SENT:
        raise _unreachable(address.url) from None
    except httpx.TimeoutException:
        raise UnclearReply("a2a_timeout", f"Hermes sent nothing for {seconds} s.") from None
    except httpx.HTTPError:
        raise UnclearReply("a2a_transport_ambiguous", "The connection to Hermes broke.") from None
    except ValueError:
        raise UnclearReply("a2a_invalid_sse", "Hermes sent an event of over 16 MiB.") from None


def _result(response: dict[str, Any], code_if_unreadable: str) -> Any:
    if error := response.get("error"):
        number = dig(error, "code")
        message = f"Hermes answered with error {clip(str(number), 20)}: {_reason(response)}."
        # Any other error may have come after the work began.
        if number not in [code for code in Code if code not in (Code.INTERNAL_ERROR, Code.REFUSED)]:
            raise UnclearReply("a2a_rpc_error", message)
        code = "a2a_task_not_found" if number == Code.TASK_NOT_FOUND else "a2a_rpc_error"
        raise RpcRefusal(code, message, "See its gateway's log.", number)
    if "result" not in response:
        raise UnclearReply(code_if_unreadable, "Hermes's answer was not JSON-RPC.")
    return response["result"]


def _parse(model: type[M], result: object) -> M:
    try:
        return model.model_validate(result)
    except ValidationError:
        raise UnclearReply("a2a_invalid_response", "Hermes's answer was not A2A 1.0.") from None


def _refusal(response: httpx.Response, body: dict[str, Any]) -> BridgeError:
    status = response.status_code
    detail = f"HTTP {status}: {_reason(body)}"
    if status in hermes_http.BUSY:
        return hermes_http.busy(status, detail, response.headers.get("Retry-After", ""))
    if status in (401, 403):
        why = _bad_token(f"Hermes refused the bridge ({detail}).")
        return RpcRefusal("a2a_auth", why.cause, why.remedy)
    if 300 <= status < 500:
        code = "a2a_not_found" if status == 404 else "a2a_http"
        remedy = "Check `hermes_a2a_url`, and see its gateway's log."
        return RpcRefusal(code, f"Hermes answered {detail}.", remedy, dig(body, "error", "code"))
    return UnclearReply("a2a_http", f"Hermes answered {detail}.")


def _reason(body: dict[str, Any]) -> str:
    return clip(str(dig(body, "error", "message") or "no reason given"), 300).rstrip(".")
