"""The life of the server's background work: starting it, restarting what fails, and ending it."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from functools import wraps
from typing import Any, TypeVar

from hermesbridge import hooks
from hermesbridge.background import shares
from hermesbridge.lib.backoff import backoff
from hermesbridge.lib.notifier import Notifier, listening

T = TypeVar("T")
Loop = Callable[[], Coroutine[Any, Any, None]]
logger = logging.getLogger(__name__)

STOP_SECONDS = 10
MAX_PAUSE_SECONDS = 30


config_changed = Notifier()
"""This notifies within a quarter of a second of a change to a `Watched` model, by any process."""

_tasks: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run work that belongs to the server and not to a request. Only shutdown cancels it."""
    context = copy_context()
    context.run(shares.claimant.set, None)
    task = asyncio.create_task(work, context=context)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def start() -> None:
    for loop in hooks.loops:
        spawn(_supervise(loop))
    for enforce in hooks.after_config_change:
        spawn(_supervise(_after_each_change(enforce)))


def _after_each_change(enforce: Loop) -> Loop:
    """Make a loop that runs `enforce` at once, and then whenever the configuration changes."""

    @wraps(enforce)
    async def loop() -> None:
        with listening(config_changed) as listener:
            while True:
                await enforce()
                await listener.wait()

    return loop


async def stop() -> None:
    for task in _tasks:
        task.cancel()
    if _tasks:
        await asyncio.wait(_tasks, timeout=STOP_SECONDS)


async def _supervise(loop: Loop) -> None:
    failed = 0
    while True:
        began = time.monotonic()
        try:
            return await loop()
        except Exception:
            if time.monotonic() - began > backoff(failed, MAX_PAUSE_SECONDS):
                failed = 0
            pause = backoff(failed, MAX_PAUSE_SECONDS)
            logger.exception("%s.%s failed, and restarts in %d s.", loop.__module__, loop.__name__, pause)
        await asyncio.sleep(pause)
        failed += 1
