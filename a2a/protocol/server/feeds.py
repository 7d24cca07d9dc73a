"""A chain's events. All its subscribers share one feed, so each gets the same events in the same order."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from a2a.ledger import events
from a2a.ledger.conversations import Holder
from a2a.protocol import wire
from a2a.protocol.server import chains
from a2a.protocol.server.chains import Chain
from a2a.protocol.wire import TaskState
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib.notifier import Notifier, listening

logger = logging.getLogger(__name__)

GATHER_SECONDS = 0.05
"""A model's tokens go out in bunches, since a frame is far longer than a token."""


@dataclass(eq=False)
class FeedSubscription:
    opening: wire.Task
    """The task as it was on joining."""
    inbox: deque[wire.Event | BridgeError] = field(default_factory=deque)
    delivered: Notifier = field(default_factory=Notifier)

    async def events(self, require_allowed: Callable[[], None]) -> AsyncIterator[wire.Event]:
        """What happens after the opening, until the chain next comes to rest or the owner forbids listening."""
        with listening(self.delivered, supervisor.config_changed) as listener:
            while True:
                require_allowed()
                while self.inbox:
                    event = self.inbox.popleft()
                    if isinstance(event, BridgeError):
                        raise event
                    yield event
                    if event.status_update and event.status_update.status.state not in wire.RUNNING:
                        return
                await listener.wait()


class _Feed:
    def __init__(self, holder: Holder, chain: Chain) -> None:
        self.members = 0
        self._subscriptions: set[FeedSubscription] = set()
        self._holder, self._chain = holder, chain
        self._status, self._text = chains.status(chain), chains.reply(chain)
        self._lock, self._relinked = asyncio.Lock(), Notifier()
        self.pump = supervisor.spawn(self._pump())

    async def join(self, history_length: int | None) -> FeedSubscription:
        await self._refresh()
        opening = chains.wire_task(self._chain, history_length, with_artifacts=False)
        if self._text:
            opening.artifacts = [chains.artifact(self._text)]
        subscription = FeedSubscription(opening)
        self._subscriptions.add(subscription)
        return subscription

    def leave(self, subscription: FeedSubscription) -> None:
        self._subscriptions.discard(subscription)

    async def _pump(self) -> None:
        while True:
            try:
                await self._follow_latest()
            except Exception:
                logger.exception("The events of %s could not be read.", self._chain.id)
                self._publish(BridgeError("bridge_internal", "The task's events could not be read.", status=500))
                await asyncio.sleep(1)

    async def _follow_latest(self) -> None:
        task = self._chain.task
        notifiers = events.notifiers_of(task)
        with listening(notifiers.changed, notifiers.progressed, self._relinked) as listener:
            await self._refresh()
            while self._chain.task.pk == task.pk:
                await listener.wait()
                await self._refresh()
                await asyncio.sleep(GATHER_SECONDS)

    async def _refresh(self) -> None:
        async with self._lock:
            before, self._chain = self._chain, await pools.lookups(chains.find, self._holder, self._chain.id)
            if self._chain.task.pk != before.task.pk:
                self._text = ""
                self._relinked.notify()
            if self._chain.state in wire.RUNNING:
                self._publish_status()
                self._publish_text()
            else:
                if self._chain.state == TaskState.COMPLETED and before.state != TaskState.COMPLETED:
                    self._publish_text()
                self._text = chains.reply(self._chain)
                self._publish_status()

    def _publish_status(self) -> None:
        chain, before, self._status = self._chain, self._status, chains.status(self._chain)
        if (self._status.state, self._status.message) != (before.state, before.message):
            context_id, metadata = chain.task.conversation.context_id, chains.metadata(chain)
            update = wire.StatusUpdate(task_id=chain.id, context_id=context_id, status=self._status, metadata=metadata)
            self._publish(wire.Event(status_update=update))

    def _publish_text(self) -> None:
        """What is new; or all of it, if the result is not what was streamed, as when Hermes spoke before a tool."""
        chain, before, text = self._chain, self._text, chains.reply(self._chain)
        last = chain.state == TaskState.COMPLETED
        has_any = bool(text or before)
        has_news = has_any if last else len(text) > len(before)
        if has_news:
            append = bool(before) and text.startswith(before)
            self._text = text
            update = wire.ArtifactUpdate(
                task_id=chain.id,
                context_id=chain.task.conversation.context_id,
                artifact=chains.artifact(text[len(before) :] if append else text),
                append=append,
                last_chunk=last,
            )
            self._publish(wire.Event(artifact_update=update))

    def _publish(self, event: wire.Event | BridgeError) -> None:
        for subscription in self._subscriptions:
            subscription.inbox.append(event)
            subscription.delivered.notify()


_feeds: dict[str, _Feed] = {}


@asynccontextmanager
async def subscribe(holder: Holder, chain: Chain, history_length: int | None) -> AsyncIterator[FeedSubscription]:
    feed = _feeds[chain.id] = _feeds.get(chain.id) or _Feed(holder, chain)
    feed.members += 1
    try:
        subscription = await feed.join(history_length)
        try:
            yield subscription
        finally:
            feed.leave(subscription)
    finally:
        feed.members -= 1
        if not feed.members:
            _feeds.pop(chain.id).pump.cancel()
