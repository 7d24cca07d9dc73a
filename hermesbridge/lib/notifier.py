"""Waking async waiters from any thread."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Listener:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._rung = asyncio.Event()

    def wake(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._rung.set)

    async def wait(self, timeout: float | None = None) -> bool:
        """Whether a bell rang since the last wait, or does within `timeout` seconds."""
        if not self._rung.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._rung.wait()
        rung = self._rung.is_set()
        self._rung.clear()
        return rung


class Notifier:
    def __init__(self) -> None:
        self.listeners: set[Listener] = set()

    def notify(self) -> None:
        for listener in self.listeners.copy():
            listener.wake()


@contextmanager
def listening(*bells: Notifier) -> Iterator[Listener]:
    """Start listening before looking at the state, and no ring can fall between the look and the wait."""
    listener = Listener()
    for bell in bells:
        bell.listeners.add(listener)
    try:
        yield listener
    finally:
        for bell in bells:
            bell.listeners.discard(listener)
