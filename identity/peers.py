"""Peers, with their accounts and boards: looking them up, and changing them.

A lookup other than `load` is cached, and safe on any thread. A change is made whole or not at all.
"""

from dataclasses import replace
from typing import Any

from django.db import models, transaction

from hermesbridge import config
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin import resolver
from hermesbridge.hermes_plugin.resolver import Directory, Person, resolve
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import config_cache
from identity.models import Account, Board, IdentitySettings, Peer, PeerGrant, lookalike_of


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
    return resolver.account_key(platform, account_id) in directory().accounts


def peer_of(platform: str, account_id: str, *, is_stranger: bool = False) -> str | None:
    """Give the peer of a task's sender. With no platform, the sender is the owner at the terminal."""
    sender = Person(platform, account_id, is_stranger) if platform else Person(*resolver.TERMINAL)
    return resolve(directory(), sender).peer


def context_peer_for(caller: Caller, wanted: str | None, *, is_stranger: bool = False) -> str | None:
    """Give the peer for a client's epic: its own, or one that the owner listed for it.

    None if it has and names none.
    """
    own = peer_of(resolver.BRIDGE, caller.name, is_stranger=is_stranger)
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


@transaction.atomic
def put_peer(name: str, *, owner: bool | None = None) -> Peer:
    """Give the peer of this name, made if need be. `owner` of None leaves that flag as it is."""
    name = encodable(name).strip()
    peer = Peer.objects.filter(name=name).first() or Peer(name=name)
    if not peer.pk or owner not in (None, peer.is_owner):
        peer.is_owner = bool(owner)
        _save(peer)
    return peer


def refuse_a_lookalike(name: str) -> None:
    """Refuse a typed name that would make a second peer differing from another only in its letters' case."""
    if clash := lookalike_of(name):
        raise clash


@transaction.atomic
def put_account(platform: str, account_id: str, peer: str, *, replace: bool = True) -> Account:
    """Map an account to a peer, which is made if need be."""
    platform, user_id = resolver.account_key(encodable(platform), encodable(account_id))
    account = Account.objects.filter(platform=platform, user_id=user_id).first()
    protected = None if replace else account
    if protected and protected.peer.name != peer.strip():
        raise BridgeError(
            "account_exists",
            f"Account {protected} belongs to {protected.peer}.",
            "Send `replace: true` to move it.",
            status=409,
        )
    account = account or Account(platform=platform, user_id=user_id)
    account.peer = put_peer(peer)
    _save(account)
    return account


@transaction.atomic
def put_board(slug: str, peer: str) -> Board:
    slug = encodable(slug).strip().lower()
    board = Board.objects.filter(slug=slug).first() or Board(slug=slug)
    board.peer = put_peer(peer)
    _save(board)
    return board


@transaction.atomic
def remove_peer(name: str) -> None:
    """Remove a peer, with its accounts, its boards and its place as the fallback. Honcho keeps its memories."""
    _remove(Peer.objects.filter(name=encodable(name)), "peer", name)
    if IdentitySettings.load().fallback_peer == name:
        config.change({"fallback_peer": ""})


def remove_account(platform: str, account_id: str) -> None:
    platform, user_id = resolver.account_key(encodable(platform), encodable(account_id))
    _remove(Account.objects.filter(platform=platform, user_id=user_id), "account", f"{platform} {user_id}")


def remove_board(slug: str) -> None:
    _remove(Board.objects.filter(slug=encodable(slug).lower()), "board", slug)


def _save(row: models.Model) -> None:
    config.validate(row)
    row.save()


def _remove(rows: models.QuerySet[Any], kind: str, name: str) -> None:
    if not rows.delete()[0]:
        raise BridgeError(
            f"{kind}_not_found",
            f"There is no {kind} {clip(name, 100)!r}.",
            "List them to see what there is.",
            status=404,
        )
