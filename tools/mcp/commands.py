"""The tools that run commands."""

from typing import Any

from pydantic import Field

from hermesbridge.auth.clients import Caller
from hermesbridge.gate.arguments import Arguments, Text
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group
from tools.access import switches
from tools.commands import sessions

BYTES_PER_TOKEN = 4
MAX_YIELD_MS = 30_000


class ExecArguments(Arguments):
    cmd: str = Field(max_length=32_000)
    workdir: str = Field("", description="By default the default root.")
    tty: bool = False
    yield_time_ms: int = Field(10_000, ge=0, le=MAX_YIELD_MS)
    max_output_tokens: int = Field(10_000, ge=1)

    def subject(self) -> str:
        first, _, more = self.cmd.strip().partition("\n")  # Further lines are mostly a file's content, in a heredoc.
        return first + " …" * bool(more)


@tool("Run a command", Group.WORKBENCH, Effect.DESTROYS, open_world=True, check=switches.may_run)
async def exec_command(caller: Caller, arguments: ExecArguments) -> dict[str, Any]:
    """Run an allowed command in the owner's project folders. There is no shell: no ; && | > $() or globs.
    Gives exit_code, or a session_id for write_stdin if it still runs after yield_time_ms."""
    session = await sessions.start(caller, arguments.cmd, arguments.workdir, tty=arguments.tty)
    limit = arguments.max_output_tokens * BYTES_PER_TOKEN
    return await sessions.collect(session, arguments.yield_time_ms / 1000, limit)


class WriteStdinArguments(Arguments):
    error_codes = {"session_id.int_parsing": "session_not_found"}

    session_id: int
    chars: Text = Field(
        "", max_length=65_536, description="End a line with \\n. \\u0003 interrupts; \\u0004 ends input."
    )
    kill: bool = False
    yield_time_ms: int = Field(5000, ge=0, le=MAX_YIELD_MS)
    max_output_tokens: int = Field(10_000, ge=1)

    def subject(self) -> str:
        return f"session {self.session_id}" + " (kill)" * self.kill


@tool("Continue a command", Group.WORKBENCH, Effect.DESTROYS, open_world=True, check=switches.may_run)
async def write_stdin(caller: Caller, arguments: WriteStdinArguments) -> dict[str, Any]:
    """Get a running command's new output, type to it, or kill it."""
    session, milliseconds = sessions.find(caller, arguments.session_id), arguments.yield_time_ms
    if arguments.kill:
        session.end("kill")
        milliseconds = MAX_YIELD_MS
    elif arguments.chars and session.child.exit_code is None:
        session.child.send(arguments.chars)
    return await sessions.collect(session, milliseconds / 1000, arguments.max_output_tokens * BYTES_PER_TOKEN)
