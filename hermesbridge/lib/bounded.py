"""A bound on the time and the memory of a child process that works on a file from anyone."""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

MAX_MEMORY_BYTES = 1024 * 1024 * 1024
_LOOK_SECONDS = 0.02


@dataclass
class Overrun:
    """Which bound a process was killed for, if any."""

    time: bool = False
    memory: bool = False

    def __bool__(self) -> bool:
        return self.time or self.memory


@contextmanager
def watching(process: subprocess.Popen[Any], deadline: float) -> Iterator[Overrun]:
    """Kill a process once it passes its time or its memory. Only Linux would enforce a limit on the latter."""
    overrun, ended = Overrun(), threading.Event()

    def watch() -> None:
        while not (overrun or ended.wait(_LOOK_SECONDS)):
            overrun.time = time.monotonic() > deadline
            with suppress(psutil.Error):
                overrun.memory = psutil.Process(process.pid).memory_info().rss > MAX_MEMORY_BYTES
        if overrun:
            process.kill()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield overrun
    finally:
        ended.set()
