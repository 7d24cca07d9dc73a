"""Dividing a number of slots among clients, so that one which asks for much leaves some for the others."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import NamedTuple

from hermesbridge.errors import BridgeError


class Claimant(NamedTuple):
    client_id: int
    patience: float | None = None
    """After this many seconds without a slot, it is told `busy`. Work that must not stop half-way has no limit."""


claimant: ContextVar[Claimant | None] = ContextVar("claimant", default=None)
"""The client whose call is being served. The server's own work, and the owner's, has none."""


def may_take(held: int, free: int) -> bool:
    """Say whether a client may have one more slot: only while it holds fewer than are free.

    So a lone client gets half, the next half of the rest, and the last slot goes only to one that has none.
    """
    return held < free


class Slots:
    """Slots that clients wait for. Those who wait take turns, however much each has asked for."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._held: Counter[int] = Counter()
        self._waiting: dict[int, deque[Future[None]]] = {}
        self._lock = threading.Lock()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Hold a slot for the client whose call this is. All other work counts as one more client's."""
        who = claimant.get() or Claimant(0)
        await self.take(who)
        try:
            yield
        finally:
            self.give_back(who.client_id)

    async def take(self, who: Claimant) -> None:
        with self._lock:
            if self._try(who.client_id):
                return
            turn: Future[None] = Future()
            self._waiting.setdefault(who.client_id, deque()).append(turn)
        try:
            async with asyncio.timeout(who.patience):
                await asyncio.wrap_future(turn)
        except BaseException as error:
            self._give_up(who.client_id, turn)
            if isinstance(error, TimeoutError):
                cause = f"This call waited {who.patience:g} s for its turn behind others, and was not run."
                raise BridgeError("busy", cause, "Make fewer calls at once.", retry_after=1, status=503) from None
            raise

    def give_back(self, client_id: int) -> None:
        """Free a slot, from any thread."""
        with self._lock:
            self._held[client_id] -= 1
            self._free += 1
            while self._waiting and self._serve_next():
                pass

    def _try(self, client_id: int) -> bool:
        if allowed := may_take(self._held[client_id], self._free):
            self._held[client_id] += 1
            self._free -= 1
        return allowed

    def _serve_next(self) -> bool:
        # Of those that hold the fewest, this is the one that was served longest ago.
        client_id = min(self._waiting, key=self._held.__getitem__)
        if not may_take(self._held[client_id], self._free):
            return False
        turns = self._waiting.pop(client_id)
        turn = turns.popleft()
        if turns:
            self._waiting[client_id] = turns
        if turn.set_running_or_notify_cancel():
            self._try(client_id)
            turn.set_result(None)
        return True

    def _give_up(self, client_id: int, turn: Future[None]) -> None:
        with self._lock:
            if turn in (turns := self._waiting.get(client_id, deque())):
                turns.remove(turn)
                if not turns:
                    del self._waiting[client_id]
                return
        if not turn.cancelled():  # The slot came just then.
            self.give_back(client_id)
