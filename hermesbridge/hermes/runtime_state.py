"""What a running gateway says of itself in its home."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from hermesbridge.hermes.homes import home

WARM_UP = timedelta(seconds=25)
"""For up to 20 s after it calls itself running, a gateway holds messages back. Nothing shows when that ends."""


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
