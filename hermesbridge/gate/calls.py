"""The steps that every call takes, by MCP or REST: check the switches, validate, run, bound the reply, audit."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from hermesbridge import audit, program, runtime, storage
from hermesbridge.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate import tools
from hermesbridge.gate.tools import Effect, Result, Tool
from hermesbridge.models import AuditRecord, Group, bridge_settings
from hermesbridge.text import clip

logger = logging.getLogger(__name__)

MAX_REPLY_CHARACTERS = 1024 * 1024
"""A last resort. Each tool keeps to a smaller bound of its own, and says how to go on."""

_hang_up: ContextVar[asyncio.Event] = ContextVar("hang_up")


@dataclass
class Entry:
    """The audit record of a call in progress."""

    subject: str = ""


def offered(caller: Caller) -> list[Tool]:
    def allowed(tool: Tool) -> bool:
        try:
            _check(caller, tool)
        except BridgeError:
            return False
        return True

    # Pausing hides nothing: many clients list once, and would have no tools when it ends.
    return [tool for tool in tools.registry if allowed(tool)]


async def call(caller: Caller, name: str, raw_arguments: object) -> Result:
    """Run a tool for a caller. Every failure is a BridgeError."""
    tool = tools.find(name)
    if tool is None or tool.effect is Effect.READS:
        return await _call(caller, name, tool, raw_arguments)
    # A change must not stop half-way because its client hung up.
    _hang_up.set(hang_up := asyncio.Event())
    work = runtime.spawn(_call(caller, name, tool, raw_arguments))
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        hang_up.set()
        raise


def hung_up() -> bool:
    """For an async tool that outlives its request: whether nobody is left to take its reply."""
    return _hang_up.get().is_set()


@asynccontextmanager
async def passage(
    caller: Caller, name: str, group: Group | None = None, *, writes: bool = False, subject: str = ""
) -> AsyncIterator[Entry]:
    """The gate around one call. A route that is not a tool enters it directly."""
    entry, started, outcome = Entry(subject), time.perf_counter(), "interrupted"
    try:
        try:
            if bridge_settings().paused:
                raise BridgeError(
                    "paused",
                    f"The owner has paused the bridge. Ask them to run `{program.NAME} config set paused false`.",
                    retryable=True,
                    status=503,
                )
            if group:
                require_group(caller, group)
            yield entry
        except BridgeError:
            raise
        except Exception as error:
            logger.exception("%s failed.", name)
            if storage.is_failure(error):
                raise storage.explain(error) from error
            raise BridgeError(
                "bridge_internal",
                f"The bridge failed ({type(error).__name__}). The owner will find the cause in its logs/server.log.",
                status=500,
            ) from error
        outcome = AuditRecord.OK
    except BridgeError as error:
        outcome = error.code
        raise
    finally:
        audit.note(caller.name, name, entry.subject, outcome, time.perf_counter() - started)
        if writes:
            await audit.flush()


def require_group(caller: Caller, group: Group) -> None:
    if group not in caller.groups:
        raise BridgeError(
            "not_allowed",
            f"Client {caller.name} does not have the {group} group. The owner can tick it under Clients in the admin.",
            status=403,
        )


def require_writing(caller: Caller) -> None:
    """The part of a `check` that every tool behind the kill switch shares."""
    if bridge_settings().read_only:
        remedy = f"The bridge is read-only. The owner can run `{program.NAME} config set read_only false`."
        raise BridgeError("read_only", remedy, status=403)
    if caller.read_only:
        remedy = f"Client {caller.name} is read-only. The owner can change that under Clients in the admin."
        raise BridgeError("read_only", remedy, status=403)


def switched_off(key: str) -> BridgeError:
    return BridgeError(
        "switched_off", f"This is switched off. The owner can run `{program.NAME} config set {key} true`.", status=403
    )


def _check(caller: Caller, tool: Tool) -> None:
    require_group(caller, tool.group)
    if tool.check:
        tool.check(caller)


async def _call(caller: Caller, name: str, tool: Tool | None, raw_arguments: object) -> Result:
    async with passage(caller, name, writes=tool is not None and tool.effect is not Effect.READS) as entry:
        if tool is None:
            names = ", ".join(each.name for each in offered(caller)) or "none"
            raise BridgeError("unknown_tool", f"There is no tool {clip(name, 80)!r}. Yours are: {names}.", status=404)
        _check(caller, tool)
        arguments = tool.arguments.parse(raw_arguments)
        entry.subject = await tool.subject_of(arguments)
        result = await tool.run(caller, arguments)
        if not isinstance(result, tools.Picture) and len(str(result)) > MAX_REPLY_CHARACTERS:
            raise BridgeError("reply_too_large", f"{name} ran, but its reply is over 1 MiB. Ask for less at a time.")
        return result
