"""Carrying the outbox's replies to their callbacks."""

import asyncio
import logging
import ssl
from contextlib import suppress
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx
from django.utils import timezone

from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib import bodies
from hermesbridge.lib.notifier import listening
from hermesbridge.storage import failures
from molecule import callbacks, outbox, wire
from molecule.outbox import DueReply

logger = logging.getLogger(__name__)

ATTEMPT_SECONDS = 15
FAREWELL_SECONDS = 2
MAX_ANSWER_BYTES = 64 * 1024

_under_way: dict[int, DueReply] = {}
_attempts: set[asyncio.Task[None]] = set()


async def deliver() -> None:
    with listening(outbox.changed, supervisor.config_changed) as listener:
        try:
            while True:
                due_replies, later = await pools.database(outbox.due, dict(_under_way))
                for due_reply in due_replies:
                    _under_way[due_reply.pk] = due_reply
                    _attempts.add(attempt := asyncio.create_task(_carry(due_reply)))
                    attempt.add_done_callback(_attempts.discard)
                await listener.wait((later - timezone.now()).total_seconds() if later else None)
        except asyncio.CancelledError:
            # A reply that arrived but was not recorded would be sent again at the next start.
            if _attempts:
                await asyncio.wait(_attempts, timeout=FAREWELL_SECONDS)
            for attempt in _attempts:
                attempt.cancel()
            raise


async def _carry(due_reply: DueReply) -> None:
    try:
        await failures.persist(outbox.record, due_reply.pk, await _attempt(due_reply), due_reply.queued_at)
    finally:
        del _under_way[due_reply.pk]
        outbox.changed.notify()


async def _attempt(due_reply: DueReply) -> wire.Receipt:
    try:
        policy = await pools.quick(callbacks.Policy)
        url = policy.approve(due_reply.callback_url)
        async with asyncio.timeout(ATTEMPT_SECONDS):
            return await _post(url, policy.settings.molecule_secret, due_reply.reply)
    except BridgeError as error:
        return wire.Receipt(error.message, final=True)
    except TimeoutError:
        return wire.Receipt(f"The callback did not answer in {ATTEMPT_SECONDS} s. Check that the runtime is running.")
    except httpx.ConnectError as error:
        return wire.Receipt(f"The callback could not be reached ({error}). Check that the runtime is running.")
    except httpx.HTTPError as error:
        return wire.Receipt(f"The connection to the callback failed ({type(error).__name__}). See the runtime's log.")
    except Exception as error:
        logger.exception("Delivery %d failed.", due_reply.pk)
        return wire.Receipt(failures.explain(error).message)


async def _post(url: str, secret: str, reply: wire.Reply) -> wire.Receipt:
    headers = {wire.SECRET_HEADER: secret} if secret else {}
    client = await pools.quick(_client)
    async with client.stream("POST", url, json=reply.as_json(), headers=headers) as response:
        body = {}
        with suppress(httpx.HTTPError):  # The status has said enough.
            body = await bodies.read_json(response.aiter_raw(), MAX_ANSWER_BYTES)
        return wire.receipt(response.status_code, body, response.headers.get("Retry-After", ""))


@cache
def _client() -> httpx.AsyncClient:
    """Make a client with no proxy and no redirects, so that the secret goes only where it was approved to."""
    return httpx.AsyncClient(
        trust_env=False,
        # The system's certificates, which are where an owner adds a private authority.
        verify=ssl.create_default_context(),
        timeout=None,
        headers={"Accept-Encoding": "identity"},
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
    )
