"""The shape that every way of reaching Hermes has.

The one HTTP client that calls Hermes: loopback only, with no redirects and no proxy.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, cast

import httpx
import httpx2

from a2a.ledger.states import NotTaken, Outcome
from a2a.models import Task
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network, program

Claim = Callable[[], Awaitable[None]]
"""Records the intent to send, or raises. A kill between this and the send may leave a task that never ran and that
nobody may send again, so a backend awaits it last of all.
"""


@dataclass(frozen=True)
class Turn:
    """A task that is ready to go."""

    send: Callable[[Claim], Awaitable[Outcome]]
    """Claims it, sends it once, and follows it to its end. Raises NotTaken only if Hermes certainly lacks it."""
    transcript_mark: int | None = None
    repeatable: dict[str, Any] | None = None
    """This is stored as the task's `repeatable_send`, for `Backend.repeat`."""


@dataclass(frozen=True)
class Evidence:
    """What a look at Hermes showed of a task whose outcome is unknown. Empty means nothing."""

    outcome: Outcome | None = None
    """How it certainly ended. Its `source` is `hermes_task`, `a2a_list`, or one of `transitions.TRANSCRIPTS`."""
    running: bool = False
    """Hermes, asked by id, is still at it. The task is `working` again, and `resume` follows it."""
    active_at: datetime | None = None
    """When the conversation's transcript last grew. The task holds its conversation for ten minutes from then."""


def cannot_steer(cause: str) -> BridgeError:
    remedy = "Wait for its end or cancel it, then send the correction as the next message."
    return BridgeError("steer_unsupported", cause, remedy, status=409)


class Backend(ABC):
    name: str
    confines = False
    """It starts a turn only through the plugin, which puts the turn's tools to the bridge."""

    def require_confining(self) -> None:
        if not self.confines:
            raise BridgeError(
                "cannot_confine",
                f"A task that is sent by the {self.name} backend cannot be confined, so this one was not sent.",
                f"The owner can run `{program.NAME} config set hermes_backend runs`, for a new conversation; or give "
                f"the client all of Hermes's rights, with `{program.NAME} client set NAME --unconfined`.",
                status=403,
            )

    @abstractmethod
    async def prepare(self, task: Task) -> Turn:
        """Do all that comes before sending. NotTaken leaves the task queued; any other BridgeError fails it."""

    @abstractmethod
    async def resume(self, task: Task) -> Outcome:
        """Follow to its end a task that was in flight when the last server stopped. It must send nothing."""

    async def repeat(self, task: Task, may_start: Callable[[], Awaitable[bool]]) -> Outcome:
        """Make a `repeatable_send` again, and follow the task to its end. A BridgeError means to try later.

        Unless `may_start` says yes, it sends only if Hermes certainly has the task already.
        """
        return Outcome.unknown("The sending of this task was cut.")

    @abstractmethod
    async def stop(self, task: Task) -> Outcome | None:
        """Stop a task in flight. None means that its follower will report the end; an outcome replaces the follower.

        Raise a BridgeError if the request may not have got through, and it is tried again.
        """

    async def require_steering(self, task: Task) -> None:
        """Raise `steer_unsupported` unless this task's turn can take a correction."""
        raise cannot_steer(f"A task that is sent by the {self.name} backend cannot be steered.")

    async def steer(self, task: Task, message: str) -> bool:
        """Pass a correction on, at most once, and say whether the turn took it.

        NotTaken means that it certainly did not. Any other BridgeError means that nobody knows.
        """
        return False

    async def find_corrections(self, task: Task, messages: list[str]) -> dict[str, bool]:
        """Say whether the model read each correction of a turn that has ended. Leave out what cannot be told."""
        return {}

    @abstractmethod
    async def recover(self, task: Task) -> Evidence:
        """Look once for what became of an `outcome_unknown` task, sending nothing. A BridgeError counts as nothing.

        The caller spaces the looks, and drops an outcome for a task with no id unless it alone is unresolved.
        """

    @abstractmethod
    async def describe(self) -> dict[str, Any]:
        """`endpoint`, `health` and `agent_card`, for `hermes_status`. Raises a BridgeError if Hermes cannot be used."""


MAX_BODY_BYTES = 64 * 1024 * 1024
MAX_EVENT_BYTES = 16 * 1024 * 1024
CONNECT_SECONDS = 30
"""A Hermes that is down refuses at once. A slow connection means a busy bridge, which must not fail a task."""

BUSY = (429, 503)
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
"""The only failures after which a request certainly did not arrive."""

_answered: set[str] = set()


async def _require_loopback(request: httpx.Request) -> None:
    if not network.is_loopback(request.url.host):
        raise BridgeError("unsafe_agent_card", f"{request.url.host} is not this machine, so it was not called.")


async def _note_success(response: httpx.Response) -> None:
    if response.is_success:
        _answered.add(network.origin_of(str(response.url)))


def has_answered(url: str) -> bool:
    """Tell whether Hermes has worked at this address since the server started, so that it can be expected back."""
    return network.origin_of(url) in _answered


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


def busy(status: int, detail: str, retry_after: str) -> NotTaken:
    """Make the refusal for a status in `BUSY`."""
    code = "a2a_rate_limited" if status == 429 else "a2a_unreachable"
    return NotTaken(
        code, f"Hermes is busy ({detail}).", "Wait for it.", busy=True, retry_after=network.retry_after(retry_after)
    )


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
