"""Passing a correction to a run, and finding it in the transcript."""

import asyncio
import time

import httpx

from a2a.backends.runs import following, sessions, transcript
from a2a.backends.runs.gateway import GatewayApi
from a2a.models import Task
from hermesbridge.errors import BridgeError

STARTING_SECONDS = 8
"""A run refuses corrections until its agent is built."""
AGAIN_SECONDS = 0.2


async def send(api: GatewayApi, task: Task, message: str) -> bool:
    """Send a correction to a run. Only a refusal that leaves no doubt is followed by another try."""
    deadline = time.monotonic() + STARTING_SECONDS
    while True:
        try:
            answer = await api.request("POST", f"{following.path_of(task)}/steer", {"input": message})
        except httpx.HTTPError:
            raise BridgeError("a2a_transport_ambiguous", "The connection to Hermes failed.") from None
        if answer.status >= 500:
            raise answer.refusal()
        if answer.status != 409 or time.monotonic() > deadline:
            return answer.status == 200
        if (await api.get(following.path_of(task))).body.get("status") not in ("queued", "running"):
            return False
        await asyncio.sleep(AGAIN_SECONDS)


async def find(api: GatewayApi, task: Task, messages: list[str]) -> dict[str, bool]:
    # The run's own `pending_steer` would not do: a stopped run has none, though it drops what it has not read.
    session = await sessions.read(api, task, whole=True, compacted=True)
    rows = transcript.between(session.rows, task.transcript_mark or 0, None)
    return {message: transcript.has_correction(rows, message) for message in messages} if rows else {}
