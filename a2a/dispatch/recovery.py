"""Tasks whose outcome is unknown, and settling them from evidence alone. Nothing here sends a turn.

In a copy of the data folder every unfinished task is one, since the original may have run it.
"""

import asyncio
import logging
from contextlib import suppress
from datetime import timedelta
from itertools import count

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from a2a import backends
from a2a.backend_interface import Evidence
from a2a.dispatch import changes, dispatcher
from a2a.ledger import events, queries, transitions
from a2a.ledger.states import UNFINISHED, Outcome, State
from a2a.models import Kind, Task
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib.backoff import backoff
from hermesbridge.lib.notifier import listening
from hermesbridge.storage import copies, failures

logger = logging.getLogger(__name__)

LOOK_SECONDS = 8
GAP_SECONDS = 1
"""The least time between two looks for one task, however many ask."""
WAITING_GAP_SECONDS = 3
HOLDING_GAP_SECONDS = 15
RELEASED_GAP_SECONDS = 300
WATCHED_FOR = timedelta(days=1)
"""After this, only a get or a wait looks again."""

# All who ask share a task's next look, and never one that has begun: that may have missed what they came for.
_next_looks: dict[int, asyncio.Task[str]] = {}
_rested: dict[int, asyncio.Event] = {}


async def recover(scope: Q = dispatcher.EVERY_TASK) -> None:
    """Keep one watcher for each unknown task, for as long as the server runs."""
    watchers: dict[int, asyncio.Task[None]] = {}
    with listening(events.unknown_changed) as listener:
        while True:
            watchers = {pk: watcher for pk, watcher in watchers.items() if not watcher.done()}
            for task in await pools.database(_unwatched, frozenset(watchers), scope):
                watchers[task.pk] = supervisor.spawn(_watch(task))
            await listener.wait(RELEASED_GAP_SECONDS)


async def refresh(task: Task) -> tuple[Task, str]:
    """Give the task after a look, if it needs one, and why the look failed, if it did."""
    if task.state != State.OUTCOME_UNKNOWN:
        return task, ""
    if task.pk not in _next_looks:
        _next_looks[task.pk] = supervisor.spawn(_look(task))
    problem = await asyncio.shield(_next_looks[task.pk])
    return await pools.database(queries.fresh, task), problem


async def wait(task: Task, seconds: float) -> Task:
    """Keep looking until an unknown task has another state, or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not _is_known(task):
                task, _ = await refresh(task)
                task = await queries.wait(task, WAITING_GAP_SECONDS, _is_known)
    return task


def disown_tasks() -> None:
    """Leave nothing to send, follow or stop. The transcript may still tell how one that was sent has ended."""
    Task.objects.exclude(checkpoint="").update(checkpoint="")
    for task in Task.objects.filter(state__in=UNFINISHED).order_by("id"):
        row, was_queued = Task.objects.filter(pk=task.pk), task.state == State.QUEUED
        transitions.note(task, copies.CODE, f"Hermes's id for it was {task.hermes_id}." if task.hermes_id else "")
        row.update(state=State.SUBMITTED, hermes_id="")
        if task.kind == Kind.WORKER:  # To look for a worker of unknown outcome would end the original's process.
            message = f"{copies.REASON} The worker may have run, or still be running: check before you start it again."
            transitions.end(task, Outcome(State.FAILED, error_code=copies.CODE, error_message=message))
        else:
            transitions.end(task, Outcome.unknown(copies.REASON, copies.CODE))
        if was_queued:
            row.update(held_until=None)


def _is_known(task: Task) -> bool:
    return task.state != State.OUTCOME_UNKNOWN


def _unwatched(watched: frozenset[int], scope: Q) -> list[Task]:
    due = Q(held_until__isnull=False) | Q(cancel_requested=True) | Q(updated_at__gt=timezone.now() - WATCHED_FOR)
    return list(Task.objects.filter(scope, due, state=State.OUTCOME_UNKNOWN).exclude(pk__in=watched))


async def _watch(task: Task) -> None:
    looks = count(1)
    try:
        while not _is_known(task):
            task, _ = await refresh(task)
            is_pressing = task.held_until or task.cancel_requested
            if not is_pressing and timezone.now() - task.updated_at > WATCHED_FOR:
                break
            pause = backoff(next(looks), HOLDING_GAP_SECONDS if task.held_until else RELEASED_GAP_SECONDS)
            task = await queries.wait(task, pause, lambda now: _is_known(now) or now.cancel_requested)
    except Exception:
        logger.exception("Recovering %s failed.", task)
        await asyncio.sleep(HOLDING_GAP_SECONDS)
    # It may be unknown again already, and the loop passes over a task for as long as its watcher lives.
    events.unknown_changed.notify()


async def _look(task: Task) -> str:
    while previous := _rested.get(task.pk):
        await previous.wait()
    del _next_looks[task.pk]
    _rested[task.pk] = asyncio.Event()
    try:
        task = await pools.database(queries.fresh, task)
        if _is_known(task):
            return ""
        evidence, problem = await _gather(task)
        if _shows_hermes_went_on(evidence):
            await changes.note_hermes_at_work(task, timezone.now())
        elif evidence.active_at:
            await changes.note_hermes_at_work(task, evidence.active_at)
        if evidence.outcome and task.hermes_id:
            await dispatcher.wrap_up(task)
        may_still_run = await pools.database(_weigh, task, evidence)
        if may_still_run and problem:
            supervisor.spawn(_stop_later(task))
        return problem
    finally:
        asyncio.get_running_loop().call_later(GAP_SECONDS, lambda: _rested.pop(task.pk).set())


def _shows_hermes_went_on(evidence: Evidence) -> bool:
    outcome = evidence.outcome
    if outcome and outcome.source == "hermes_task":
        return outcome.state in (State.COMPLETED, State.INPUT_REQUIRED)
    return evidence.running


async def _gather(task: Task) -> tuple[Evidence, str]:
    try:
        async with asyncio.timeout(LOOK_SECONDS):
            return await backends.of(task).recover(task), ""
    except BridgeError as error:
        return Evidence(), error.message
    except TimeoutError:
        return Evidence(), f"Hermes did not answer within {LOOK_SECONDS} s."
    except Exception as error:
        logger.exception("Looking for %s failed.", task)
        return Evidence(), failures.explain(error).message


@transaction.atomic
def _weigh(task: Task, evidence: Evidence) -> bool:
    """Act on the evidence. True if that cancelled the task without Hermes's word that it stopped."""
    task.refresh_from_db(fields=["state", "cancel_requested"])
    if _is_known(task):
        return False
    if evidence.outcome and _can_be_told_apart(task):
        transitions.end(task, evidence.outcome)
    elif evidence.running and task.hermes_id:
        transitions.record_acceptance(task, task.hermes_id)
    elif task.cancel_requested:
        return transitions.end(task, Outcome(State.CANCELED))
    else:
        transitions.review_hold(task, evidence.active_at)
    return False


def _can_be_told_apart(task: Task) -> bool:
    """Say whether an outcome that was found for a task can belong to no other."""
    if task.hermes_id:
        return True
    return Task.objects.filter(conversation_id=task.conversation_id, state=State.OUTCOME_UNKNOWN).count() == 1


async def _stop_later(task: Task) -> None:
    """Keep asking a Hermes that was out of reach, since it may come back with the turn still running."""
    if not task.hermes_id:
        return
    try:
        async with asyncio.timeout(transitions.PATIENCE.total_seconds()):
            await dispatcher.insist_on_stop(await pools.database(queries.fresh, task))
    except TimeoutError:
        logger.warning("Hermes stayed out of reach, so it was never told to stop %s.", task)
