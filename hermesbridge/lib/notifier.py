"""Waking async waiters from any thread."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Waiter:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._notified = asyncio.Event()

    def wake(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._notified.set)

    async def wait(self, timeout: float | None = None) -> bool:
        """Tell whether a notifier has notified since the last wait, or does within `timeout` seconds."""
        if not self._notified.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._notified.wait()
        notified = self._notified.is_set()
        self._notified.clear()
        return notified


class Notifier:
    def __init__(self) -> None:
        self.listeners: set[Waiter] = set()

    def notify(self) -> None:
        for listener in self.listeners.copy():
            listener.wake()


@contextmanager
def listening(*notifiers: Notifier) -> Iterator[Waiter]:
    """Start listening before looking at the state, and no notification can fall between the look and the wait."""
    listener = Waiter()
    for notifier in notifiers:
        notifier.listeners.add(listener)
    try:
        yield listener
    finally:
        for notifier in notifiers:
            notifier.listeners.discard(listener)
