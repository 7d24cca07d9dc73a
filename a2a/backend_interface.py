"""The interface of a backend, which is one way of reaching Hermes."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from a2a.ledger.states import Outcome
from a2a.models import Task
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program

Claim = Callable[[], Awaitable[None]]
"""Records the intent to send, or raises. A kill between this and the send may leave a task that never ran and that
nobody may send again, so a backend awaits it last of all.
"""


@dataclass(frozen=True)
class Turn:
    """A task that is ready to go."""

    send: Callable[[Claim], Awaitable[Outcome]]
    """Claims it, sends it once, and follows it to its end. Raises NotTaken only if Hermes certainly lacks it."""
    transcript_mark: int | None = None
    repeatable: dict[str, Any] | None = None
    """This is stored as the task's `repeatable_send`, for `Backend.repeat`."""


@dataclass(frozen=True)
class Evidence:
    """What a look at Hermes showed of a task whose outcome is unknown. Empty means nothing."""

    outcome: Outcome | None = None
    """How it certainly ended. Its `source` is `hermes_task`, `a2a_list`, or one of `transitions.TRANSCRIPTS`."""
    running: bool = False
    """Hermes, asked by id, is still at it. The task is `working` again, and `resume` follows it."""
    active_at: datetime | None = None
    """When the conversation's transcript last grew. The task holds its conversation for ten minutes from then."""


class Backend(ABC):
    name: str
    confines = False
    """It starts a turn only through the plugin, which puts the turn's tools to the bridge."""

    def require_confining(self) -> None:
        if not self.confines:
            raise BridgeError(
                "cannot_confine",
                f"A task that is sent by the {self.name} backend cannot be confined, so this one was not sent.",
                f"The owner can run `{program.NAME} config set hermes_backend runs`, for a new conversation; or give "
                f"the client all of Hermes's rights, with `{program.NAME} client set NAME --unconfined`.",
                status=403,
            )

    @abstractmethod
    async def prepare(self, task: Task) -> Turn:
        """Do all that comes before sending. NotTaken leaves the task queued; any other BridgeError fails it."""

    @abstractmethod
    async def resume(self, task: Task) -> Outcome:
        """Follow to its end a task that was in flight when the last server stopped. It must send nothing."""

    async def repeat(self, task: Task, may_start: Callable[[], Awaitable[bool]]) -> Outcome:
        """Make a `repeatable_send` again, and follow the task to its end. A BridgeError means to try later.

        Unless `may_start` says yes, it sends only if Hermes certainly has the task already.
        """
        return Outcome.unknown("The sending of this task was cut.")

    @abstractmethod
    async def stop(self, task: Task) -> Outcome | None:
        """Stop a task in flight. None means that its follower will report the end; an outcome replaces the follower.

        Raise a BridgeError if the request may not have got through, and it is tried again.
        """

    async def require_steering(self, task: Task) -> None:
        """Raise `steer_unsupported` unless this task's turn can take a correction."""
        raise cannot_steer(f"A task that is sent by the {self.name} backend cannot be steered.")

    async def steer(self, task: Task, message: str) -> bool:
        """Pass a correction on, at most once, and say whether the turn took it.

        NotTaken means that it certainly did not. Any other BridgeError means that nobody knows.
        """
        return False

    async def find_corrections(self, task: Task, messages: list[str]) -> dict[str, bool]:
        """Say whether the model read each correction of a turn that has ended. Leave out what cannot be told."""
        return {}

    @abstractmethod
    async def recover(self, task: Task) -> Evidence:
        """Look once for what became of an `outcome_unknown` task, sending nothing. A BridgeError counts as nothing.

        The caller spaces the looks, and drops an outcome for a task with no id unless it alone is unresolved.
        """

    @abstractmethod
    async def describe(self) -> dict[str, Any]:
        """`endpoint`, `health` and `agent_card`, for `hermes_status`. Raises a BridgeError if Hermes cannot be used."""


def cannot_steer(cause: str) -> BridgeError:
    remedy = "Wait for its end or cancel it, then send the correction as the next message."
    return BridgeError("steer_unsupported", cause, remedy, status=409)
