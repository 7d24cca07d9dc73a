"""The server's running commands. A session lasts from a command's start until its last output has been collected."""

import asyncio
import logging
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.db import DatabaseError

from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.lib import processes
from hermesbridge.lib.notifier import listening
from hermesbridge.lib.text import clip
from tools.commands import permits, records
from tools.commands.child import Child
from tools.commands.permits import Permit
from tools.commands.sandbox import hints, landlock

logger = logging.getLogger(__name__)

MAX_RUNNING = 16
MAX_UNCOLLECTED = 64
PROMPT_SECONDS = 1
"""How long a command must be silent after what looks like a prompt, before that is taken for one."""

_ENDINGS = {
    "timeout": "It ran past exec_timeout, and was ended.",
    "kill": "It was killed.",
    "owner": "The owner stopped it.",
    "forbidden": "It was ended, because the owner changed a switch, root or rule that it ran under.",
    "shutdown": "It was ended, because the bridge is stopping.",
}


@dataclass
class Session:
    id: int
    permit: Permit
    child: Child
    started: float = field(default_factory=time.monotonic)
    ended_by: str = ""
    done: asyncio.Event = field(default_factory=asyncio.Event)

    def end(self, why: str) -> None:
        if not self.ended_by and self.child.exit_code is None:
            self.ended_by = why
            self.child.end()


_sessions: dict[int, Session] = {}
_slots = asyncio.Semaphore(MAX_RUNNING)


async def start(
    permit: Permit | Caller, line: str = "", workdir: str = "", *, tty: bool, session_id: int | None = None
) -> Session:
    """Start a permit's command, under an id that was reserved for it if one is given."""
    if isinstance(permit, Caller):
        permit = await pools.slow(permits.issue, permit, line, workdir)
    caller, line = permit.caller, permit.line
    if permit.why_ask and not permit.is_approved:
        raise BridgeError("command_not_allowed", permit.why_ask, "It needs the owner's approval.", status=403)
    if _slots.locked():
        raise BridgeError(
            "too_many_processes",
            f"{MAX_RUNNING} commands are running, which is the most.",
            f"Wait, or kill one. {_own(caller)}",
            retryable=True,
            status=429,
        )
    await _slots.acquire()
    reserved = {"pk": session_id} if session_id else {}
    tag, temporary, pk = processes.new_tag(), "", 0
    try:
        temporary = os.path.realpath(tempfile.mkdtemp(prefix="hermesbridge-"))
        pk = await pools.database(records.open_record, permit, line, temporary, tag, **reserved)
        if not permit.still_holds():
            raise BridgeError(
                "not_allowed", "The owner changed what is allowed just now.", "Try again.", retryable=True
            )
        # On the event loop, so that shutdown cannot come between the start and the watch. It takes a millisecond.
        session = _sessions[pk] = Session(pk, permit, Child(permit.orders(temporary, tag, tty=tty)))
    except BaseException as error:
        await _release(pk, temporary, None, "not started")
        if isinstance(error, OSError):
            remedy = "Free some disk space if the disk is full, or else fix that, and try again."
            raise BridgeError(
                "start_failed",
                f"The command could not be started: {error.strerror}.",
                remedy,
                retryable=True,
                status=503,
            ) from None
        raise
    supervisor.spawn(_watch(session, temporary))
    return session


def find(caller: Caller, session_id: int) -> Session:
    session = _sessions.get(session_id)
    if session is None or session.permit.caller.id != caller.id:
        raise BridgeError(
            "session_not_found",
            f"You have no such session: its end was collected, or the bridge has restarted. {_own(caller)}",
            status=404,
        )
    return session


def by_id(process_id: int) -> Session | None:
    """Find any client's session for the owner, from any of the server's threads."""
    return _sessions.get(process_id)


def stop(process_id: int) -> bool:
    """End a running command for the owner, from any of the server's threads. False if it was not running."""
    session = _sessions.get(process_id)
    if session is None or session.child.exit_code is not None:
        return False
    session.end("owner")
    return True


async def collect(session: Session, seconds: float, limit: int) -> dict[str, Any]:
    """Wait until it ends, prompts, or the time is up. Then give the output that its client has not seen."""
    child, since = session.child, time.monotonic()
    while not (session.done.is_set() or calls.hung_up()) and (left := since + seconds - time.monotonic()) > 0:
        silent = time.monotonic() - max(child.last_output, since)
        if silent > PROMPT_SECONDS and not session.ended_by and child.output.ends_in_a_prompt():
            break
        with suppress(TimeoutError):
            await asyncio.wait_for(session.done.wait(), min(left, 0.25))
    if calls.hung_up():  # The output waits for a call that can deliver it.
        return {}
    finished = session.done.is_set()
    if finished:
        _sessions.pop(session.id, None)
    output = await pools.quick(child.output.take, limit, final=finished)
    reply: dict[str, Any] = {"output": output}
    reply |= {"exit_code": child.exit_code} if finished else {"session_id": session.id}
    reply["sandboxed"] = session.permit.sandboxed
    if finished and session.ended_by:
        reply["ended_by"] = session.ended_by
    if note := " ".join(filter(None, _notes(session, output, finished))):
        reply["note"] = note
    return reply


def _notes(session: Session, output: str, finished: bool) -> list[str]:
    permit, notes = session.permit, [_ENDINGS.get(session.ended_by, "") if finished else ""]
    if permit.grants is None:
        notes.append(f"There is no sandbox: {landlock.absence() or 'its rule opts out'}.")
    elif finished and session.child.exit_code and not session.ended_by:
        notes.append(hints.hint(output, permit.terms, permit.grants, permit.workdir))
    return notes


async def _watch(session: Session, temporary: str) -> None:
    child = session.child
    with listening(child.ended, supervisor.config_changed) as listener:
        try:
            with suppress(DatabaseError):
                await pools.database(records.note_mark, session.id, child.mark)
            while child.exit_code is None:
                left = session.started + session.permit.seconds() - time.monotonic()
                if left <= 0:
                    session.end("timeout")
                elif not session.permit.still_holds():
                    session.end("forbidden")
                await listener.wait(None if session.ended_by else left)
        finally:
            session.end("shutdown")
            while child.exit_code is None:
                await listener.wait()
            await _release(session.id, temporary, child.exit_code, session.ended_by)
            session.done.set()
            for old in [each for each in _sessions.values() if each.done.is_set()][:-MAX_UNCOLLECTED]:
                del _sessions[old.id]


async def _release(pk: int, temporary: str, exit_code: int | None, ended_by: str) -> None:
    _slots.release()
    await pools.quick(records.remove_temporary, temporary)
    try:
        await pools.database(records.close_record, pk, exit_code, ended_by)
    except DatabaseError as error:
        logger.error("The end of process %d could not be recorded: %s", pk, error)


def _own(caller: Caller) -> str:
    own = [session for session in _sessions.values() if session.permit.caller.id == caller.id]
    listed = ", ".join(f"{session.id} ({clip(' '.join(session.permit.words), 40)})" for session in own)
    return f"Your sessions are: {listed}." if own else "You have no open session."
