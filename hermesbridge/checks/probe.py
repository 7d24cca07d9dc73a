"""Short calls to servers on this machine, for the checks of `doctor`."""

from typing import Any, NamedTuple

import httpx
from asgiref.sync import async_to_sync

from hermesbridge.checks import doctor
from hermesbridge.lib import bodies
from hermesbridge.lib.network import DOCTOR_USER_AGENT

MAX_BYTES = 1024 * 1024


class Answer(NamedTuple):
    status: int
    body: dict[str, Any]
    """The JSON object that came, or an empty one."""


@async_to_sync
async def ask(url: str, headers: dict[str, str] | None = None, body: object = None) -> Answer | None:
    """Send a GET, or a POST if there is a body. The answer is None if it does not come in time."""
    headers = {"User-Agent": DOCTOR_USER_AGENT, "Accept": "application/json, text/event-stream"} | (headers or {})
    try:
        # Only loopback is asked, so no proxy applies; and loading certificates would take longer than the call.
        async with (
            httpx.AsyncClient(trust_env=False, timeout=doctor.WAIT_SECONDS, verify=url.startswith("https:")) as client,
            client.stream("GET" if body is None else "POST", url, headers=headers, json=body) as response,
        ):
            return Answer(response.status_code, await bodies.read_json(response.aiter_bytes(), MAX_BYTES))
    except httpx.HTTPError:
        return None
