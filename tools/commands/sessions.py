"""A session lasts from a command's start until its last output has been collected.

Each process has a record, with enough to show it, and to end it after a crash.

This module starts the server's commands, watches them, and winds them up.

Letting go of the commands and checkpoints that were under way when the data folder was copied.
"""

import asyncio
import logging
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from django.db import DatabaseError, transaction
from django.utils import timezone

from hermesbridge import retention
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools, shares, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.lib import processes, redaction
from hermesbridge.lib.notifier import Listener, listening
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import config_cache, data_folder, failures
from tools.changes import checkpoints, flags
from tools.commands.permits import Permit
from tools.commands.process import Child
from tools.fs import trees
from tools.models import Process
from tools.models.changes import Checkpoint
from tools.sandbox import scratch
from tools.sandbox.masks import LOOK_SECONDS
from tools.sandbox.sandbox import Sandbox


@dataclass
class Held:
    """This is what a command holds from before its start until after its end."""

    permit: Permit
    pk: int = 0
    temporary: str = ""
    checkpoint: str = ""
    confined: Sandbox | None = None


@dataclass
class Session:
    held: Held
    child: Child
    started: float = field(default_factory=time.monotonic)
    ended_by: str = ""
    explanation: str = ""
    """This says why the sandbox ended it, if it did."""
    changes: checkpoints.ChangeReport = field(default_factory=checkpoints.ChangeReport)
    told: set[str] = field(default_factory=set)
    """Its client has had these notes."""
    git_configurings: int = 0
    """This many commands that may configure git have ended while it ran."""
    git_configurings_seen: int = 0
    """That number, when its repositories were last checked."""
    done: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def id(self) -> int:
        return self.held.pk

    @property
    def permit(self) -> Permit:
        return self.held.permit

    def end(self, why: str, explanation: str = "") -> None:
        if not (self.ended_by or self.child.overrun) and self.child.exit_code is None:
            self.ended_by, self.explanation = why, explanation
            self.child.end()


logger = logging.getLogger(__name__)


@transaction.atomic
def reserve_id() -> int:
    """Take an id for a process that may never start. SQLite hands out none twice."""
    placeholder = Process.objects.create(sandboxed=False)
    pk = placeholder.pk
    placeholder.delete()
    return pk


def open_record(permit: Permit, line: str, temporary: str, tag: str, pk: int | None = None) -> int:
    """Record a process before it starts: its tag is enough to find it, should the server die before it has a mark."""
    return Process.objects.create(
        pk=pk,
        client_name=permit.caller.name,
        task_id=permit.caller.task_id,
        command=clip(redaction.command_line(line), 1000),
        workdir=encodable(permit.workdir),
        sandboxed=permit.sandboxed,
        tag=tag,
        temporary=temporary,
    ).pk


def note_mark(pk: int, mark: str) -> None:
    Process.objects.filter(pk=pk).update(mark=mark)


def close_record(pk: int, exit_code: int | None, ended_by: str) -> None:
    Process.objects.filter(pk=pk).update(ended_at=timezone.now(), exit_code=exit_code, ended_by=ended_by)


def running() -> list[Process]:
    return list(Process.objects.filter(ended_at=None))


def request_stop(pk: int) -> bool:
    """Ask the server to end a process, and say whether it was running."""
    asked = Process.objects.filter(pk=pk, ended_at=None).update(ended_by="owner")
    config_cache.poke()
    return bool(asked)


def stop_requests() -> list[int]:
    return list(Process.objects.filter(ended_at=None, ended_by="owner").order_by().values_list("pk", flat=True))


def end_leftovers() -> None:
    for process in running():
        end_leftover(process)


def end_leftover(process: Process) -> None:
    """End a process whose server has died."""
    logger.info("Ending what is left of %s.", process)
    processes.end_tree(process.mark, process.tag, grace=0.1)
    trees.remove(process.temporary)
    close_record(process.pk, None, "crash")


def forget(cutoff: datetime) -> None:
    retention.delete(Process.objects.filter(ended_at__lt=cutoff), 5000)


MAX_RUNNING, MAX_RUNNING_IN_ALL = 16, 48
MAX_UNCOLLECTED = 64
PROMPT_SECONDS = 1
"""A command must be silent this long after what looks like a prompt, before that is taken for one."""
WATCH_SECONDS = 1

pool = pools.Pool("commands", 8)
"""Commands are set up and checked here, so that no search holds one up."""


_sessions: dict[int, Session] = {}
_running: Counter[int] = Counter()
"""Each client has this many commands that hold a slot."""


async def start(permit: Permit, *, tty: bool, session_id: int | None = None) -> Session:
    """Start a permit's command, under an id that was reserved for it if one is given."""
    caller = permit.caller
    if permit.why_ask and not permit.is_approved:
        raise BridgeError("command_not_allowed", permit.why_ask, "It needs the owner's approval.", status=403)
    own = _running[caller.id]
    if own >= MAX_RUNNING or not shares.may_take(own, MAX_RUNNING_IN_ALL - _running.total()):
        raise BridgeError(
            "too_many_processes",
            f"{own} of your commands are running, and {_running.total()} in all, which leaves you no slot.",
            f"Wait, or kill one. {_own(caller)}",
            retryable=True,
            status=429,
        )
    _running[caller.id] += 1
    held, tag = Held(permit), processes.new_tag()
    try:
        held.temporary = os.path.realpath(tempfile.mkdtemp(prefix="hermesbridge-"))
        held.pk = await pools.database(open_record, permit, permit.line, held.temporary, tag, session_id)
        held.confined = await pool(Sandbox, permit, held.pk) if permit.sandboxed else None
        outer = held.confined.outer_git_folders(writable=True) if held.confined else []
        first, _, more = redaction.command_line(permit.line).strip().partition("\n")
        label = first + " …" * bool(more)
        point = await checkpoints.begin(
            caller.id, caller.name, "command", str(held.pk), label, git_folders=outer, task_id=caller.task_id
        )
        held.checkpoint, orders = point.id, permit.orders(held.temporary, tag, tty=tty)
        if held.confined:
            orders = await pool(held.confined.enclose, orders, point.repositories)
        if not permit.still_holds():
            raise BridgeError(
                "not_allowed", "The owner changed what is allowed just now.", "Try again.", retryable=True
            )
        # On the event loop, so that shutdown cannot come between the start and the watch. It takes a millisecond.
        session = _sessions[held.pk] = Session(held, Child(orders))
    except BaseException as error:
        if held.confined:
            await pool(held.confined.discard)
        await checkpoints.discard(held.checkpoint)
        await _release(held, None, "not started")
        if isinstance(error, OSError) and not failures.is_of_storage(error):
            remedy = "End other commands, or free some disk space if the disk is full. Then try again."
            raise BridgeError(
                "start_failed",
                f"The command could not be started: {error.strerror}.",
                remedy,
                retryable=True,
                status=503,
            ) from None
        raise
    supervisor.spawn(_watch(session))
    return session


def find(caller: Caller, session_id: int) -> Session:
    session = _sessions.get(session_id)
    if session is None or not session.permit.belongs_to(caller):
        raise BridgeError(
            "session_not_found",
            "You have no such session: its end was collected, or the bridge has restarted.",
            _own(caller),
            status=404,
        )
    return session


def by_id(process_id: int) -> Session | None:
    """Find any client's session for the owner, from any of the server's threads."""
    return _sessions.get(process_id)


async def end_those_of(task_id: str) -> None:
    """End a task's commands, wait until their changes are recorded, and forget their output."""
    own = [session for session in _sessions.values() if session.permit.caller.task_id == task_id]
    for session in own:
        session.end("task")
    for session in own:
        await session.done.wait()
        _sessions.pop(session.id, None)


def stop(process_id: int) -> bool:
    """End a running command for the owner, from any of the server's threads. False if it was not running."""
    session = _sessions.get(process_id)
    if session is None or session.child.exit_code is not None:
        return False
    session.end("owner")
    return True


async def wait(session: Session, seconds: float) -> None:
    """Wait until it ends, prompts, or the time is up."""
    child, since = session.child, time.monotonic()
    while not (session.done.is_set() or calls.hung_up()) and (left := since + seconds - time.monotonic()) > 0:
        silent = time.monotonic() - max(child.last_output, since)
        if silent > PROMPT_SECONDS and not session.ended_by and child.output.ends_in_a_prompt():
            break
        with suppress(TimeoutError):
            await asyncio.wait_for(session.done.wait(), min(left, 0.25))


def retire(session: Session) -> None:
    """Forget a session whose end its client is told."""
    _sessions.pop(session.id, None)


async def _watch(session: Session) -> None:
    child = session.child
    with listening(child.ended, supervisor.config_changed) as listener:
        try:
            await _hold_to_its_permit(session, listener)
        except Exception:
            logger.exception("Process %d could not be watched.", session.id)
            session.end("error")
        finally:
            session.end("shutdown")
            while child.exit_code is None:
                await listener.wait()
            # A shutdown that comes just now must not keep what was planted from being taken back.
            await _to_its_end(asyncio.ensure_future(_wind_up(session)))


async def _hold_to_its_permit(session: Session, listener: Listener) -> None:
    child, confined = session.child, session.held.confined
    git_was_configured = partial(_git_was_configured, session)
    with suppress(DatabaseError):
        await pools.database(note_mark, session.id, child.mark)
    watch_at = session.started + WATCH_SECONDS
    while child.exit_code is None:
        left = session.started + session.permit.seconds() - time.monotonic()
        if left <= 0:
            session.end("timeout")
        elif not session.permit.still_holds():
            session.end("forbidden")
        await listener.wait(None if session.ended_by else min(left, LOOK_SECONDS))
        if not confined or session.ended_by or child.exit_code is not None:
            continue
        why = await pool(confined.hide_new_secrets, child.pid)
        if not why and time.monotonic() > watch_at:
            why = await pool(confined.watch, git_was_configured, child.deleted_files())
            watch_at = time.monotonic() + WATCH_SECONDS
        if why:
            session.end(*why)


async def _to_its_end(work: "asyncio.Future[None]") -> None:
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        await work
        raise


def _configures_git(permit: Permit) -> bool:
    return permit.terms.git_config or not permit.sandboxed


def _git_was_configured(session: Session) -> bool:
    """Tell whether a command that may configure git has run since this was last asked.

    The checking thread asks just before it checks, since one may have run while the check waited for its turn.
    """
    is_running = any(_configures_git(each.permit) for each in _sessions.copy().values() if not each.done.is_set())
    seen = session.git_configurings_seen
    session.git_configurings_seen = session.git_configurings
    return is_running or seen != session.git_configurings_seen


async def _wind_up(session: Session) -> None:
    """Take each step that follows a command's end, whichever of them fails."""
    if session.child.overrun and not session.ended_by:
        session.ended_by, session.explanation = session.child.overrun
    with _carrying_on(session, "What it changed for git could not be checked."):
        await _check_git(session)
    with _carrying_on(session, "What it changed could not be recorded."):
        session.changes = await checkpoints.finish(session.held.checkpoint)
    with _carrying_on(session, "Its end could not be recorded."):
        await _release(session.held, session.child.exit_code, session.ended_by)
    for other in _sessions.values():
        other.git_configurings += _configures_git(session.permit)
    session.done.set()
    own = [each for each in _sessions.values() if each.permit.belongs_to(session.permit.caller)]
    for old in [each for each in own if each.done.is_set()][:-MAX_UNCOLLECTED]:
        del _sessions[old.id]


@contextmanager
def _carrying_on(session: Session, failure: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("Process %d has ended. %s", session.id, failure)
        session.explanation += f" {failure} The owner should see the server's log."


async def _check_git(session: Session) -> None:
    if not (confined := session.held.confined):
        return
    await pool(confined.finish, partial(_git_was_configured, session))
    reverted = dict(confined.reverted)
    if reverted or confined.flagged:
        source = f"process {session.id}"
        await pools.database(flags.flag, session.permit.caller.name, source, confined.flagged, reverted)


async def _release(held: Held, exit_code: int | None, ended_by: str) -> None:
    _running[held.permit.caller.id] -= 1
    await pool(trees.remove, held.temporary)
    try:
        await pools.database(close_record, held.pk, exit_code, ended_by)
    except DatabaseError:  # Its client is told now. The record follows once the disk has room.
        supervisor.spawn(failures.persist(close_record, held.pk, exit_code, ended_by))


def _own(caller: Caller) -> str:
    own = [session for session in _sessions.values() if session.permit.belongs_to(caller)]
    listed = ", ".join(f"{session.id} ({clip(' '.join(session.permit.line.split()), 40)})" for session in own)
    return f"Your sessions are: {listed}." if own else "You have no open session."


def disown_commands() -> None:
    """Their processes and temporary folders are the original's, and what has changed since is not their doing."""
    for process in running():
        close_record(process.pk, None, "restore")
    Checkpoint.objects.all().delete()
    for guard in list((data_folder.path() / scratch.FOLDER).glob("guard-*")):
        guard.unlink()
