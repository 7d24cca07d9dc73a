"""Who is who right now. All but `load` are cached, and safe on any thread."""

from dataclasses import replace

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from hermesbridge.storage import config_cache
from identity.hermes_plugin import names
from identity.hermes_plugin.directory import Directory
from identity.hermes_plugin.resolver import Person, resolve
from identity.models import Account, Board, IdentitySettings, Peer, PeerGrant


def load() -> Directory:
    settings = IdentitySettings.load()
    accounts = Account.objects.values_list("platform", "user_id", "peer__name")
    named = Directory(
        {(platform, user_id): peer for platform, user_id, peer in accounts},
        dict(Board.objects.values_list("slug", "peer__name")),
        frozenset(Peer.objects.filter(is_owner=True).values_list("name", flat=True)),
        settings.fallback_peer or None,
        settings.enforce_context_peer,
    )
    return replace(named, idle=frozenset(Peer.objects.values_list("name", flat=True)) - named.peers)


directory = config_cache.cached(load)


@config_cache.cached
def _grants() -> list[tuple[int, str]]:
    return list(PeerGrant.objects.values_list("client_id", "peer__name"))


def is_mapped(platform: str, account_id: str) -> bool:
    return names.account_key(platform, account_id) in directory().accounts


def peer_of(platform: str, account_id: str, *, is_stranger: bool = False) -> str | None:
    """Give the peer of a task's sender. With no platform, the sender is the owner at the terminal."""
    sender = Person(platform, account_id, is_stranger) if platform else Person(*names.TERMINAL)
    return resolve(directory(), sender).peer


def context_peer_for(caller: Caller, wanted: str | None, *, is_stranger: bool = False) -> str | None:
    """Give the peer for a client's epic: its own, or one that the owner listed for it.

    None if it has and names none.
    """
    own = peer_of(names.BRIDGE, caller.name, is_stranger=is_stranger)
    if not wanted:
        return own
    allowed = [*filter(None, [own]), *(peer for client_id, peer in _grants() if client_id == caller.id)]
    if wanted not in allowed:
        raise BridgeError(
            "peer_not_allowed",
            f"This client may not name {clip(wanted, 100)!r} as context_peer.",
            f"It may name: {clip(', '.join(allowed), 500) or 'none'}. Leave it out, or ask the owner to list that "
            "peer on the client's page in the admin.",
            status=403,
        )
    return wanted
