"""The replies that are owed to Molecule: storing each, carrying it to its callback, and recording each attempt."""

import asyncio
import logging
import ssl
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx
from django.db import transaction
from django.db.models import Min, QuerySet
from django.utils import timezone

from a2a.ledger.states import State
from a2a.models import Conversation, Kind, Task
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network
from hermesbridge.lib.backoff import backoff
from hermesbridge.lib.notifier import Notifier, listening
from hermesbridge.lib.text import clip
from hermesbridge.storage import copies, failures
from molecule import callbacks, wire
from molecule.models import Delivery, Message

logger = logging.getLogger(__name__)

RUNTIME_PATIENCE = timedelta(minutes=10)
GIVE_UP_AFTER = timedelta(days=1)
RECOVERY_GRACE = timedelta(seconds=15)
"""The answer to a turn that was cut off while being sent is often found at once, and beats a reply of "unknown"."""
MAX_BACKOFF_SECONDS = 15
"""While the runtime may still be waiting."""
LATE_BACKOFF_SECONDS = 300
MAX_AT_ONCE = 128
MAX_AT_ONCE_PER_CALLBACK = 16
"""This limit keeps many chats on a callback that hangs from crowding out the others."""
ATTEMPT_SECONDS = 15
FAREWELL_SECONDS = 2
MAX_ANSWER_BYTES = 64 * 1024

changed = Notifier()
_attempts: set[asyncio.Task[None]] = set()


@dataclass(frozen=True)
class DueReply:
    """A delivery that is due."""

    pk: int
    callback_url: str
    """Empty means the default callback."""
    reply: wire.Reply
    queued_at: datetime


_under_way: dict[int, DueReply] = {}


def queue_reply(task: Task, **_: Any) -> None:
    """Runs in the transaction that ends a task, so no ending lacks its reply. A later ending adds none."""
    message = Message.objects.filter(task=task).first() if task.kind == Kind.MOLECULE else None
    if message is None:
        return
    cut_off = task.state == State.OUTCOME_UNKNOWN and not task.hermes_id
    now = timezone.now()
    reply = {
        "task_public_id": task.public_id,
        "task_state": task.state,
        "content": wire.reply_text(task.state, task.result, task.error_code),
        "next_attempt_at": now + RECOVERY_GRACE if cut_off else now,
    }
    delivery, created = Delivery.objects.get_or_create(message=message, defaults=reply)
    if not created:
        # Only one that has never been due, since any other may have arrived.
        Delivery.objects.filter(pk=delivery.pk, attempts=0, next_attempt_at__gt=now).update(**reply)
    if task.error_code == "context_not_found":
        # Hermes has lost the transcript, and a peer has no way to ask for a new conversation.
        Conversation.objects.filter(pk=task.conversation_id).update(status=Conversation.Status.CLOSED)
    transaction.on_commit(changed.notify)


async def deliver() -> None:
    """Carry each reply to its callback when it is due, for as long as the server runs."""
    with listening(changed, supervisor.config_changed) as listener:
        try:
            while True:
                due_replies, later = await pools.database(due, dict(_under_way))
                for due_reply in due_replies:
                    _under_way[due_reply.pk] = due_reply
                    attempt = asyncio.create_task(_carry(due_reply))
                    _attempts.add(attempt)
                    attempt.add_done_callback(_attempts.discard)
                await listener.wait((later - timezone.now()).total_seconds() if later else None)
        except asyncio.CancelledError:
            # A reply that arrived but was not recorded would be sent again at the next start.
            if _attempts:
                await asyncio.wait(_attempts, timeout=FAREWELL_SECONDS)
            for attempt in _attempts:
                attempt.cancel()
            raise


def due(under_way: Mapping[int, DueReply]) -> tuple[list[DueReply], datetime | None]:
    """Give the first waiting reply of each chat, if its time has come; and when the next one's will."""
    firsts = waiting().order_by().values("message__chat").annotate(first=Min("pk")).values("first")
    rows = Delivery.objects.filter(pk__in=firsts).order_by("next_attempt_at")
    busy_chats = {due_reply.reply.chat_id for due_reply in under_way.values()}
    load = Counter(due_reply.callback_url for due_reply in under_way.values())
    now, chosen, later = timezone.now(), [], None
    for pk, at, chat, url in rows.values_list("pk", "next_attempt_at", "message__chat__name", "message__callback_url"):
        if at and at > now:
            later = at
            break
        has_room = load[url] < MAX_AT_ONCE_PER_CALLBACK and load.total() < MAX_AT_ONCE
        if has_room and chat not in busy_chats:
            load[url] += 1
            chosen.append(pk)
    return [
        _as_due_reply(each) for each in Delivery.objects.filter(pk__in=chosen).select_related("message__chat")
    ], later


@transaction.atomic
def record_attempt(pk: int, receipt: wire.Receipt, queued_at: datetime | None = None) -> None:
    """Store how an attempt ended. If the reply was queued again since `queued_at`, it goes once more."""
    delivery, now = Delivery.objects.defer("content").filter(pk=pk).first(), timezone.now()
    if delivery is None:
        return
    age = now - delivery.queued_at
    delivery.attempts += 1
    delivery.last_attempt_at, delivery.next_attempt_at = now, None
    delivery.last_error = clip(receipt.error, 500) or delivery.last_error
    if queued_at not in (None, delivery.queued_at):
        delivery.next_attempt_at = now
    elif not receipt.error:
        delivery.status = Delivery.Status.STALE if receipt.stale else Delivery.Status.DELIVERED
    elif receipt.final or age >= GIVE_UP_AFTER:
        delivery.status = Delivery.Status.FAILED
    else:
        longest = MAX_BACKOFF_SECONDS if age < RUNTIME_PATIENCE else LATE_BACKOFF_SECONDS
        pause = backoff(delivery.attempts - 1, longest)
        delivery.next_attempt_at = now + timedelta(seconds=max(pause, min(receipt.retry_after, LATE_BACKOFF_SECONDS)))
    delivery.queued_at = min(delivery.queued_at, now)  # The clock may have been set back.
    delivery.save()


def waiting() -> QuerySet[Delivery]:
    return Delivery.objects.filter(status=Delivery.Status.WAITING)


def send_again(deliveries: QuerySet[Delivery]) -> int:
    """Send the same reply again, without asking Hermes again. Call it in the server."""
    now = timezone.now()
    count = deliveries.update(status=Delivery.Status.WAITING, queued_at=now, next_attempt_at=now)
    transaction.on_commit(changed.notify)
    return count


def hold_back() -> None:
    """Fail the replies that a copy of the data folder owes, those for the tasks that it has just let go of included."""
    waiting().update(status=Delivery.Status.FAILED, next_attempt_at=None, last_error=copies.REASON)


def _as_due_reply(delivery: Delivery) -> DueReply:
    message = delivery.message
    reply = wire.Reply(
        message.chat.name, delivery.content, message.name, message.thread, delivery.task_state, delivery.task_public_id
    )
    return DueReply(delivery.pk, message.callback_url, reply, delivery.queued_at)


async def _carry(due_reply: DueReply) -> None:
    try:
        await failures.persist(record_attempt, due_reply.pk, await _attempt(due_reply), due_reply.queued_at)
    finally:
        del _under_way[due_reply.pk]
        changed.notify()


async def _attempt(due_reply: DueReply) -> wire.Receipt:
    try:
        policy = await pools.quick(callbacks.CallbackPolicy)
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
            body = await network.read_json(response.aiter_raw(), MAX_ANSWER_BYTES)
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
