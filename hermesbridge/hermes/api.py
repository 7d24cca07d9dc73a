"""How Hermes's gateway is set up: where its API listens, its key, and which profiles it serves."""

import os
from dataclasses import dataclass, field

from hermesbridge import network, program
from hermesbridge.errors import BridgeError
from hermesbridge.formats.trees import dig
from hermesbridge.hermes.files import INSTALL, config, dotenv, home
from hermesbridge.models import bridge_settings
from hermesbridge.text import SWITCH_WORDS, clip

DEFAULT_API_PORT = 8642
MIN_KEY_LENGTH = 16
"""Hermes stays up with no listener when its key is shorter."""


@dataclass(frozen=True)
class Gateway:
    url: str
    key: str = field(repr=False)


def gateway() -> Gateway:
    """Where Hermes's API listens: from the bridge's settings, else from Hermes's files as they are now."""
    settings = bridge_settings()
    key = settings.hermes_api_key or api_setting("key")
    if len(key) < MIN_KEY_LENGTH or not (key.isascii() and key.isprintable()):
        raise BridgeError("a2a_unreachable", _why_no_api(key), retryable=True, status=503)
    return Gateway(settings.hermes_api_url.rstrip("/") or _api_url(), key)


def _api_url() -> str:
    url = network.url_of_listener(api_setting("host") or "127.0.0.1", api_setting("port") or DEFAULT_API_PORT)
    if not network.is_loopback_url(url):
        raise BridgeError(
            "a2a_unreachable",
            f"Hermes's API is set to listen at {clip(url, 100)}, and the bridge calls only this machine. "
            f"Correct API_SERVER_HOST and API_SERVER_PORT in {home() / '.env'}, then run `hermes gateway restart`.",
            status=503,
        )
    return url


def api_setting(name: str) -> str:
    """The `key`, `host` or `port` that Hermes gives its API, or nothing."""
    variable, tree = f"API_SERVER_{name.upper()}", config()
    places = (
        dotenv().get(variable),
        os.environ.get(variable),
        tree.get(variable),
        dig(tree, "platforms", "api_server", "extra", name),
        dig(tree, "gateway", "platforms", "api_server", "extra", name),
    )
    return next((str(value).strip() for value in places if value), "")


def multiplex_keys() -> tuple[str, ...]:
    """Where the switch for serving other profiles is in config.yaml. One at the top beats one under `gateway`."""
    return ("multiplex_profiles",) if "multiplex_profiles" in config() else ("gateway", "multiplex_profiles")


def serves(profile: str) -> bool:
    chosen = dotenv().get("GATEWAY_MULTIPLEX_PROFILES") or dig(config(), *multiplex_keys())
    return profile == "default" or SWITCH_WORDS.get(str(chosen).strip().lower(), False)


def _why_no_api(key: str) -> str:
    turn_on = f"run `{program.NAME} connect hermes`, then `hermes gateway run`"
    if key:
        return (
            f"Hermes's API key must be {MIN_KEY_LENGTH} or more plain characters. "
            f"Remove API_SERVER_KEY from its files in {home()}, {turn_on}."
        )
    if not home().is_dir():
        return (
            f"Hermes was not found in {home()}. Set HERMES_HOME if it lives elsewhere. "
            f"Otherwise run {INSTALL} and `hermes setup`, {turn_on}."
        )
    return f"Hermes's API is off: {home() / '.env'} has no API_SERVER_KEY. To turn it on, {turn_on}."
