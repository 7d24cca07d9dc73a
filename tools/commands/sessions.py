"""A session takes a command from its start until its last output has been collected."""

import asyncio
import logging
import os
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from django.db import DatabaseError

from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools, shares, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.lib import processes, redaction
from hermesbridge.lib.notifier import Waiter, listening
from hermesbridge.lib.text import clip
from hermesbridge.models import Approval
from hermesbridge.storage import failures
from tools.changes import checkpoints, flags
from tools.changes.outcome import ChangeReport
from tools.changes.retention import room as undo_room
from tools.commands import kept_output, records
from tools.commands.held_files import DraftedFiles, HeldFiles, QuarantinedFiles
from tools.commands.network_questions import NetworkQuestions
from tools.commands.permits import Permit
from tools.commands.process import Child
from tools.commands.questions import Questions
from tools.fs import trees
from tools.sandbox import guard_record, levels
from tools.sandbox.dev_servers import DevServers
from tools.sandbox.masks import LOOK_SECONDS
from tools.sandbox.sandbox import Sandbox
from tools.sandbox.spawn import SpawnSpec
from tools.witness.witness import Witness

logger = logging.getLogger(__name__)

MAX_RUNNING, MAX_RUNNING_IN_ALL = 16, 48
MAX_UNCOLLECTED = 64
PROMPT_SECONDS = 1
"""A command must be silent this long after what looks like a prompt, before that is taken for one."""
WATCH_SECONDS = 1

pool = pools.Pool("commands", 8)
"""Commands are set up and checked here, so that no search holds one up."""


class Session:
    """One command. Whatever is set up for it goes on one stack, which is unwound whether or not it ever starts."""

    child: Child
    network: NetworkQuestions
    servers: DevServers

    def __init__(self, permit: Permit) -> None:
        self.permit = permit
        self.id = 0
        self.sandbox: Sandbox | None = None
        self.witness: Witness | None = None
        self.questions: Questions | None = None
        self.started = 0.0
        """When its process started, if it has."""
        self.ended_by = ""
        self.explanation = ""
        """Why the bridge ended it, and what failed afterwards."""
        self.changes = ChangeReport()
        self.told: set[str] = set()
        """The notes that its client has had."""
        self.done = asyncio.Event()
        self._cleanup = AsyncExitStack()
        self._git_configurings = 0
        """This many commands that may configure git have ended while it ran."""
        self._git_configurings_seen = 0
        """That number, when its repositories were last checked."""

    @property
    def question(self) -> Approval | None:
        """Give the request that it has raised, and the owner has not answered."""
        about_files = self.questions.open if self.questions else None
        if self.questions and self.questions.loss:
            return about_files
        return self.network.open or about_files

    @property
    def is_held_up(self) -> bool:
        """Tell whether one of its writes or connections waits for the owner."""
        return bool(self.network.held or (self.questions and self.questions.loss))

    async def look_for_servers(self) -> None:
        earlier = self.servers.urls
        await pool(self.servers.look)
        if self.servers.urls != earlier:
            with suppress(DatabaseError):  # Its client still gets the links.
                await pools.database(records.note_urls, self.id, list(self.servers.urls.values()))

    def send(self, chars: str) -> None:
        if self.sandbox:
            self.sandbox.note_input(chars)
        self.child.send(chars)

    def end(self, why: str, explanation: str = "") -> None:
        if not (self.ended_by or self.child.overrun) and self.child.exit_code is None:
            self.ended_by, self.explanation = why, explanation
            self.child.end()

    async def start(self, *, tty: bool, reserved_id: int | None) -> None:
        try:
            orders = await self._set_up(tty, reserved_id)
            if not self.permit.still_holds():
                cause = "The owner changed what is allowed just now."
                raise BridgeError("not_allowed", cause, "Try again.", retryable=True)
            # On the event loop, so that shutdown cannot come between the start and the watch. It takes a millisecond.
            self.child = Child(orders)
        except BaseException:
            self.ended_by = "not started"
            await self._cleanup.aclose()
            raise
        self.started, self.network.leader = time.monotonic(), self.child.pid
        self._join_its_network()
        if self.witness:
            self.witness.let_go_of_the_launcher()
        self._at_the_end("Its output could not be kept.", partial(pool, kept_output.keep, self.id, self.child.output))
        self._at_the_end("What it changed for git could not be checked.", self._check_sandbox)
        _sessions[self.id] = self
        supervisor.spawn(self._watch())

    def _join_its_network(self) -> None:
        loopback = self.sandbox.loopback if self.sandbox else None
        label = f"{os.path.basename(self.permit.project)}-{self.permit.caller.name}"
        self.servers = DevServers(loopback, label, self.network.sockets)
        self._at_the_end("Its ports could not be closed.", self._leave_its_network)
        if loopback:
            loopback.guests.add(self.network)
            self._cleanup.callback(loopback.guests.discard, self.network)

    async def _leave_its_network(self) -> None:
        self.network.close(is_given_up=bool(self.ended_by))
        await pool(self.servers.close)

    async def _set_up(self, tty: bool, reserved_id: int | None) -> SpawnSpec:
        permit, caller, tag = self.permit, self.permit.caller, processes.new_tag()
        # The record is closed last, since it is what tells the next server of all the rest.
        self._at_the_end("Its end could not be recorded.", self._close_record)
        _running[caller.id] += 1
        self._cleanup.callback(_running.subtract, [caller.id])
        temporary = os.path.realpath(tempfile.mkdtemp(prefix="hermesbridge-"))
        self._at_the_end("Its temporary files could not be removed.", partial(pool, trees.remove, temporary))
        self.id = await pools.database(records.open_record, permit, temporary, tag, reserved_id)
        self.network = NetworkQuestions(permit, self.id)

        if permit.sandboxed:
            self.sandbox = await pool(self._new_sandbox)
            self._at_the_end("Its private folders could not be removed.", partial(pool, self.sandbox.discard))
        outer = self.sandbox.writable_git_folders() if self.sandbox else await pool(permit.git_folders)
        label = first_line(redaction.command_line(permit.line))
        is_witnessed = permit.sandboxed and await pool(levels.has_a_witness)
        point = await checkpoints.begin(
            caller.id,
            caller.name,
            "command",
            str(self.id),
            label,
            git_folders=outer,
            task_id=caller.task_id,
            project=permit.project,
            witnessed=is_witnessed,
            note=permit.note_on_undo,
        )
        self._at_the_end("What it changed could not be recorded.", partial(self._close_checkpoint, point.id))

        orders = permit.orders(temporary, tag, tty=tty)
        if not self.sandbox:
            return orders
        if is_witnessed:
            self.witness = self.sandbox.witness = Witness(point.id)
            await self._hold(DraftedFiles(self.witness, caller), self.sandbox)
            self._at_the_end("Its witness could not be heard out.", partial(pool, self.witness.close))
            return await pool(self._enclose_with_a_witness, self.sandbox, orders)
        # A line that the owner has never seen may change only the history that undo can bring back.
        history = None if permit.is_listed or permit.is_approved else point.repositories
        orders = await pool(self.sandbox.enclose, orders, history)
        if self.sandbox.quarantine:
            await self._hold(await pool(QuarantinedFiles, self.sandbox.quarantine, caller), self.sandbox)
        return orders

    async def _hold(self, files: HeldFiles, sandbox: Sandbox) -> None:
        self.questions = Questions(self.permit, self.id, files, self.witness, pool)
        self._at_the_end("What it wrote for other programs to run could not be checked.", self.questions.wind_up)
        await pool(files.note_what_is_there, self.permit.project, sandbox.known)

    def _enclose_with_a_witness(self, sandbox: Sandbox, orders: SpawnSpec) -> SpawnSpec:
        return sandbox.start_witness(sandbox.enclose(orders, None), undo_room(), self.network)

    def _new_sandbox(self) -> Sandbox:
        permit = self.permit
        return Sandbox(
            permit.caller,
            permit.rights,
            line=permit.line,
            workdir=permit.workdir,
            project=permit.project,
            program=permit.words[0],
            process_id=self.id,
        )

    def _at_the_end(self, failure: str, step: Callable[[], Awaitable[object]]) -> None:
        """Have a step taken at the end, before those that were added earlier, and whichever of them fails."""

        async def take() -> None:
            try:
                await step()
            except Exception:
                logger.exception("Process %d has ended. %s", self.id, failure)
                self.explanation += f" {failure} The owner should see the server's log."

        self._cleanup.push_async_callback(take)

    async def _watch(self) -> None:
        with listening(self.child.ended, supervisor.config_changed) as listener:
            try:
                await self._hold_to_its_permit(listener)
            except Exception:
                logger.exception("Process %d could not be watched.", self.id)
                self.end("error")
            finally:
                self.end("shutdown")
                while self.child.exit_code is None:
                    await listener.wait()
                # A shutdown that comes just now must not keep what was planted from being taken back.
                await _to_its_end(asyncio.ensure_future(self._wind_up()))

    async def _hold_to_its_permit(self, listener: Waiter) -> None:
        child, sandbox = self.child, self.sandbox
        try:
            await pools.database(records.note_mark, self.id, child.mark)
        except DatabaseError as error:
            logger.warning("After a crash, process %d could be found only by its tag: %s", self.id, error)
        watch_at, looked_at, ran_for = self.started + WATCH_SECONDS, self.started, 0.0
        while child.exit_code is None:
            earlier, looked_at = looked_at, time.monotonic()
            if not self.is_held_up:  # The time that it waits for the owner is not its own.
                ran_for += looked_at - earlier
            left = self.permit.seconds() - ran_for
            if left <= 0:
                self.end("timeout")
            elif not self.permit.still_holds():
                self.end("forbidden")
            await listener.wait(None if self.ended_by else min(left, LOOK_SECONDS))
            if self.ended_by or child.exit_code is not None:
                continue
            await self.look_for_servers()
            if not sandbox:
                continue
            why = await self._hear_the_witness() or await pool(sandbox.look, child.pid, self._git_was_configured)
            await self._tell_what_the_guard_did(sandbox)
            if self.questions and not why:
                await self.questions.look()
            if not why and time.monotonic() > watch_at:
                why = await pool(sandbox.watch, child.deleted_files())
                if self.witness:
                    await pool(self.witness.sync)
                watch_at = time.monotonic() + WATCH_SECONDS
            if why:
                self.end(*why)

    async def _hear_the_witness(self) -> tuple[str, str] | None:
        """Give a reason to end the command if its witness has died."""
        if self.witness and self.witness.has_gone() and not (await pool(self.witness.testimony)).is_whole:
            return "error", ""
        return None

    def _configures_git(self) -> bool:
        return self.permit.rights.git_config or not self.permit.sandboxed

    def _git_was_configured(self) -> bool:
        """Tell whether a command that may configure git has run since this was last asked.

        The checking thread asks just before it checks, since one may have run while the check waited for its turn.
        """
        is_running = any(each._configures_git() for each in _sessions.copy().values() if not each.done.is_set())
        seen = self._git_configurings_seen
        self._git_configurings_seen = self._git_configurings
        return is_running or seen != self._git_configurings_seen

    async def _wind_up(self) -> None:
        if self.child.overrun and not self.ended_by:
            self.ended_by, self.explanation = self.child.overrun
        await self._cleanup.aclose()
        if self._configures_git():
            for other in _sessions.values():
                other._git_configurings += 1
        self.done.set()
        uncollected = [each for each in _those_of(self.permit.caller) if each.done.is_set()]
        for old in uncollected[:-MAX_UNCOLLECTED]:
            retire(old)

    async def _check_sandbox(self) -> None:
        if not self.sandbox:
            return
        if self.witness:
            await pool(self.witness.close)
        await pool(self.sandbox.check, self._git_was_configured)
        await self._tell_what_the_guard_did(self.sandbox)
        if self.sandbox.flagged:
            await pools.database(flags.flag, self.permit.caller.name, f"process {self.id}", self.sandbox.flagged, {})

    async def _tell_what_the_guard_did(self, sandbox: Sandbox) -> None:
        name, quarantine = self.permit.caller.name, sandbox.quarantine
        try:
            if sandbox.guard and sandbox.guard.has_untold:
                await pools.database(guard_record.tell_the_owner, sandbox.guard, name, self.id)
            if quarantine and quarantine.untold:
                await pools.database(flags.flag, name, f"process {self.id}", (), quarantine.untold)
                quarantine.untold.clear()
        except DatabaseError as error:
            if self.child.exit_code is not None:
                raise
            logger.warning("The owner will hear later what the guard of process %d did: %s", self.id, error)

    async def _close_checkpoint(self, checkpoint_id: str) -> None:
        if self.started:
            self.changes = await checkpoints.finish(checkpoint_id)
        else:
            await checkpoints.discard(checkpoint_id)

    async def _close_record(self) -> None:
        exit_code = self.child.exit_code if self.started else None
        try:
            await pools.database(records.close_record, self.id, exit_code, self.ended_by)
        except DatabaseError:  # Its client is told now. The record follows once the disk has room.
            supervisor.spawn(failures.persist(records.close_record, self.id, exit_code, self.ended_by))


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
            f"Wait, or kill one. {_list_for(caller)}",
            retryable=True,
            status=429,
        )
    session = Session(permit)
    try:
        await session.start(tty=tty, reserved_id=session_id)
    except OSError as error:
        if failures.is_of_storage(error):
            raise
        raise BridgeError(
            "start_failed",
            f"The command could not be started: {error.strerror}.",
            "End other commands, or free some disk space if the disk is full. Then try again.",
            retryable=True,
            status=503,
        ) from None
    return session


def find(caller: Caller, session_id: int) -> Session:
    session = _sessions.get(session_id)
    if session is None or not session.permit.belongs_to(caller):
        raise BridgeError(
            "session_not_found",
            "You have no such session: its end was collected, or the bridge has restarted.",
            _list_for(caller),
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
    """Wait until it ends, prompts, comes to wait for the owner, or the time is up."""
    child, since = session.child, time.monotonic()
    while not session.done.is_set() and not calls.hung_up():
        left = since + seconds - time.monotonic()
        if left <= 0:
            break
        if session.question and session.question.public_id not in session.told:
            break
        silent = time.monotonic() - max(child.last_output, since)
        if silent > PROMPT_SECONDS and not session.ended_by and child.output.ends_in_a_prompt():
            break
        with suppress(TimeoutError):
            await asyncio.wait_for(session.done.wait(), min(left, 0.25))


def retire(session: Session) -> None:
    """Forget a session whose end its client is told."""
    _sessions.pop(session.id, None)


def first_line(line: str) -> str:
    """Give what stands for a command in a list. Further lines are mostly a file's content, in a here-document."""
    first, _, more = line.strip().partition("\n")
    return f"{first} …" if more else first


async def _to_its_end(work: "asyncio.Future[None]") -> None:
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        await work
        raise


def holders_of_ports(caller: Caller) -> dict[int, Session]:
    """Give the ports on which a caller's commands listen."""
    return {port: session for session in _those_of(caller) for port in session.servers.urls}


def _those_of(caller: Caller) -> list[Session]:
    return [session for session in _sessions.copy().values() if session.permit.belongs_to(caller)]


def _list_for(caller: Caller) -> str:
    own = _those_of(caller)
    listed = ", ".join(f"{session.id} ({clip(' '.join(session.permit.line.split()), 40)})" for session in own)
    return f"Your sessions are: {listed}." if own else "You have no open session."
