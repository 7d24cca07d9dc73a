"""The tools that run commands."""

import time
from typing import Any

from pydantic import Field

from hermesbridge.approvals import sources
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls, elicitation
from hermesbridge.gate.arguments import Arguments, Text
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group
from tools.access import switches
from tools.commands import approvals, permits, replies, sessions

BYTES_PER_TOKEN = 4
MAX_YIELD_MS = 30_000


class ExecArguments(Arguments):
    cmd: str = Field(max_length=32_000)
    workdir: str = Field("", description="Else the default folder.")
    tty: bool = False
    network: bool = Field(False, description="Ask the owner for any network.")
    secrets: bool = Field(False, description="Ask for .env and the like.")
    folders: list[str] = Field(default_factory=list, max_length=8, description="Ask for these. PATH:ro only reads.")
    no_sandbox: bool = Field(False, description="Ask for that, as for docker.")
    timeout: int | None = Field(None, ge=1, description="Seconds until it is ended.")
    yield_time_ms: int = Field(10_000, ge=0, le=MAX_YIELD_MS)
    max_output_tokens: int = Field(10_000, ge=1)

    def subject(self) -> str:
        return sessions.first_line(self.cmd)


@tool(
    "Run a command",
    Group.WORKBENCH,
    Effect.DESTROYS,
    open_world=True,
    check=switches.may_run,
    describe=permits.describe_tool,
)
async def exec_command(caller: Caller, arguments: ExecArguments) -> dict[str, Any] | PromptQuestion:
    """Run a command in the owner's project folders. What it may be depends on `unlisted_commands`.
    Gives exit_code, or a session_id for write_stdin if it still runs after yield_time_ms."""
    if answered := await elicitation.pass_on_answer(caller, arguments):
        calls.audit_entry().links["approval_id"] = answered.public_id
        return await _go_on(caller, answered.links["session_id"], arguments)
    permit = await pools.slow(_permit_for, caller, arguments)
    request = await approvals.start_or_ask(permit, tty=arguments.tty)
    if isinstance(request, sessions.Session):
        return await _go_on(caller, request.id, arguments)
    if question := elicitation.question(caller, arguments, request.approval):
        calls.audit_entry().links["approval_id"] = request.approval.public_id
        calls.audit_entry().detail = "It was put to the client's own prompt."
        return question
    return await _go_on(caller, request.session_id, arguments)


def _permit_for(caller: Caller, arguments: ExecArguments) -> permits.Permit:
    wishes = arguments.model_dump(include={"network", "secrets", "folders", "no_sandbox"})
    asked = permits.asked_for(caller, arguments.workdir, **wishes)
    return permits.issue(caller, arguments.cmd, arguments.workdir, asked=asked, timeout=arguments.timeout)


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
        return f"session {self.session_id} (kill)" if self.kill else f"session {self.session_id}"


@tool("Continue a command", Group.WORKBENCH, Effect.DESTROYS, open_world=True, check=switches.may_run)
async def write_stdin(caller: Caller, arguments: WriteStdinArguments) -> dict[str, Any]:
    """Get a running command's new output, type to it, or kill it."""
    return await _go_on(caller, arguments.session_id, arguments, arguments.chars, kill=arguments.kill)


async def _go_on(
    caller: Caller, session_id: int, asked: ExecArguments | WriteStdinArguments, chars: str = "", *, kill: bool = False
) -> dict[str, Any]:
    """Wait for the owner if need be, and then for the command, for no longer in all than the call allows."""
    entry, seconds = calls.audit_entry(), (MAX_YIELD_MS if kill else asked.yield_time_ms) / 1000
    deadline = time.monotonic() + seconds
    if request := approvals.find(caller, session_id):
        entry.links["approval_id"] = request.approval.public_id
        if kill and await approvals.withdraw(request, "Its client withdrew it."):
            await approvals.wait(request, seconds)
            return {"output": "", "exit_code": None, "ended_by": "kill", "note": "It was withdrawn, and did not run."}
        if chars and not kill:
            cause = "The command still waits for the owner, so nothing was typed."
            raise BridgeError("approval_pending", cause, "Wait with no chars first.", retryable=True, status=409)
        if not await approvals.wait(request, seconds):
            entry.detail = "It waits for the owner."
            return approvals.waiting_reply(request)
    try:
        session = sessions.find(caller, session_id)
    except BridgeError:
        if approval := await pools.database(approvals.never_started, caller, session_id):
            entry.links["approval_id"] = approval.public_id
            raise sources.refusal(approval) from None
        raise
    entry.links["session_id"] = session_id
    if kill:
        session.end("kill")
    elif chars and session.child.exit_code is None:
        session.send(chars)
    reply = await replies.collect(session, deadline - time.monotonic(), asked.max_output_tokens * BYTES_PER_TOKEN)
    if reply.get("ended_by"):
        entry.detail = f"The command was ended: {reply['ended_by']}."
    elif reply.get("exit_code"):
        entry.detail = f"The command failed, with exit code {reply['exit_code']}."
    return reply
