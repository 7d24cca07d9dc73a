"""Finding out from the agent card where a profile takes calls."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx
from pydantic import ValidationError

from a2a import wire
from a2a.backends import http
from a2a.ledger.outcomes import NotTaken
from a2a.models import delegation_settings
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


@dataclass(frozen=True)
class Address:
    url: str
    tenant: str
    card: wire.AgentCard


def base_url() -> str:
    return delegation_settings().hermes_a2a_url.rstrip("/")


def authorization() -> dict[str, str]:
    token = delegation_settings().hermes_a2a_token
    if not (token.isascii() and token.isprintable()):
        raise bad_token("The A2A token holds characters that HTTP cannot carry.")
    return {"Authorization": f"Bearer {token.strip()}"} if token.strip() else {}


def bad_token(cause: str) -> BridgeError:
    remedy = f"Set the plugin's A2A_BEARER_TOKEN with `{program.NAME} config set hermes_a2a_token TOKEN`."
    return BridgeError("a2a_auth", cause, remedy, status=503)


def unreachable(url: str, cause: str = "Nothing answers") -> NotTaken:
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
                expected_back=http.has_answered(url),
            )
    return NotTaken("a2a_unreachable", problem, TURN_ON, expected_back=http.has_answered(url))


async def locate(profile: str) -> Address:
    """Afresh for each use: reading a card does not count against Hermes's rate limit."""
    base, tenant = (base_url(), "") if profile == "default" else await _served(profile)
    status, body = await _get(base + wire.CARD_PATH)
    if status in http.BUSY:
        raise NotTaken("a2a_unreachable", f"Hermes is busy (HTTP {status}).", "Wait for it.", busy=True)
    if status in (401, 403):
        raise bad_token("Hermes refused to show its agent card.")
    if status != 200:
        code = "a2a_not_found" if status == 404 else "a2a_http"
        why = unreachable(base, f"HTTP {status} came in place of an agent card")
        raise BridgeError(code, why.cause, why.remedy, status=503)
    try:
        card = wire.AgentCard.model_validate(body)
    except ValidationError:
        card = wire.AgentCard(name="")
    for interface in card.supported_interfaces:
        if interface.protocol_binding == wire.BINDING and wire.is_supported(interface.protocol_version):
            return Address(_checked(interface.url), interface.tenant or tenant, card)
    why = unreachable(base, "There is no agent card with JSON-RPC for A2A 1.0")
    raise BridgeError("a2a_invalid_response", why.cause, why.remedy, status=503)


async def health() -> dict[str, Any]:
    """Give the agent's health page, which is empty for an agent that has none."""
    status, body = await _get(f"{base_url()}/health")
    return body if status == 200 else {}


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
        async with http.stream("GET", url, authorization(), timeout=LOOK_SECONDS) as response:
            return response.status_code, await http.read_object(response)
    except httpx.HTTPError:
        raise unreachable(url) from None
