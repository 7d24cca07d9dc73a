"""Where blocking work runs. The pools are separate so that slow work never holds up quick work."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from django.db import DatabaseError, connections

P = ParamSpec("P")
T = TypeVar("T")


class Pool:
    def __init__(self, name: str, size: int) -> None:
        self._executor = ThreadPoolExecutor(size, name)

    async def __call__(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = partial(function, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._executor, _run, work)


def _run(work: Callable[[], T]) -> T:
    try:
        return work()
    except DatabaseError:
        # A connection that was opened while the data folder was read-only would stay so for good.
        connections.close_all()
        raise


database = Pool("database", 1)
"""Short ORM work, in order of arrival. SQLite has one writer anyway. No file or process work belongs here."""

quick = Pool("quick", 8)
"""Work that takes milliseconds, such as reading a file."""

slow = Pool("slow", 8)
"""Work that may take seconds, such as a search or a child process."""
