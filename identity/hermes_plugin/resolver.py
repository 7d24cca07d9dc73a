"""Which peer someone is, and why. The plugin, the bridge and the admin all ask here."""

import re
from dataclasses import dataclass

from . import cards
from .directory import Directory
from .names import BRIDGE, MOLECULE, PEER, TERMINAL, account_key, as_hermes_spells, own_peer

_SESSION_KEY = re.compile(rf"hermesbridge:[\w-]+:({PEER})", re.ASCII)


@dataclass(frozen=True)
class Person:
    """An account: of a chat platform, the terminal, a client of the bridge, or a Molecule sender."""

    platform: str
    id: str
    is_stranger: bool = False
    """A client of the bridge that does not act for the owner."""


@dataclass(frozen=True)
class Card:
    """What a kanban worker works on."""

    body: str
    board: str = "default"


@dataclass(frozen=True)
class Resolution:
    peer: str | None
    """None leaves Hermes as it would be without the plugin."""
    reason: str
    flagged: bool = False
    """A card lacks the `context_peer` that the owner wants on every card."""


def resolve(directory: Directory, who: Person | Card) -> Resolution:
    if isinstance(who, Card):
        return _worker(directory, who)
    key = platform, account_id = account_key(who.platform, who.id)
    peer = directory.accounts.get(key)
    if peer and not (platform == MOLECULE and peer in directory.owners):
        return Resolution(peer, "the account is mapped to this peer")
    if key == TERMINAL:
        return _fallback(directory, "the terminal has no account")
    if platform == BRIDGE and who.is_stranger:
        return _apart(directory, key, "a client that is a stranger, and has no account, gets a peer of its own")
    if platform == BRIDGE:
        terminal = resolve(directory, Person(*TERMINAL))
        return Resolution(terminal.peer, f"the client has no account, so it counts as the terminal: {terminal.reason}")
    if platform == MOLECULE:
        return _apart(directory, key, "a Molecule sender with no account gets a peer of its own")
    if as_hermes_spells(account_id) in directory.guarded:
        return _apart(directory, key, "the account is not mapped, and Hermes would take its id for the owner's peer")
    return Resolution(None, "the account is not mapped")


def session_key(session_id: str, peer: str | None) -> str:
    """Give what carries a task's peer from the bridge to the plugin. It is plain ASCII, and under 256 characters."""
    return f"hermesbridge:{session_id}:{peer}" if peer else f"hermesbridge:{session_id}"


def peer_in(key: str) -> str | None:
    match = _SESSION_KEY.fullmatch(key)
    return match[1] if match else None


def _worker(directory: Directory, card: Card) -> Resolution:
    if named := cards.context_peer(card.body):
        alike = [peer for peer in directory.peers if peer.lower() == named.lower()]
        return Resolution(alike[0] if len(alike) == 1 else named, "the card names it as context_peer")
    lacking, flagged = "the card has no usable context_peer", directory.enforce_context_peer
    if peer := directory.boards.get(card.board.strip().lower()):
        return Resolution(peer, f"{lacking}, so its board's peer applies", flagged)
    return _fallback(directory, f"{lacking} and its board has no peer", flagged)


def _fallback(directory: Directory, why: str, flagged: bool = False) -> Resolution:
    outcome = "so fallback_peer applies" if directory.fallback_peer else "and there is no fallback_peer"
    return Resolution(directory.fallback_peer, f"{why}, {outcome}", flagged)


def _apart(directory: Directory, key: tuple[str, str], reason: str) -> Resolution:
    peer = own_peer(*key)
    while peer in directory.guarded:
        peer = own_peer(key[0], peer)
    return Resolution(peer, reason)
