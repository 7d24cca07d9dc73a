"""What becomes of a tool call: the bridge does the work, Hermes may, or the owner is asked."""

from typing import Any

from pydantic import BaseModel, Field

from a2a import grants
from a2a.task_tools import files, questions, shell, terms
from a2a.task_tools.call import Call
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.gate.tools import Picture
from hermesbridge.models import Group
from identity.hermes_plugin.terms import KEPT, RECALLING, ROUTED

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


class Report(BaseModel):
    """What the plugin says of a call."""

    name: str = Field(max_length=200)
    toolset: str = Field("", max_length=200)
    arguments: dict[str, Any] | None
    """They are left out if they are too long to send."""
    runs_shell: bool = False
    """Hermes is set to run the shell snippets of a skill that it opens."""
    reads_overflow: bool = False
    """It reads the file in which Hermes has put the rest of one of this turn's long results."""


async def answer(call: Call, report: Report) -> dict[str, Any]:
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
            await questions.require_a_yes(call, entry)
    return {"run": arguments}


def _is_kept(call: Call, report: Report) -> bool:
    if call.name in RECALLING:
        return call.arguments.get("peer") in (None, "", "user") and not call.arguments.get("card")
    return report.reads_overflow or (call.name in KEPT and not report.runs_shell)


async def _require_files(call: Call) -> None:
    if Group.WORKBENCH not in call.caller.groups:
        async with calls.audited_call(call.caller, f"hermes.{call.name}"):
            cause = "Whoever sent this task has no folder, so it has no terminal and no files."
            raise BridgeError("no_roots", cause, "Answer without them.", status=403)


async def _as_the_client(call: Call) -> dict[str, Any]:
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


async def _with_pictures(call: Call) -> dict[str, Any]:
    """Give the call's arguments, with each picture that they name by a path fetched through the gate."""
    if call.name == "vision_analyze":
        return call.arguments | {"image_url": await _fetched(call, call.arguments.get("image_url"))}
    if call.name != "delegate_task":
        return call.arguments
    arguments = await _with_images(call, call.arguments)
    tasks = arguments.get("tasks")
    if tasks and not (isinstance(tasks, list) and all(isinstance(each, dict) for each in tasks)):
        raise BridgeError("invalid_arguments", "tasks is no list of objects.", "Correct this and call again.")
    return arguments | {"tasks": [await _with_images(call, each) for each in tasks]} if tasks else arguments


async def _with_images(call: Call, job: dict[str, Any]) -> dict[str, Any]:
    if not (images := job.get("images")):
        return job
    named = images if isinstance(images, list) else [images]
    return job | {"images": [await _fetched(call, each) for each in named[: files.MAX_PICTURES]]}


async def _fetched(call: Call, picture: object) -> str:
    return await files.as_address(call, str(picture).strip())
