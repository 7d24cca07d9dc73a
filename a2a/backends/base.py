"""The shape that every way of reaching Hermes has."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from a2a.ledger.moves import Outcome
from a2a.models import Task


@dataclass(frozen=True)
class Turn:
    """A task that is ready to go."""

    send: Callable[[], Awaitable[Outcome]]
    """Sends it, once, and follows it to its end. Raises NotTaken only if Hermes certainly does not have it."""
    transcript_mark: int | None = None


class Backend(Protocol):
    name: str

    async def prepare(self, task: Task) -> Turn:
        """All that comes before sending. NotTaken leaves the task queued; any other BridgeError fails it."""

    async def resume(self, task: Task) -> Outcome:
        """Follow to its end a task that was in flight when the last server stopped. It must send nothing."""

    async def stop(self, task: Task) -> Outcome | None:
        """Stop a task in flight. None means that its follower will report the end; an outcome replaces the follower."""

    async def describe(self) -> dict[str, Any]:
        """`endpoint`, `health` and `agent_card`, for `hermes_status`. Raises a BridgeError if Hermes cannot be used."""
