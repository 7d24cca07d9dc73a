"""The plugin's lines in Hermes's log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from .resolver import Resolution

logger = logging.getLogger(__package__)

_standing: dict[str, str] = {}


def trouble(topic: str, message: str) -> None:
    """Log one line for a fault, however many turns meet it."""
    if _standing.get(topic) != message:
        _standing[topic] = message
        logger.warning("hermesbridge: %s", message)


def fixed(topic: str) -> None:
    _standing.pop(topic, None)


@contextmanager
def never_failing(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        trouble(doing, f"{doing} failed ({type(error).__name__}: {error!s:.200}), so Hermes goes on without it.")


def resolved(who: str, resolution: Resolution) -> None:
    level = logging.WARNING if resolution.flagged else logging.INFO
    logger.log(level, "hermesbridge: %s is %s: %s.", who, resolution.peer or "left to Hermes", resolution.reason)
