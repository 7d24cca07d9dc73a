"""Where blocking work runs. The pools are separate so that slow work never holds up quick work."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from django.db import DatabaseError, connections

from hermesbridge.background import shares

P = ParamSpec("P")
T = TypeVar("T")

KEPT_THREADS = 2
"""A pool has this many threads beyond its size, so that the server's own work never waits for a client's."""

_every_pool: list["Pool"] = []


class Pool:
    """Threads, of which each client has a share. A pool of one takes all work in order of arrival."""

    def __init__(self, name: str, size: int) -> None:
        self._slots = shares.Slots(size) if size > 1 else None
        self._executor = ThreadPoolExecutor(size + KEPT_THREADS if self._slots else size, name)
        self._has_a_thread = False
        _every_pool.append(self)

    async def __call__(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        work, slots, who = partial(function, *args, **kwargs), self._slots, shares.claimant.get()
        if slots is None or who is None:
            return await asyncio.wrap_future(self.submit(work))
        await slots.take(who)
        try:
            running = self.submit(work)
        except RuntimeError:  # No thread could be started.
            slots.give_back(who.client_id)
            raise
        # Not when the caller stops waiting: its thread runs on after a hang-up.
        running.add_done_callback(lambda _: slots.give_back(who.client_id))
        return await asyncio.wrap_future(running)

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        """Queue work. If the machine allows no more threads, one that the pool has already does it."""
        result: Future[T] = Future()
        try:
            self._executor.submit(_run, work, result)
        except RuntimeError as error:  # The executor queues the work before it tries to start a thread.
            if not (self._has_a_thread and is_for_want_of_a_thread(error)):
                result.cancel()
                raise
        self._has_a_thread = True
        return result


def is_for_want_of_a_thread(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and "can't start new thread" in str(error)


def start_threads() -> None:
    """Give each pool its first thread, so that none depends on starting one later."""
    for pool in _every_pool:
        pool.submit(lambda: None)


def _run(work: Callable[[], T], result: "Future[T]") -> None:
    if not result.set_running_or_notify_cancel():
        return
    try:
        try:
            result.set_result(work())
        except DatabaseError:
            # A connection that was opened while the data folder was read-only would stay so for good.
            connections.close_all()
            raise
    except BaseException as error:
        result.set_exception(error)


database = Pool("database", 1)
"""Short ORM work, in order of arrival. SQLite has one writer anyway. No file or process work belongs here."""

lookups = Pool("lookups", 2)
"""Short ORM work that only reads, and so need not wait while `database` waits for SQLite's lock."""

storing = Pool("storing", 8)
"""Work that writes to the database, and to files too."""

quick = Pool("quick", 16)
"""Work that takes milliseconds, such as reading a file. It must not write to the database."""

slow = Pool("slow", 8)
"""Work that may take seconds, such as a search or a child process. It must not write to the database."""
