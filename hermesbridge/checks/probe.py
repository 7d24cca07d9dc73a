"""Short calls to servers on this machine, for the checks of `doctor`."""

import json
from typing import Any, NamedTuple

import httpx

from hermesbridge.checks import doctor
from hermesbridge.lib import network

MAX_BYTES = 1024 * 1024


class Answer(NamedTuple):
    status: int
    body: Any
    """Parsed JSON, or None."""


def ask(url: str, headers: dict[str, str] | None = None, body: object = None) -> Answer | None:
    """A GET, or a POST if there is a body. None if no answer comes in time."""
    headers = {"User-Agent": network.DOCTOR_USER_AGENT, "Accept": "application/json, text/event-stream"} | (
        headers or {}
    )
    method, data = "GET" if body is None else "POST", b""
    try:
        # Only loopback is asked, so no proxy applies; and loading certificates would take longer than the call.
        with (
            httpx.Client(trust_env=False, timeout=doctor.WAIT_SECONDS, verify=url.startswith("https:")) as client,
            client.stream(method, url, headers=headers, json=body) as response,
        ):
            for chunk in response.iter_bytes():
                if len(data := data + chunk) > MAX_BYTES:
                    break
    except httpx.HTTPError:
        return None
    try:
        return Answer(response.status_code, json.loads(data))
    except ValueError:
        return Answer(response.status_code, None)
