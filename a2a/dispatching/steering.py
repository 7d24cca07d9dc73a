"""Giving a running turn a correction, at most once, and finding out afterwards whether its model read it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from a2a import backends
from a2a.ledger import corrections, queries
from a2a.ledger.corrections import Fate
from a2a.ledger.outcomes import NotTaken
from a2a.ledger.states import FINAL, State
from a2a.models import Task
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.storage import failures

START_SECONDS = 5
"""How long a correction waits for a task that is on its way to Hermes."""
SEND_SECONDS = 15
LOOK_SECONDS = 5


@dataclass(frozen=True)
class Steered:
    task: Task
    fate: Fate
    repeated: bool

    @property
    def delivered(self) -> bool | None:
        return None if self.fate == Fate.UNCONFIRMED else self.fate != Fate.MISSED

    @property
    def note(self) -> str:
        if self.fate == Fate.MISSED:
            return f"It was not delivered. {_why_missed(self.task)}"
        if self.fate == Fate.UNCONFIRMED and self.task.state in FINAL:
            return "The turn is over, and Hermes did not tell whether it read this. Check the result."
        return {
            Fate.READ: "Hermes has read it.",
            Fate.ACCEPTED: "Hermes reads it after its next tool result. If the turn ends first, the task's "
            "corrections show it as missed.",
            Fate.UNCONFIRMED: "Hermes may or may not have it, and it is not sent again. The task's corrections will "
            "tell once the turn has ended.",
        }[self.fate]


async def steer(task: Task, message: str) -> Steered:
    """Raises `steer_unsupported` where Hermes cannot be steered."""
    with suppress(NotTaken):  # A Hermes that is down gets no correction either way.
        await backends.of(task).require_steering(task)
    await queries.wait(task, START_SECONDS, lambda now: now.state != State.SUBMITTED and not _is_leaving(now))
    fate, repeated = await pools.database(corrections.claim, task, message)
    task = await pools.database(queries.fresh, task)
    if fate == Fate.UNCONFIRMED and not repeated:
        fate = await failures.persist(corrections.record_answer, task, message, await _send(task, message))
    return Steered(await pools.database(queries.fresh, task), fate, repeated)


async def settle(task: Task) -> None:
    """Look up the open corrections of a turn that has ended. They stay open where Hermes does not tell."""
    if messages := await pools.database(corrections.unsettled_now, task):
        with suppress(BridgeError, TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                was_read = await backends.of(task).find_corrections(task, messages)
            await failures.persist(corrections.settle, task, was_read)


async def _send(task: Task, message: str) -> Fate:
    try:
        async with asyncio.timeout(SEND_SECONDS):
            return Fate.ACCEPTED if await backends.of(task).steer(task, message) else Fate.MISSED
    except NotTaken:
        return Fate.MISSED
    except (BridgeError, TimeoutError):
        return Fate.UNCONFIRMED


def _is_leaving(task: Task) -> bool:
    return task.state == State.QUEUED and not task.waiting_for


def _why_missed(task: Task) -> str:
    if task.state in FINAL or task.cancel_requested:
        return "The turn is over. Say it with hermes_chat, in the same conversation."
    if task.state in (State.QUEUED, State.SUBMITTED):
        return "The task has not started. Steer it once it is working, or cancel it and send it anew."
    if task.approval:
        return "Hermes takes none while it waits for an approval. Steer it after that."
    return "Hermes did not take it. Check the task, and steer it again if it is still working."
