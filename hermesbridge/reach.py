"""What every client can reach, and what an edit adds to that.

    before = reach.measure()
    ...  # The edit, which may be part of a transaction that is still open.
    for sentence in reach.growth(before): ...

Each app describes its own grants, through `hooks.client_reach` and `hooks.bridge_reach`. A part reads the database and
no cached value, since a cached value does not see an open transaction. It describes a grant whether or not a switch
holds it back just now, so that nothing is granted unseen while the kill switch is on.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from django.db import DatabaseError
from django.utils import timezone

from hermesbridge import hooks
from hermesbridge.fields import lines
from hermesbridge.lib import network
from hermesbridge.models import BridgeSettings, Client

logger = logging.getLogger(__name__)

T = TypeVar("T")

BRIDGE = "The bridge"


class Grants(Protocol):
    """One kind of thing that one client can reach, at one moment."""

    def beyond(self, earlier: Any, /) -> Iterable[str]:
        """Word what this allows and `earlier` did not, to follow the client's name. None allowed nothing."""


@dataclass(frozen=True)
class Powers:
    """Grants that a client has or has not, each worded to follow its name, such as "can download files"."""

    phrases: tuple[str, ...]

    @classmethod
    def of(cls, held: Mapping[str, object]) -> "Powers":
        return cls(tuple(phrase for phrase, is_held in held.items() if is_held))

    def beyond(self, earlier: "Powers | None") -> list[str]:
        return [phrase for phrase in self.phrases if earlier is None or phrase not in earlier.phrases]


Reach = dict[str, list[Grants | None]]

_loaded: ContextVar[dict[object, Any]] = ContextVar("loaded")


def measure() -> Reach:
    outside = _loaded.set({})
    try:
        clients = {client.name: _of(client) for client in Client.objects.filter(revoked=False)}
        return clients | {BRIDGE: [_ask(part) for part in hooks.bridge_reach]}
    finally:
        _loaded.reset(outside)


def once(load: Callable[[], T]) -> T:
    """Give what `load` reads from the database. All the parts and clients of one `measure` share one reading."""
    loaded: dict[object, T] = _loaded.get({})
    if load not in loaded:
        loaded[load] = load()
    return loaded[load]


def growth(before: Reach) -> list[str]:
    """Say what can be reached now that could not before, in one sentence for all the clients that gain each thing."""
    gainers: dict[str, list[str]] = defaultdict(list)
    for name, now in measure().items():
        for phrase in _gained(now, before.get(name)):
            gainers[phrase].append(name)
    return [f"{_listed(names)} {phrase}." for phrase, names in gainers.items()]


def report(before: Reach, heading: str = "This opens more") -> list[str]:
    """Give the growth as lines for a terminal, or none if nothing grew."""
    opened = growth(before)
    return [f"{heading}:", *(f"  {sentence}" for sentence in opened)] if opened else []


def describe(client: Client) -> list[str]:
    """Word all that one client can reach, each phrase to follow its name."""
    return [] if client.revoked else list(_gained(_of(client), None))


def _of(client: Client) -> list[Grants | None]:
    return [_ask(part, client) for part in hooks.client_reach]


def _ask(part: Callable[..., Grants | None], *arguments: Client) -> Grants | None:
    # A stored value that breaks one part must not stop the edit that would correct it, or the kill switch.
    try:
        return part(*arguments)
    except DatabaseError:
        raise
    except Exception:
        logger.exception("A part of what clients can reach could not be worked out.")
        return Powers(("may reach more than could be worked out",))


def _gained(now: list[Grants | None], before: list[Grants | None] | None) -> Iterator[str]:
    for grants, earlier in zip(now, before or [None] * len(now), strict=True):
        if grants is not None:
            yield from dict.fromkeys(grants.beyond(earlier if type(earlier) is type(grants) else None))


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]


def ways_in(client: Client) -> Powers:
    tunnel = once(BridgeSettings.load).tunnel_host
    return Powers.of(
        {
            f"can call from the internet, through {tunnel or 'a tunnel, once one is set'}": client.remote,
            "can answer its own approvals, in its own prompt": client.ask_in_client,
        }
    )


def signed_in_apps(client: Client) -> Powers:
    """An app that signed in through the tunnel is shut out only while that tunnel is not this client's way in."""
    tunnel = once(BridgeSettings.load).tunnel_host if client.remote else ""
    return Powers.of(
        {
            f"lets the app “{grant.app}” act as it, by OAuth grant {grant.pk}": (
                network.is_loopback_url(grant.resource) or network.host_of(grant.resource) == tunnel
            )
            for grant in client.oauth_grants.filter(expires_at__gt=timezone.now()).select_related("app")
        }
    )


def public_ways_in() -> Powers:
    settings = once(BridgeSettings.load)
    return Powers.of(
        {
            f"answers on the internet, as {settings.tunnel_host}": settings.tunnel_host,
            "lets an app sign in by OAuth, as a client that you pair it with": settings.oauth_enabled,
        }
        | {
            f"fetches apps' descriptions from {host}": settings.oauth_enabled
            for host in lines(settings.oauth_metadata_hosts)
        }
    )
