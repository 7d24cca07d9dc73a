"""Changing who is who. Each function does all of its change or none."""

from typing import Any

from django.db import models, transaction

from hermesbridge import config
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, encodable
from identity.hermes_plugin import names
from identity.models import Account, Board, IdentitySettings, Peer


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
    alike = Peer.objects.filter(name__iexact=encodable(name).strip()).values_list("name", flat=True)
    if alike and name.strip() not in alike:
        raise BridgeError(
            "invalid_value",
            f"There is a peer {alike[0]} already, and Honcho would keep the memories of {name.strip()} apart from it.",
            f"Use {alike[0]}, or a name that differs by more than its case.",
        )


@transaction.atomic
def put_account(platform: str, account_id: str, peer: str, *, replace: bool = True) -> Account:
    """Map an account to a peer, which is made if need be."""
    platform, user_id = names.account_key(encodable(platform), encodable(account_id))
    account = Account.objects.filter(platform=platform, user_id=user_id).first()
    if account and not replace and account.peer.name != peer.strip():
        raise BridgeError(
            "account_exists",
            f"Account {account} belongs to {account.peer}.",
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
    platform, user_id = names.account_key(encodable(platform), encodable(account_id))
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
