"""Sending tasks to Hermes, each at most once: record the intent, send, follow the turn, and store its outcome."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from itertools import count

from django.db import DatabaseError
from django.db.models import Q
from django.utils import timezone

from a2a import backends, grants
from a2a.backend_interface import Turn
from a2a.dispatch import cancellation, changes, corrections, epic_approval, held_tasks
from a2a.ledger import events, queries, queue, transitions
from a2a.ledger.states import FINAL, NotTaken, Outcome, State
from a2a.models import Kind, Task
from a2a.task_tools import turns
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib.backoff import backoff
from hermesbridge.lib.notifier import listening
from hermesbridge.models import bridge_settings
from hermesbridge.storage import failures
from tools.changes.gap_question import NeedsAYes

logger = logging.getLogger(__name__)

EVERY_TASK = Q()
MAX_PAUSE_SECONDS = 8
BEGINNING_SECONDS = 12
"""How long a cancelled task whose send was cut may take to show in the transcript, so that it can still be stopped."""

_carried: set[int] = set()
_inherited: set[int] = set()


class _Withheld(Exception):
    """A task was paused, forbidden or cancelled on its way, and none of it was sent."""


async def dispatch(scope: Q = EVERY_TASK) -> None:
    """Send each task that may go, and follow each that is in flight, for as long as the server runs."""
    with listening(events.queue_changed, supervisor.config_changed) as listener:
        while True:
            paused = bridge_settings().paused
            ready, due = await pools.database(queue.ready, frozenset(_carried), scope, paused=paused)
            for task in ready:
                _carry(task, _send if task.state == State.QUEUED else _resume)
            await listener.wait((due - timezone.now()).total_seconds() if due else None)


def note_inherited_tasks() -> None:
    """Remember the tasks that the last server left unsent."""
    _inherited.update(Task.objects.filter(state=State.QUEUED).values_list("pk", flat=True))


async def wrap_up(task: Task) -> None:
    """Record what came of a turn that is over. It is done before the task ends, so that whoever waits sees it."""
    await changes.finish(task)
    await corrections.look_up_fates(task)


async def insist_on_stop(task: Task) -> Outcome | None:
    """Ask until the request gets through."""
    for attempt in count():
        try:
            return await backends.of(task).stop(task)
        except BridgeError as error:
            if attempt == 0:
                await _note_failed_stop(task, error)
        await asyncio.sleep(backoff(attempt, MAX_PAUSE_SECONDS))
    return None


def _carry(task: Task, step: Callable[[Task], Awaitable[Outcome | None]]) -> None:
    async def carry() -> None:
        try:
            if outcome := await _outcome_of(task, step):
                await _store(task, outcome)
        finally:
            _carried.discard(task.pk)
            events.forget_progress(task)
            if task.state not in FINAL:  # Its end has woken the dispatcher already.
                events.queue_changed.notify()

    _carried.add(task.pk)
    supervisor.spawn(carry())


async def _outcome_of(task: Task, step: Callable[[Task], Awaitable[Outcome | None]]) -> Outcome | None:
    try:
        return await step(task)
    except BridgeError as error:
        problem = error
    except Exception as error:
        logger.exception("Carrying %s failed.", task)
        if isinstance(error, DatabaseError) and failures.is_of_storage(error):
            await asyncio.sleep(5)
            return None
        problem = failures.explain(error)
    return Outcome.failure(problem) if task.state == State.QUEUED else Outcome.unknown(problem.message)


async def _send(task: Task) -> Outcome | None:
    """Send a queued task to Hermes, and follow it. None means that it has not ended, and will be taken up again."""
    queued_with = task.backend
    try:
        if task.kind == Kind.EPIC and await pools.database(epic_approval.ask_if_needed, task):
            return None
        backend, task.rights = backends.of(task), grants.rights_for(task)
        if grants.is_confined(task):
            backend.require_confining()
        turn = await backend.prepare(task)
        await changes.begin(task)
        outcome = await _follow(task, partial(turn.send, partial(_claim, task, backend.name, turn)))
        if task.state == State.QUEUED and outcome.state == State.OUTCOME_UNKNOWN:
            raise NotTaken("a2a_unreachable", "Hermes hung up before it was given the task.", "See its gateway's log.")
        if outcome.state == State.OUTCOME_UNKNOWN and task.repeatable_send:
            return None  # It stays in flight, and is taken in hand again as after a restart.
        return outcome
    except NeedsAYes as needed:
        await pools.database(held_tasks.hold_for_gaps, task, needed.gaps)
        return None
    except _Withheld:
        await changes.drop(task)
        return None
    except NotTaken as refusal:
        if task.state == State.WORKING:
            raise
        # A machine that has just started may start the bridge before Hermes.
        refusal.expected_back |= task.pk in _inherited
        await changes.drop(task)
        await failures.persist(transitions.requeue, task, refusal, queued_with)
        return None


async def _claim(task: Task, backend: str, turn: Turn) -> None:
    if not await _is_allowed(task):
        raise _Withheld
    if not await pools.database(transitions.record_intent, task, backend, turn.transcript_mark, turn.repeatable):
        raise _Withheld


async def _is_allowed(task: Task) -> bool:
    return not bridge_settings().paused and not await cancellation.cancel_if_forbidden(task)


async def _resume(task: Task) -> Outcome:
    async def follow() -> Outcome:
        if task.repeatable_send:
            return await _repeat(task)
        return await backends.of(task).resume(task)

    return await _follow(task, follow)


async def _repeat(task: Task) -> Outcome:
    """Make a cut send again until Hermes answers it. The task never goes back to the queue: Hermes may have it."""

    async def may_start() -> bool:
        return await _is_allowed(task) and not (await pools.database(queries.fresh, task)).cancel_requested

    await pools.database(
        transitions.note, task, "send_repeated", "Its sending was cut. Hermes knows a repeat by its key."
    )
    since, attempts = time.monotonic(), count()
    while True:
        try:
            return await backends.of(task).repeat(task, may_start)
        except BridgeError as error:
            if task.state == State.WORKING:
                raise
            cancelled = (await pools.database(queries.fresh, task)).cancel_requested
            if bridge_settings().paused and not cancelled:
                since = time.monotonic()
            patience = BEGINNING_SECONDS if cancelled else transitions.PATIENCE.total_seconds()
            if time.monotonic() - since > patience:
                return Outcome.unknown(error.message)
        await asyncio.sleep(backoff(next(attempts), MAX_PAUSE_SECONDS))


async def _follow(task: Task, follow: Callable[[], Awaitable[Outcome]]) -> Outcome:
    """Run a backend's follower, and pass a cancel on to the backend meanwhile."""
    follower, stopper = asyncio.ensure_future(follow()), asyncio.ensure_future(_stop_when_asked(task))
    try:
        await asyncio.wait((follower, stopper), return_when=asyncio.FIRST_COMPLETED)
        stopped = None if follower.done() else stopper.result()
        return stopped or await follower
    finally:
        follower.cancel()
        stopper.cancel()
        await asyncio.gather(follower, stopper, return_exceptions=True)


async def _stop_when_asked(task: Task) -> Outcome | None:
    notifiers = events.notifiers_of(task)
    with listening(notifiers.changed) as listener:
        while task.state != State.WORKING:  # Its follower moves it there, and until then there is nothing to stop.
            await listener.wait()
    asked = await queries.wait(task, None, lambda now: now.cancel_requested and now.state == State.WORKING)
    supervisor.spawn(turns.end(task))  # Whether or not Hermes hears of it.
    return await insist_on_stop(asked)


async def _note_failed_stop(task: Task, error: BridgeError) -> None:
    try:
        await pools.database(transitions.note, task, "stop_failed", error.message)
    except DatabaseError as problem:
        logger.warning("That %s could not be stopped is missing from its timeline: %s", task, problem)


async def _store(task: Task, outcome: Outcome) -> None:
    # A bug in storing an outcome must not keep the task in flight, holding its slot.
    try:
        progress = events.progress_of(task)
        was_cut_short = outcome.state == State.CANCELED and not outcome.result
        if was_cut_short and progress:
            outcome = replace(outcome, result=progress.text.strip())
        if outcome.state != State.OUTCOME_UNKNOWN:
            await wrap_up(task)
        elif outcome.is_gone:
            await changes.note_hermes_gone(task)
        await failures.persist(transitions.end, task, outcome)
    except Exception as error:
        logger.exception("The outcome of %s could not be stored.", task)
        await asyncio.sleep(MAX_PAUSE_SECONDS)
        await failures.persist(transitions.end, task, Outcome.failure(failures.explain(error)))
