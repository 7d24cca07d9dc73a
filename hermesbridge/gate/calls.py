"""The steps that every call takes, by MCP or REST: check the switches, validate, run, bound the reply, audit."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from hermesbridge import hooks
from hermesbridge.auth.clients import Caller
from hermesbridge.background import shares, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access, audit, limits, tools
from hermesbridge.gate.audit import AuditEntry  # Routes that are no tools name it from here.
from hermesbridge.gate.tools import Effect, Result, Tool
from hermesbridge.lib import descriptors
from hermesbridge.lib.text import clip
from hermesbridge.models import Group
from hermesbridge.storage import failures

logger = logging.getLogger(__name__)

MAX_REPLY_CHARACTERS = 1024 * 1024
"""This is a last resort. Each tool keeps to a smaller bound of its own, and says how to go on."""
PATIENCE_SECONDS = 15
"""A call that changes nothing waits this long for a thread."""

_hang_up: ContextVar[asyncio.Event] = ContextVar("hang_up")
_entry: ContextVar[AuditEntry] = ContextVar("entry")


def offered(caller: Caller) -> list[Tool]:
    def allowed(tool: Tool) -> bool:
        try:
            _check(caller, tool)
        except BridgeError:
            return False
        return True

    # Pausing hides nothing: many clients list once, and would have no tools when it ends.
    return [tool for tool in hooks.tools if allowed(tool)]


async def call(caller: Caller, name: str, raw_arguments: object) -> Result:
    """Run a tool for a caller. Every failure is a BridgeError."""
    tool = tools.find(name)
    if tool is None or not tool.waits:
        return await _see_through(caller, name, tool, raw_arguments)
    async with access.while_admitted(caller):
        return await _see_through(caller, name, tool, raw_arguments)


def hung_up() -> bool:
    """Tell an async tool that outlives its request whether nobody is left to take its reply."""
    return _hang_up.get().is_set()


def audit_entry() -> AuditEntry:
    """Give an async tool its call's record, for what the reply will not show."""
    return _entry.get()


@asynccontextmanager
async def audited_call(
    caller: Caller, name: str, group: Group | None = None, *, writes: bool = False, subject: str = ""
) -> AsyncIterator[AuditEntry]:
    """Put the gate around one call. A route that is not a tool enters it directly."""
    entry, started, ended = AuditEntry(subject), time.perf_counter(), False
    passed_over = False
    claim = shares.claimant.set(shares.Claimant(caller.id, None if writes else PATIENCE_SECONDS))
    try:
        try:
            if caller.task:  # A pause lets running tasks finish.
                entry.links["bridge_task_id"] = caller.task.id
            else:
                access.require_unpaused()
            limits.enter(caller)
            try:
                if group:
                    access.require_group(caller, group)
                yield entry
            finally:
                limits.leave(caller)
        except BridgeError as error:
            if descriptors.ran_out(error):  # The tool took it for a fault of the file or program at hand.
                raise failures.explain(error) from error
            raise
        except Exception as error:
            logger.exception("%s failed.", name)
            raise failures.explain(error) from error
        ended = True
    except BridgeError as error:
        ended = True
        entry.refuse(error)
        own_links = 1 if caller.task else 0  # A task's call always names its task.
        names_a_record = len(entry.links) > own_links
        was_turned_away = error.retryable or error.status < 500
        may_have_written = writes and not was_turned_away
        did_nothing = not names_a_record and not may_have_written
        passed_over = did_nothing and audit.passes_over_refusal(caller, error.code)
        writes = writes and not error.retry_after  # It is told at once when to come back, even if the disk is busy.
        raise
    finally:
        shares.claimant.reset(claim)
        if not passed_over:
            outcome, seconds = entry.outcome if ended else "interrupted", time.perf_counter() - started
            audit.note(caller.name, name, entry.subject, outcome, seconds, entry.detail, entry.links)
            if writes:
                await audit.flush()


def _check(caller: Caller, tool: Tool) -> None:
    access.require_group(caller, tool.group)
    if tool.check:
        tool.check(caller)


async def _see_through(caller: Caller, name: str, tool: Tool | None, raw_arguments: object) -> Result:
    if tool is None or tool.effect is Effect.READS:
        return await _call(caller, name, tool, raw_arguments)
    # A change must not stop half-way because its client hung up.
    _hang_up.set(hang_up := asyncio.Event())
    work = supervisor.spawn(_call(caller, name, tool, raw_arguments))
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        hang_up.set()
        raise


async def _call(caller: Caller, name: str, tool: Tool | None, raw_arguments: object) -> Result:
    async with audited_call(caller, name, writes=tool is not None and tool.effect is not Effect.READS) as entry:
        if tool is None:
            names = ", ".join(each.name for each in offered(caller)) or "none"
            raise BridgeError(
                "unknown_tool", f"There is no tool {clip(name, 80)!r}.", f"Yours are: {names}.", status=404
            )
        try:
            arguments = tool.arguments.parse(raw_arguments)
            entry.subject = await tool.subject_of(arguments)
        finally:
            # Last, so that the owner sees what was refused. A refusal still outranks a mistake in the arguments.
            _check(caller, tool)
        if tool.waits:  # The token may have gone since the guard saw it, and before `while_admitted` was watching.
            access.require_admitted(caller)
        _entry.set(entry)
        result = await tool.run(caller, arguments)
        entry.read(result)
        if not isinstance(result, tools.Picture) and len(str(result)) > MAX_REPLY_CHARACTERS:
            raise BridgeError("reply_too_large", f"{name} ran, but its reply is over 1 MiB.", "Ask for less at a time.")
        return result
