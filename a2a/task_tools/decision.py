"""What becomes of a tool call: the bridge does the work, Hermes may, or the owner is asked."""

import asyncio
import json
from datetime import timedelta
from typing import Any

from django.db import transaction
from pydantic import BaseModel, Field

from a2a import grants
from a2a.ledger import approvals
from a2a.task_tools import files, shell, terms
from a2a.task_tools.call import ToolCall
from hermesbridge.approvals import sources
from hermesbridge.approvals.queue import Choice, State
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.gate.audit import AuditEntry
from hermesbridge.gate.tools import Picture
from hermesbridge.hermes_plugin.terms import KEPT, RECALLING, ROUTED, is_cron
from hermesbridge.lib.text import encodable
from hermesbridge.models import Approval, Group, bridge_settings
from hermesbridge.storage import failures
from tools.commands.approvals import MAX_WAITING

MAX_SHOWN_CHARACTERS = 16_000
LONGEST_WAIT = timedelta(minutes=6, seconds=30)
"""Hermes gives up on a tool call after seven minutes."""
_RIGHTS = [
    "Hermes runs it with all of its own rights. The client's roots and the sandbox do not apply.",
    "What it does cannot be undone here.",
]
_WHY = "It is one of Hermes's own tools, which this client has not been given."
_WHY_CRON = (
    "A cron job outlives the grant: it runs after this task has ended, with all of Hermes's rights. "
    "So you are asked every time."
)
_WORK = {
    "terminal": shell.terminal,
    "process": shell.process,
    "process_manage": shell.process,
    "execute_code": shell.execute_code,
    "read_file": files.read_file,
    "write_file": files.write_file,
    "patch": files.patch,
    "search_files": files.search_files,
}


class CallReport(BaseModel):
    """What the plugin says of a call."""

    name: str = Field(max_length=200)
    toolset: str = Field("", max_length=200)
    arguments: dict[str, Any] | None
    """They are left out if they are too long to send."""
    runs_shell: bool = False
    """Hermes is set to run the shell snippets of a skill that it opens."""
    reads_overflow: bool = False
    """It reads the file in which Hermes has put the rest of one of this turn's long results."""


async def answer(call: ToolCall, report: CallReport) -> dict[str, Any]:
    """Give the tool's `result`, or the arguments with which Hermes may `run` it."""
    if call.name in ROUTED and not report.reads_overflow:
        await _require_files(call)
        return {"result": await _WORK[call.name](call)}
    if report.toolset.startswith("mcp-"):
        servers = await pools.quick(terms.bridge_servers, call.task.conversation.profile)
        if report.toolset.removeprefix("mcp-") in servers:
            return {"result": await _as_the_client(call)}
    arguments = await _with_pictures(call)
    is_kept = _is_kept(call, report)
    async with calls.audited_call(call.caller, f"hermes.{call.name}", writes=not is_kept) as entry:
        if not (is_kept or grants.may_use_unasked(call.task, call.name, report.toolset)):
            await _require_a_yes(call, entry)
    return {"run": arguments}


async def _require_files(call: ToolCall) -> None:
    if Group.WORKBENCH not in call.caller.groups:
        async with calls.audited_call(call.caller, f"hermes.{call.name}"):
            cause = "Whoever sent this task has no folder, so it has no terminal and no files."
            raise BridgeError("no_roots", cause, "Answer without them.", status=403)


async def _as_the_client(call: ToolCall) -> dict[str, Any]:
    """Do what an unconfined task asks of Hermes's own connection to the bridge, so that it is the task's work."""
    if grants.is_confined(call.task):
        raise BridgeError("not_allowed", "A task has no connection to the bridge.", "Use your own tools.", status=403)
    await _require_files(call)
    tool = call.name.rpartition("__")[2]
    if tool == "view_image":
        raise BridgeError("not_allowed", "A task cannot see a picture this way.", "Use vision_analyze.", status=403)
    reply = await call.gate(tool, **call.arguments)
    assert not isinstance(reply, Picture)
    return {"result": reply}


def _is_kept(call: ToolCall, report: CallReport) -> bool:
    if call.name in RECALLING:
        return call.arguments.get("peer") in (None, "", "user") and not call.arguments.get("card")
    if report.reads_overflow:
        return True
    return call.name in KEPT and not report.runs_shell


async def _with_pictures(call: ToolCall) -> dict[str, Any]:
    """Give the call's arguments, with each picture that they name by a path fetched through the gate."""
    if call.name == "vision_analyze":
        return call.arguments | {"image_url": await _fetched(call, call.arguments.get("image_url"))}
    if call.name != "delegate_task":
        return call.arguments
    arguments = await _with_images(call, call.arguments)
    tasks = arguments.get("tasks")
    if not tasks:
        return arguments
    if not isinstance(tasks, list) or not all(isinstance(each, dict) for each in tasks):
        raise BridgeError("invalid_arguments", "tasks is no list of objects.", "Correct this and call again.")
    return arguments | {"tasks": [await _with_images(call, each) for each in tasks]}


async def _with_images(call: ToolCall, job: dict[str, Any]) -> dict[str, Any]:
    if not (images := job.get("images")):
        return job
    named = images if isinstance(images, list) else [images]
    return job | {"images": [await _fetched(call, each) for each in named[: files.MAX_PICTURES]]}


async def _fetched(call: ToolCall, picture: object) -> str:
    return await files.as_address(call, str(picture).strip())


async def _require_a_yes(call: ToolCall, entry: AuditEntry) -> None:
    """Return once the owner has allowed the call, and only if its task still waits for it."""
    if call.turn.questions >= MAX_WAITING:
        cause = f"{MAX_WAITING} of this task's calls wait for the owner, which is the most."
        raise BridgeError("too_many_approvals", cause, "Wait for one to be answered.", retryable=True, status=429)
    approval = _approval_for(call)
    call.turn.questions += 1
    asking = supervisor.spawn(pools.database(_enqueue, call, approval))
    try:
        await asyncio.shield(asking)
        entry.links["approval_id"] = approval.public_id
        answer = await sources.next_answer(approval.public_id)
        if answer.is_open:
            await failures.persist(_close, call, answer)
    except asyncio.CancelledError:
        supervisor.spawn(_withdraw(asking, approval))
        raise
    finally:
        call.turn.questions -= 1
    if answer.state != State.APPROVED:
        raise sources.refusal(answer)


def _approval_for(call: ToolCall) -> Approval:
    shown = encodable(f"{call.name} {json.dumps(call.arguments, indent=2, ensure_ascii=False)}")
    if len(shown) > MAX_SHOWN_CHARACTERS:
        cause = (
            f"This call needs the owner's approval, and at over {MAX_SHOWN_CHARACTERS:,} characters it cannot be shown."
        )
        raise BridgeError("too_large", cause, "Make it shorter.", status=413)
    lapses_at = sources.lapse_time(at_most=LONGEST_WAIT)
    return Approval(
        source=Approval.TOOL,
        client=call.caller.name,
        command=shown,
        reason=_WHY_CRON if is_cron(call.name) else _WHY,
        rights=_RIGHTS,
        approve_by=lapses_at,
        lapses_at=lapses_at,
    )


@transaction.atomic
def _enqueue(call: ToolCall, approval: Approval) -> None:
    is_each_time = is_cron(call.name) or bridge_settings().read_only
    sources.ask_for(call.caller, approval, likeness="" if is_each_time else repr((call.name, call.task.project_path)))


def _close(call: ToolCall, answer: Approval) -> None:
    if answer.choice == Choice.DENY:
        answer.state = State.DENIED
    elif call.turn.ended.is_set() or not approvals.still_runs(call.task):
        answer.state, answer.note = State.WITHDRAWN, approvals.TASK_ENDED
    else:
        answer.state = State.APPROVED
    sources.close(answer.public_id, State(answer.state), answer.note)


async def _withdraw(asking: asyncio.Task[None], approval: Approval) -> None:
    await asyncio.gather(asking, return_exceptions=True)
    await failures.persist(sources.close, approval.public_id, State.WITHDRAWN, "Hermes stopped waiting for it.")
