"""Whose tasks and conversations are whose."""

from dataclasses import dataclass, field

from hermesbridge.auth.clients import Caller


@dataclass(frozen=True)
class Holder:
    """Whose task it is. Keys and ids mean something only among one holder's records."""

    name: str
    client_id: int | None = None
    oauth_grant_id: int | None = field(default=None, compare=False)

    @classmethod
    def of(cls, caller: Caller) -> "Holder":
        return cls(f"client:{caller.id}", caller.id, caller.grant_id)


OWNER = Holder("owner")
