"""Recognising a worker that calls the bridge by URL, with no relay to pass on its mark."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from hermesbridge.lib import processes

_running: list[str] = []


@contextmanager
def watching(mark: str) -> Iterator[None]:
    """Count the process of this `processes.mark`, and all below it, as a worker meanwhile."""
    _running.append(mark)
    try:
        yield
    finally:
        _running.remove(mark)


def are_possible() -> bool:
    return bool(_running)


def come_from(host: str, port: int) -> bool:
    """Say whether a worker holds the TCP connection whose far end has this address. It takes some milliseconds."""
    for worker in filter(None, map(processes.find, _running.copy())):
        with suppress(psutil.Error):
            if any(_holds(process, host, port) for process in (worker, *worker.children(recursive=True))):
                return True
    return False


def _holds(process: psutil.Process, host: str, port: int) -> bool:
    try:
        return any(tuple(each.laddr) == (host, port) for each in process.net_connections("tcp"))
    except (psutil.Error, OSError):
        return False
