"""What the owner has typed but not yet saved. It stays in memory, so that no page and no file holds a secret."""

import secrets
from typing import Any

from django.core.cache import cache

from hermesbridge.lib.text import digest

SECONDS = 3600


def keep(value: object) -> str:
    """Hold a value for an hour, and give the ticket that a page can carry in its place."""
    cache.set(_key(ticket := secrets.token_hex(16)), value, SECONDS)
    return ticket


def peek(ticket: str) -> Any:
    """Give the value, or None if it has lapsed or the server has restarted."""
    return cache.get(_key(ticket))


def take(ticket: str) -> Any:
    """Give the value as `peek` does, but only once."""
    value = peek(ticket)
    return value if cache.delete(_key(ticket)) else None


def _key(ticket: str) -> str:
    return f"held:{digest(ticket)}"
