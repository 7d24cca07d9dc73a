"""The life of the server's background work. Apps register it from their `loops` module."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from functools import wraps
from typing import Any, TypeVar

from hermesbridge.background import shares
from hermesbridge.lib.backoff import backoff
from hermesbridge.lib.notifier import Notifier, listening
from hermesbridge.registry import Registry

T = TypeVar("T")
logger = logging.getLogger(__name__)

STOP_SECONDS = 10
MAX_PAUSE_SECONDS = 30

startup_steps: Registry[Callable[[], None]] = Registry("startup")
"""Blocking steps that finish before the server listens, such as fixing what a crash left."""

loops: Registry[Callable[[], Coroutine[Any, Any, None]]] = Registry("startup")
"""Coroutines that run for as long as the server does. One that fails is restarted; at shutdown each is cancelled."""


config_changed = Notifier()
"""This notifies within a quarter of a second of a change to a `Watched` model, by any process."""

_tasks: set[asyncio.Task[Any]] = set()


def after_each_change(enforce: Callable[[], Awaitable[None]]) -> None:
    """Add a loop that runs this at the start and whenever the configuration changes, to end what is now forbidden."""

    @wraps(enforce)
    async def loop() -> None:
        with listening(config_changed) as listener:
            while True:
                await enforce()
                await listener.wait()

    loops.add(loop)


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run work that belongs to the server and not to a request. Only shutdown cancels it."""
    context = copy_context()
    context.run(shares.claimant.set, None)
    task = asyncio.create_task(work, context=context)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def start() -> None:
    for loop in loops:
        spawn(_supervise(loop))


async def stop() -> None:
    for task in _tasks:
        task.cancel()
    if _tasks:
        await asyncio.wait(_tasks, timeout=STOP_SECONDS)


async def _supervise(loop: Callable[[], Coroutine[Any, Any, None]]) -> None:
    failed = 0
    while True:
        began = time.monotonic()
        try:
            return await loop()
        except Exception:
            failed = 0 if time.monotonic() - began > backoff(failed, MAX_PAUSE_SECONDS) else failed
            pause = backoff(failed, MAX_PAUSE_SECONDS)
            logger.exception("%s.%s failed, and restarts in %d s.", loop.__module__, loop.__name__, pause)
        await asyncio.sleep(pause)
        failed += 1
