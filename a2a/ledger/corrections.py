"""What became of each correction that a caller gave a task. Its text is kept only until Hermes has read it."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

from django.db import transaction
from django.dispatch import receiver
from django.utils import timezone

from a2a.ledger import notifications, transitions
from a2a.ledger.states import FINAL, State
from a2a.models import Task
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import digest

MAX_CHARACTERS = 4000
MAX_PER_TASK = 20


class Fate(StrEnum):
    UNCONFIRMED = "unconfirmed"
    """It was sent, or was about to be, and what became of it is not known. It is never sent again."""
    ACCEPTED = "accepted"
    """The running turn has it, and shows it to the model after the next tool result."""
    READ = "read"
    MISSED = "missed"
    """The model certainly never saw it."""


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
    fate = Fate.UNCONFIRMED if task.state == State.WORKING and not task.cancel_requested else Fate.MISSED
    _save(task, [*others, {"digest": key, "state": fate, "message": message}])
    if fate == Fate.MISSED:
        transitions.note(task, f"correction_{fate}")
    return fate, False


@transaction.atomic
def record_answer(task: Task, message: str, fate: Fate) -> Fate:
    """Store Hermes's answer to the sending, unless the end of the turn has overtaken it. Give the fate that stands."""
    task.refresh_from_db(fields=["state", "corrections"])
    if fate != Fate.ACCEPTED or task.state not in FINAL:
        _revise(task, lambda text, was: fate if text == message and was == Fate.UNCONFIRMED else was)
    return next(Fate(each["state"]) for each in task.corrections if each["digest"] == digest(message))


def unsettled(task: Task) -> list[str]:
    return [each["message"] for each in task.corrections if each["state"] in (Fate.UNCONFIRMED, Fate.ACCEPTED)]


def unsettled_now(task: Task) -> list[str]:
    task.corrections = Task.objects.values_list("corrections", flat=True).get(pk=task.pk)
    return unsettled(task)


def settle(task: Task, was_read: dict[str, bool]) -> None:
    """Store what the transcript of a turn that has ended shows of these corrections."""
    fates = {text: Fate.READ if read else Fate.MISSED for text, read in was_read.items()}
    _revise(task, fates.get)


@receiver(notifications.task_ended)
def _doubt_the_unsettled(task: Task, **_: Any) -> None:
    """Mark as unconfirmed what a turn had accepted, if it ended with no transcript to show whether that was read."""
    if task.state in FINAL and unsettled(task):
        _revise(task, lambda _text, was: Fate.UNCONFIRMED if was == Fate.ACCEPTED else was)


@transaction.atomic
def _revise(task: Task, fate_of: Callable[[str, Fate], Fate]) -> None:
    task.refresh_from_db(fields=["corrections"])
    for each in task.corrections:
        if "message" in each and (fate := fate_of(each["message"], each["state"])) != each["state"]:
            each["state"] = fate
            transitions.note(task, f"correction_{fate}")
            if fate == Fate.READ:
                del each["message"]
                transaction.on_commit(notifications.prompt_erased.notify)
    _save(task, task.corrections)


def _save(task: Task, corrections: list[dict[str, str]]) -> None:
    task.corrections, task.updated_at = corrections, timezone.now()
    task.save(update_fields=["corrections", "updated_at"])
    notifications.announce(task, to_queue=False)
