"""Corrections to a running turn: sending each at most once, and recording what became of it.

A correction's text is kept only until Hermes has read it.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from django.db import transaction
from django.utils import timezone

from a2a import backends
from a2a.ledger import events, queries, transitions
from a2a.ledger.states import FINAL, NotTaken, State
from a2a.models import Task
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import digest
from hermesbridge.storage import failures

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 4000
MAX_PER_TASK = 20
START_SECONDS = 5
"""How long a correction waits for a task that is on its way to Hermes."""
SEND_SECONDS = 15
LOOK_SECONDS = 5


class Fate(StrEnum):
    UNCONFIRMED = "unconfirmed"
    """It was sent, or was about to be, and what became of it is not known. It is never sent again."""
    ACCEPTED = "accepted"
    """The running turn has it, and shows it to the model after the next tool result."""
    READ = "read"
    MISSED = "missed"
    """The model certainly never saw it."""


@dataclass(frozen=True)
class SteeringResult:
    task: Task
    fate: Fate
    repeated: bool

    @property
    def delivered(self) -> bool | None:
        if self.fate == Fate.UNCONFIRMED:
            return None
        return self.fate != Fate.MISSED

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

    @property
    def note_for_the_owner(self) -> str:
        if self.fate == Fate.MISSED and (self.task.state in FINAL or self.task.cancel_requested):
            return "It was not delivered, since the task had ended."
        if self.fate == Fate.ACCEPTED:
            return "Hermes has your correction, and reads it after its next step."
        return self.note


async def steer(task: Task, message: str) -> SteeringResult:
    """Give a task a correction. Raises `steer_unsupported` where Hermes cannot be steered."""
    if not message.strip():
        raise BridgeError("invalid_message", "The correction is empty, so nothing was sent.", "Write it first.")
    if len(message) > MAX_CHARACTERS:
        raise BridgeError(
            "message_too_large", f"A correction has at most {MAX_CHARACTERS:,} characters.", "Shorten it."
        )
    with suppress(NotTaken):  # A Hermes that is down gets no correction either way.
        await backends.of(task).require_steering(task)
    await queries.wait(task, START_SECONDS, lambda now: now.state != State.SUBMITTED and not _is_leaving(now))
    fate, repeated = await pools.database(claim, task, message)
    task = await pools.database(queries.fresh, task)
    if fate == Fate.UNCONFIRMED and not repeated:
        fate = await failures.persist(record_answer, task, message, await _send(task, message))
    return SteeringResult(await pools.database(queries.fresh, task), fate, repeated)


@transaction.atomic
def claim(task: Task, message: str) -> tuple[Fate, bool]:
    """Record a correction before it is sent. Give its fate so far, and whether the task had it already.

    A new one is unconfirmed if it is to be sent now, and missed if the turn is not running.
    """
    task.refresh_from_db()
    key = digest(message)
    earlier = next((each for each in task.corrections if each["digest"] == key), None)
    if earlier and earlier["state"] != Fate.MISSED:
        return Fate(earlier["state"]), True
    others = [each for each in task.corrections if each is not earlier]
    if len(others) >= MAX_PER_TASK:
        raise BridgeError(
            "turn_budget_exceeded",
            f"A task takes at most {MAX_PER_TASK} corrections.",
            "Cancel it, or wait for its end, and say the rest with hermes_chat.",
            status=409,
        )
    is_running = task.state == State.WORKING and not task.cancel_requested
    fate = Fate.UNCONFIRMED if is_running else Fate.MISSED
    _save(task, [*others, {"digest": key, "state": fate, "message": message}])
    if fate == Fate.MISSED:
        transitions.note(task, f"correction_{fate}")
    return fate, False


@transaction.atomic
def record_answer(task: Task, message: str, fate: Fate) -> Fate:
    """Store Hermes's answer to the sending, unless the end of the turn has overtaken it. Give the fate that stands."""

    def fate_of(text: str, was: Fate) -> Fate:
        if text == message and was == Fate.UNCONFIRMED:
            return fate
        return was

    task.refresh_from_db(fields=["state", "corrections"])
    is_overtaken = fate == Fate.ACCEPTED and task.state in FINAL
    if not is_overtaken:
        _revise(task, fate_of)
    return next(Fate(each["state"]) for each in task.corrections if each["digest"] == digest(message))


async def look_up_fates(task: Task) -> None:
    """Look up the open corrections of a turn that has ended. They stay open where Hermes does not tell."""
    messages = await pools.database(_unsettled_now, task)
    if not messages:
        return
    try:
        async with asyncio.timeout(LOOK_SECONDS):
            was_read = await backends.of(task).find_corrections(task, messages)
        await failures.persist(_store_fates, task, was_read)
    except (BridgeError, TimeoutError) as error:
        logger.warning("Whether Hermes read the corrections of %s stays unknown: %r", task, error)


def doubt_the_unsettled(task: Task, **_: Any) -> None:
    """Mark as unconfirmed what a turn had accepted, if it ended with no transcript to show whether that was read."""
    if task.state in FINAL and _unsettled(task):
        _revise(task, lambda _text, was: Fate.UNCONFIRMED if was == Fate.ACCEPTED else was)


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


def _unsettled(task: Task) -> list[str]:
    return [each["message"] for each in task.corrections if each["state"] in (Fate.UNCONFIRMED, Fate.ACCEPTED)]


def _unsettled_now(task: Task) -> list[str]:
    task.corrections = Task.objects.values_list("corrections", flat=True).get(pk=task.pk)
    return _unsettled(task)


def _store_fates(task: Task, was_read: dict[str, bool]) -> None:
    """Store what the transcript of a turn that has ended shows of these corrections."""
    fates = {text: Fate.READ if read else Fate.MISSED for text, read in was_read.items()}
    _revise(task, fates.get)


@transaction.atomic
def _revise(task: Task, fate_of: Callable[[str, Fate], Fate]) -> None:
    task.refresh_from_db(fields=["corrections"])
    for each in task.corrections:
        if "message" not in each:
            continue
        fate = fate_of(each["message"], each["state"])
        if fate == each["state"]:
            continue
        each["state"] = fate
        transitions.note(task, f"correction_{fate}")
        if fate == Fate.READ:
            del each["message"]
            transaction.on_commit(events.prompt_erased.notify)
    _save(task, task.corrections)


def _save(task: Task, corrections: list[dict[str, str]]) -> None:
    task.corrections, task.updated_at = corrections, timezone.now()
    task.save(update_fields=["corrections", "updated_at"])
    events.announce(task, to_queue=False)
