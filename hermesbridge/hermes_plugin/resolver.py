"""Which peer someone is, and why, and how peers and accounts are spelled. The plugin and the bridge both ask here."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

MAX_PEER = 100
MAX_PLATFORM = 64
MAX_ID = 256
BRIDGE = "bridge"
MOLECULE = "molecule"
TERMINAL = ("terminal", "default")
PEER = rf"[A-Za-z0-9_-]{{1,{MAX_PEER}}}"
"""Hermes turns any other character into a hyphen before Honcho sees it, which can merge two people."""
# What finds `context_peer` in a card's body, as people and models write it.
_MARKS = r"""[ \t*`"'\u2018\u2019\u201c\u201d]{0,24}+"""
_KEY = rf"(?<![a-z0-9])(?<![a-z0-9]_)context[_ -]?peer_{{0,2}}{_MARKS}[:=](?:__(?=\s))?{_MARKS}@?"
# The name must end where a value would, so that the first word of "Ada Lovelace" or of a sentence is not taken.
_END = r"""(?=[*`"\u201d]|['\u2019](?!\w)|[.,;!]?\s*+(?:$|[#(|)}\]])|\s++(?:[-\u2013\u2014]\s|-->)|[.,;!]\s)"""
_FIELD = re.compile(rf"{_KEY}({PEER}){_END}", re.IGNORECASE | re.ASCII)
_ONLY_MARKUP = re.compile(r"[\W\d_]*")
_FENCE = re.compile(r"(?:`{3,}+|~{3,}+)\s*+(\w*+)")
# Line ends that a shell left as two characters, Markdown's escaped underscore, and a no-break space.
_PLAIN = {"\\r\\n": "\n", "\\n": "\n", "\\_": "_", "\u00a0": " "}
_NOBODY = ("none", "null", "-")
_SESSION_KEY = re.compile(rf"hermesbridge:[\w-]+:({PEER})", re.ASCII)


@dataclass(frozen=True)
class Directory:
    accounts: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """The peer of each platform and id, in the order in which they were added."""
    boards: Mapping[str, str] = field(default_factory=dict)
    owners: frozenset[str] = frozenset()
    fallback_peer: str | None = None
    enforce_context_peer: bool = True
    idle: frozenset[str] = frozenset()
    """The peers that nothing above names. A card can still name one."""

    @cached_property
    def peers(self) -> frozenset[str]:
        return frozenset({*self.accounts.values(), *self.boards.values(), *self.guarded, *self.idle})

    @cached_property
    def guarded(self) -> frozenset[str]:
        """The peers that hold the owner's memory, which no stranger may become."""
        return frozenset(filter(None, (*self.owners, self.fallback_peer, self.accounts.get(TERMINAL))))

    def as_json(self) -> dict[str, Any]:
        return {
            "mappings": [{"platform": key[0], "id": key[1], "peer": peer} for key, peer in self.accounts.items()],
            "boards": dict(self.boards),
            "fallback_peer": self.fallback_peer,
            "enforce_context_peer": self.enforce_context_peer,
            "owners": sorted(self.owners),
        } | ({"idle": sorted(self.idle)} if self.idle else {})

    @classmethod
    def from_json(cls, tree: Any) -> "Directory":
        """Raises ValueError for anything but a whole, valid snapshot: half of one would misfile memories."""
        try:
            return cls(
                {account_key(row["platform"], row["id"]): _valid_peer(row["peer"]) for row in tree.get("mappings", [])},
                {slug.lower(): _valid_peer(peer) for slug, peer in tree.get("boards", {}).items()},
                frozenset(map(_valid_peer, list.copy(tree.get("owners", [])))),  # A string is no list of names.
                _valid_peer(tree["fallback_peer"]) if tree.get("fallback_peer") else None,
                bool(tree.get("enforce_context_peer", True)),
                frozenset(map(_valid_peer, list.copy(tree.get("idle", [])))),
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError("it does not have the shape of a snapshot") from error


@dataclass(frozen=True)
class Person:
    """An account: of a chat platform, the terminal, a client of the bridge, or a Molecule sender."""

    platform: str
    id: str
    is_stranger: bool = False
    """A client of the bridge that does not act for the owner."""


@dataclass(frozen=True)
class CardMention:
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


def resolve(directory: Directory, who: Person | CardMention) -> Resolution:
    if isinstance(who, CardMention):
        return _resolve_card(directory, who)
    key = platform, account_id = account_key(who.platform, who.id)
    peer = directory.accounts.get(key)
    is_barred = platform == MOLECULE and peer in directory.owners
    if peer and not is_barred:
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


def context_peer(body: str) -> str | None:
    """Find the peer that a card names.

    A `metadata` block counts first, then a line of its own, then a mention in a line. Among equals, the first.
    """
    for written, meant in _PLAIN.items():
        body = body.replace(written, meant)
    found: dict[int, str] = {}
    in_metadata = False
    for line in body.splitlines():
        if fence := _FENCE.fullmatch(line.strip()):
            in_metadata = fence[1].lower() == "metadata"
            continue
        mention = _FIELD.search(line)
        if mention is None or mention[1].lower() in _NOBODY:
            continue
        before = line[: mention.start()]
        if in_metadata:
            rank = 0
        elif _ONLY_MARKUP.fullmatch(before):
            rank = 1
        else:
            rank = 2
        found.setdefault(rank, _without_emphasis(mention[1], before))
    return found[min(found)] if found else None


def session_key(session_id: str, peer: str | None) -> str:
    """Give what carries a task's peer from the bridge to the plugin. It is plain ASCII, and under 256 characters."""
    return f"hermesbridge:{session_id}:{peer}" if peer else f"hermesbridge:{session_id}"


def peer_in(key: str) -> str | None:
    match = _SESSION_KEY.fullmatch(key)
    return match[1] if match else None


def is_peer(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(PEER, name) is not None


def as_hermes_spells(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", text)


def suggestion(text: str) -> str:
    """Give a valid peer name that looks like this text."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "-".join(re.findall(r"[A-Za-z0-9_]+", letters))[:MAX_PEER] or "someone"


def own_peer(platform: str, account_id: str) -> str:
    """Give a peer for this account alone. The digest keeps apart ids that differ only where the spelling cannot."""
    digest = hashlib.sha256(f"{platform}\n{account_id}".encode("utf-8", "surrogatepass")).hexdigest()
    return f"{suggestion(platform)[:20]}-{suggestion(account_id)[:40]}-{digest[:16]}"


def account_key(platform: str, account_id: object) -> tuple[str, str]:
    """Platforms ignore case. Ids do not, but for the two kinds that the bridge itself makes up."""
    platform, text = platform.strip().lower(), str(account_id).strip()
    return platform, text.lower() if platform in (BRIDGE, TERMINAL[0]) else text


def _valid_peer(name: Any) -> str:
    if not is_peer(name):
        raise ValueError(f"{name!r:.60} is not a peer's name")
    return str(name)


def _without_emphasis(name: str, before: str) -> str:
    """Underscores are Markdown's emphasis too: around the name, or around the whole field."""
    if wrapped := re.fullmatch(r"(_{1,2})([^_].*?)\1", name):
        return wrapped[2]
    if before.endswith("_"):
        return name.rstrip("_") or name
    return name


def _resolve_card(directory: Directory, card: CardMention) -> Resolution:
    if named := context_peer(card.body):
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
