"""Who is who at one moment, and its form in the snapshot file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .names import TERMINAL, account_key, is_peer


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
                {account_key(row["platform"], row["id"]): _peer(row["peer"]) for row in tree.get("mappings", [])},
                {slug.lower(): _peer(peer) for slug, peer in tree.get("boards", {}).items()},
                frozenset(map(_peer, list.copy(tree.get("owners", [])))),  # A string is no list of names.
                _peer(tree["fallback_peer"]) if tree.get("fallback_peer") else None,
                bool(tree.get("enforce_context_peer", True)),
                frozenset(map(_peer, list.copy(tree.get("idle", [])))),
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError("it does not have the shape of a snapshot") from error


def _peer(name: Any) -> str:
    if not is_peer(name):
        raise ValueError(f"{name!r:.60} is not a peer's name")
    return str(name)
