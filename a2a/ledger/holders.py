"""Whose tasks and conversations are whose."""

from dataclasses import dataclass

from hermesbridge.auth.clients import Caller


@dataclass(frozen=True)
class Holder:
    """Whose task it is. Keys and ids mean something only among one holder's records."""

    name: str
    client_id: int | None = None

    @classmethod
    def of(cls, caller: Caller) -> "Holder":
        return cls(f"client:{caller.id}", caller.id)


OWNER = Holder("owner")
