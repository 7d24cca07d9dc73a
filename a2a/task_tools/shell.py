"""Hermes's `terminal`, `process` and `execute_code`, done by `exec_command` and `write_stdin`."""

import asyncio
import logging
import os
import secrets
import shlex
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from a2a.task_tools.call import HermesArguments, ToolCall
from a2a.task_tools.turns import HermesCommand
from hermesbridge.background import supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.commands.process import END_OF_INPUT
from tools.models import workbench_settings

logger = logging.getLogger(__name__)

FIRST_WAIT_MS, LONGEST_WAIT_MS = 500, 30_000
MAX_OUTPUT_BYTES = 40_000
MAX_REMEMBERED = 64
"""A task remembers this many commands that ran in the background."""
MAX_LINE_CHARACTERS, MAX_CODE_CHARACTERS = 32_000, 24_000
TIMED_OUT, INTERRUPTED = 124, 130


class TerminalArguments(HermesArguments):
    command: str = Field(max_length=MAX_LINE_CHARACTERS)
    background: bool = False
    timeout: int | None = None
    workdir: str = ""
    pty: bool = False
    network: bool = False
    secrets: bool = False
    folders: list[str] = Field(default_factory=list)
    no_sandbox: bool = False


class CodeArguments(HermesArguments):
    code: str = Field(max_length=MAX_CODE_CHARACTERS)


class ProcessArguments(HermesArguments):
    action: Literal["list", "poll", "log", "wait", "kill", "write", "submit", "close", "handoff"]
    session_id: str = ""
    data: str = ""
    timeout: int = 180
    offset: int = Field(0, ge=0)
    limit: int = Field(200, ge=1)


async def terminal(call: ToolCall) -> dict[str, Any]:
    return await _run(call, call.parsed(TerminalArguments))


async def execute_code(call: ToolCall) -> dict[str, Any]:
    python = "python" if os.name == "nt" else "python3"
    line = shlex.join([python, "-c", call.parsed(CodeArguments).code])
    result = await _run(call, TerminalArguments(command=line))
    status = {0: "success", None: "running", TIMED_OUT: "timeout"}.get(result["exit_code"], "error")
    return {"status": status} | {name: value for name, value in result.items() if value is not None}


async def process(call: ToolCall) -> dict[str, Any]:
    asked = call.parsed(ProcessArguments)
    if asked.action == "list":
        for command in list(call.turn.commands.values()):
            with suppress(BridgeError):
                await _go_on(call, command, 0)
        return {"processes": [_state(name, command) for name, command in call.turn.commands.items()]}
    name, command = _find(call, asked.session_id)
    if asked.action == "wait":
        deadline = time.monotonic() + min(asked.timeout, call.seconds_left)
        while command.session_id:
            left = deadline - time.monotonic()
            if left <= 0:
                break
            await _go_on(call, command, min(int(left * 1000), LONGEST_WAIT_MS))
    elif asked.action in ("write", "submit", "close"):
        if command.session_id is None:
            raise BridgeError("input_closed", "The command has ended, so nothing was typed.", "Poll it.")
        typed = {"write": asked.data, "submit": f"{asked.data}\n", "close": END_OF_INPUT}[asked.action]
        await _go_on(call, command, FIRST_WAIT_MS, chars=typed)
    else:  # All of a task's agents share its commands, so a handoff has nothing to do.
        await _go_on(call, command, 0, kill=asked.action == "kill")
    if asked.action != "log":
        return _state(name, command) | _news(command)
    lines = command.output.recent().splitlines()
    shown = lines[asked.offset : asked.offset + asked.limit] if asked.offset else lines[-asked.limit :]
    return _state(name, command) | {"output": "\n".join(shown)[-MAX_OUTPUT_BYTES:], "total_lines": len(lines)}


async def _run(call: ToolCall, asked: TerminalArguments) -> dict[str, Any]:
    command = HermesCommand(asked.command)
    timeout = workbench_settings().max_exec_timeout if asked.background else asked.timeout or None
    arguments = {"cmd": asked.command, "workdir": asked.workdir, "tty": asked.pty}
    arguments |= asked.model_dump(include={"network", "secrets", "folders", "no_sandbox"})
    starting = supervisor.spawn(_start(call, command, arguments | {"timeout": timeout}))
    try:
        await asyncio.shield(starting)
        while command.is_waiting and call.seconds_left > 0:
            await _go_on(call, command, 2 * FIRST_WAIT_MS if asked.background else LONGEST_WAIT_MS)
        takes_input = asked.background or asked.pty
        if not takes_input and not command.is_waiting:  # Nobody will type to it.
            await _go_on(call, command, LONGEST_WAIT_MS, chars=END_OF_INPUT)
        if not asked.background:
            while command.session_id and call.seconds_left > 0:
                await _go_on(call, command, LONGEST_WAIT_MS)
    except (asyncio.CancelledError, BridgeError):
        supervisor.spawn(_abandon(call, command, starting))
        raise
    if command.session_id is None and not asked.background:
        return _news(command) | {"exit_code": _exit_code(command), "error": None}
    name = _remember(call, command)
    if command.session_id and not asked.background:
        command.notes["It is still running, in the background. Wait for it by its session_id."] = None
    runs_as_asked = command.session_id and asked.background
    exit_code = 0 if runs_as_asked else _exit_code(command)
    return _news(command) | {"session_id": name, "exit_code": exit_code, "error": None}


async def _start(call: ToolCall, command: HermesCommand, arguments: dict[str, Any]) -> None:
    _take(command, await call.gate("exec_command", yield_time_ms=FIRST_WAIT_MS, **arguments))


async def _abandon(call: ToolCall, command: HermesCommand, starting: asyncio.Task[None]) -> None:
    """End a command that Hermes no longer waits for."""
    try:
        await starting
    except BridgeError:
        return  # It never started.
    try:
        await _go_on(call, command, 0, kill=True)
    except BridgeError as error:
        logger.info("A command of %s is left to end with its task. %s", call.task, error.message)


async def _go_on(call: ToolCall, command: HermesCommand, milliseconds: int, **more: object) -> None:
    if command.session_id is None:
        return
    # The bridge's own waiting is no call by the client, so its rate limit does not count it.
    unlimited = replace(call, caller=replace(call.caller, rate_limit=0))
    try:
        reply = await unlimited.gate("write_stdin", session_id=command.session_id, yield_time_ms=milliseconds, **more)
    except BridgeError as error:
        if error.code in ("session_not_found", "approval_denied", "approval_lapsed"):
            command.session_id, command.is_waiting = None, False
        raise
    _take(command, reply)


def _take(command: HermesCommand, reply: dict[str, Any]) -> None:
    command.output.add(reply["output"].encode(errors="replace"))
    command.session_id = reply.get("session_id")
    command.is_waiting = "approval" in reply and command.session_id is not None  # A question may outlast its command.
    if "urls" in reply:
        command.notes[f"The owner's browser can open it at {', '.join(reply['urls'])}"] = None
    command.ending = {name: reply[name] for name in ("exit_code", "ended_by") if name in reply}
    if "note" in reply and not command.is_waiting:
        command.notes[reply["note"]] = None


def _news(command: HermesCommand) -> dict[str, Any]:
    news = {"output": command.output.take(MAX_OUTPUT_BYTES, final=True).rstrip("\n")}
    if command.notes:
        news["note"] = " ".join(command.notes)
        command.notes.clear()
    return news


def _exit_code(command: HermesCommand) -> object:
    if ended_by := command.ending.get("ended_by"):
        return TIMED_OUT if ended_by == "timeout" else INTERRUPTED
    return command.ending.get("exit_code")


def _state(name: str, command: HermesCommand) -> dict[str, Any]:
    state = {"session_id": name, "command": clip(command.line, 200)}
    if command.session_id:
        return state | {"status": "running"}
    status = "killed" if command.ending.get("ended_by") == "kill" else "exited"
    return state | {"status": status, "exit_code": _exit_code(command)}


def _remember(call: ToolCall, command: HermesCommand) -> str:
    name, commands = f"proc_{secrets.token_hex(6)}", call.turn.commands
    commands[name] = command
    if len(commands) > MAX_REMEMBERED:
        del commands[min(commands, key=lambda each: commands[each].session_id is not None)]
    return name


def _find(call: ToolCall, given: str) -> tuple[str, HermesCommand]:
    start = f"proc_{given.removeprefix('proc_')}"
    found = [pair for pair in call.turn.commands.items() if given and pair[0].startswith(start)]
    if len(found) != 1:
        cause = f"This task has no process {clip(given, 80)!r}. A process ends with its task, or when the bridge stops."
        raise BridgeError("session_not_found", cause, "Action list shows the task's own.", status=404)
    return found[0]
