"""Hermes's gateway, as its files show it: its API's address and key, the profiles it serves, and whether it runs."""

import json
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from hermesbridge.errors import BridgeError
from hermesbridge.hermes import features
from hermesbridge.hermes.homes import INSTALL, config, dotenv, home, home_of
from hermesbridge.lib import network, program
from hermesbridge.lib.nested import dig
from hermesbridge.lib.text import SWITCH_WORDS, clip
from hermesbridge.models import bridge_settings

DEFAULT_API_PORT = 8642
MIN_KEY_LENGTH = 16
"""Hermes stays up with no listener when its key is shorter."""
API_BLOCKS = (("gateway", "api_server"), ("platforms", "api_server"), ("gateway", "platforms", "api_server"))
"""Where config.yaml may set the API up. An earlier block wins over a later one."""
_PLACEHOLDER_KEY = "your_api_key_here"

WARM_UP = timedelta(seconds=25)
"""For up to 20 s after it calls itself running, a gateway holds messages back. Nothing shows when that ends."""


@dataclass(frozen=True)
class Gateway:
    url: str
    key: str = field(repr=False)


def gateway() -> Gateway:
    """Say where Hermes's API listens: from the bridge's settings, else from Hermes's files as they are now."""
    settings = bridge_settings()
    key = settings.hermes_api_key or api_setting("key")
    if not is_usable_key(key):
        raise BridgeError("a2a_unreachable", *_why_no_api(key), retryable=True, status=503)
    return Gateway(settings.hermes_api_url.rstrip("/") or _api_url(), key)


def profile_key(profile: str) -> str:
    """Give the key in a named profile's own `.env`, or nothing."""
    folder = home_of(profile)
    if profile == "default" or folder is None:
        return ""
    key = str(dotenv(folder).get("API_SERVER_KEY") or "").strip()
    return key if is_usable_key(key) else ""


def is_usable_key(key: str) -> bool:
    if len(key) < MIN_KEY_LENGTH or key == _PLACEHOLDER_KEY:
        return False
    return key.isascii() and key.isprintable()


def _api_url() -> str:
    url = network.url_of_listener(api_setting("host") or "127.0.0.1", api_setting("port") or DEFAULT_API_PORT)
    if not network.is_loopback_url(url):
        raise BridgeError(
            "a2a_unreachable",
            f"Hermes's API is set to listen at {clip(url, 100)}, and the bridge calls only this machine.",
            f"Correct API_SERVER_HOST and API_SERVER_PORT in {home() / '.env'}, then run `hermes gateway restart`.",
            status=503,
        )
    return url


def api_setting(name: str) -> str:
    """Give the `key`, `host` or `port` that Hermes gives its API, or nothing."""
    variable = f"API_SERVER_{name.upper()}"
    places = (dotenv().get(variable), os.environ.get(variable), config().get(variable), block_setting(name, home()))
    return next((str(value).strip() for value in places if value), "")


def block_setting(name: str, profile_home: Path) -> str:
    """Read a setting of the API from the `API_BLOCKS` of one profile alone."""
    blocks = [dig(config(profile_home), *keys) for keys in API_BLOCKS]
    # A block with a key is followed on any version, since `connect` copies it to where an older Hermes looks.
    is_set_without_a_key = dig(blocks[0], name) and not dig(blocks[0], "key")
    if is_set_without_a_key and not features.installed().reads_gateway_api_block:
        del blocks[0]
    places = [*(dig(block, "extra", name) for block in blocks), *(dig(block, name) for block in blocks)]
    return next((str(value).strip() for value in places if value), "")


def multiplex_keys() -> tuple[str, ...]:
    """Say where the switch for serving other profiles is in config.yaml. One at the top beats one under `gateway`."""
    return ("multiplex_profiles",) if "multiplex_profiles" in config() else ("gateway", "multiplex_profiles")


def serves(profile: str) -> bool:
    """Tell whether the gateway serves this profile.

    A Hermes that multiplexes by default also overwrites a `false` in its config.yaml.
    """
    if profile == "default":
        return True
    if (forced := _switch(dotenv().get("GATEWAY_MULTIPLEX_PROFILES"))) is not None:
        return forced
    return _switch(dig(config(), *multiplex_keys())) or features.installed().multiplexes_by_default


def _switch(value: object) -> bool | None:
    return SWITCH_WORDS.get(str(value).strip().lower())


def _why_no_api(key: str) -> tuple[str, str]:
    """Give the cause and the remedy."""
    turn_on = f"run `{program.NAME} connect hermes`, then `hermes gateway run`"
    if key:
        cause = f"Hermes's API key must be {MIN_KEY_LENGTH} or more plain characters."
        return cause, f"Remove API_SERVER_KEY from its files in {home()}, {turn_on}."
    if not home().is_dir():
        install = f"Otherwise run {INSTALL} and `hermes setup`, {turn_on}."
        return f"Hermes was not found in {home()}.", f"Set HERMES_HOME if it lives elsewhere. {install}"
    return f"Hermes's API is off: {home() / '.env'} has no API_SERVER_KEY.", f"To turn it on, {turn_on}."


def would_lose_a_reply(platform: str) -> bool:
    """Tell whether the gateway is starting or stopping.

    A platform's port is open then, but a turn's reply never comes back through it.
    """
    try:
        said = json.loads((home() / "gateway_state.json").read_bytes())
        if said["gateway_state"] in ("starting", "draining"):
            # One that was killed leaves its last word behind.
            return _as_gateway(said["pid"]) is not None
        connected_at = datetime.fromisoformat(said["platforms"][platform]["updated_at"])
        return abs(datetime.now(UTC) - connected_at) < WARM_UP
    except (OSError, ValueError, TypeError, KeyError, psutil.Error):
        return False


def gateway_process(profile_home: Path) -> psutil.Process | None:
    """Find the gateway that runs in this home."""
    try:
        return _as_gateway(json.loads((profile_home / "gateway.pid").read_bytes())["pid"])
    except (OSError, ValueError, TypeError, KeyError, psutil.Error):
        return None


def _as_gateway(pid: int) -> psutil.Process | None:
    # A pid that a gateway left behind may be another program's by now.
    process = psutil.Process(pid)
    return process if "gateway" in " ".join(process.cmdline()) else None
