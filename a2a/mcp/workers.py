"""The `agents` tool."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from a2a import grants
from a2a.ledger.conversations import Holder
from a2a.ledger.states import ACTIVE
from a2a.models import Kind, Task, delegation_settings
from a2a.task_json import RESULT_PAGE_CHARACTERS, approval_json, change_json
from a2a.workers import lifecycle
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.gate.arguments import Arguments, Text
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group

_NOT_DELIVERED = "The message was not delivered: a running worker takes no input. Send it again once it has ended."
_STILL_RUNNING = "It is still running, so there is no report yet. Call again later, or with kill to end it."
_TAKES = {
    "status": {"worker_id", "report_offset"},
    "spawn": {"text"},
    "message": {"worker_id", "text"},
    "finish": {"worker_id", "kill", "report_offset"},
}
LISTED_CHARACTERS = 400


class AgentsArguments(Arguments):
    action: Literal["status", "spawn", "message", "finish"] = "status"
    worker_id: Text = Field("", max_length=64)
    text: Text = ""
    kill: bool = False
    report_offset: int = Field(0, ge=0, description="A next_offset.")

    def subject(self) -> str:
        return f"{self.action} {self.worker_id}".strip()

    @model_validator(mode="after")
    def _suit_the_action(self) -> Self:
        given = {name for name in type(self).model_fields if name != "action" and getattr(self, name)}
        if extra := given - _TAKES[self.action]:
            raise ValueError(f"action {self.action} takes no {', '.join(sorted(extra))}")
        if self.action in ("message", "finish") and not self.worker_id:
            raise ValueError(f"action {self.action} needs a worker_id")
        # Hyphens alone are no task, and Hermes would read two as the end of its options.
        if self.action in ("spawn", "message") and not self.text.strip().strip("-"):
            raise ValueError(f"action {self.action} needs text")
        return self


@tool("Background workers", Group.WORKERS, Effect.DESTROYS, open_world=True, check=grants.require_workers)
async def agents(caller: Caller, arguments: AgentsArguments) -> dict[str, Any]:
    """Start and manage background Hermes workers. spawn starts one on text, in your default folder. status shows one
    or all. message gives more text to one that has ended. finish collects its report for good; kill ends it first."""
    holder, said = Holder.of(caller), dict[str, Any]()
    if arguments.action == "status" and not arguments.worker_id:
        runs = await pools.database(lifecycle.latest_runs, holder)
        workers = await pools.quick(lambda: [_worker_json(run, listed=True) for run in runs])
        return {"workers": workers, "max_workers": delegation_settings().agents_max_workers}
    if arguments.action == "spawn":
        run = await lifecycle.spawn(caller, arguments.text)
    else:
        run = await pools.database(lifecycle.latest_run, holder, arguments.worker_id)
    if arguments.action == "message":
        run, delivered = await lifecycle.message(holder, run, arguments.text)
        said = {"delivered": True} if delivered else {"delivered": False, "note": _NOT_DELIVERED}
    elif arguments.action == "finish":
        run = await lifecycle.finish(holder, run, kill=arguments.kill)
        said = {"note": _STILL_RUNNING} if run.state in ACTIVE else {}
    return await pools.quick(_worker_json, run, arguments.report_offset) | said


def _worker_json(run: Task, offset: int = 0, *, listed: bool = False) -> dict[str, Any]:
    """Describe a worker by its latest run. It blocks."""
    worker, running = run.conversation.worker, run.state in ACTIVE
    end = offset + (LISTED_CHARACTERS if listed else RESULT_PAGE_CHARACTERS)
    shown: dict[str, Any] = {
        "worker_id": worker.public_id,
        "state": run.state,
        "report": None if running else run.result[offset:end],
        "usage": run.usage,
        "runs": run.conversation.tasks.filter(kind=Kind.WORKER).count(),
        "finished": worker.finished_at is not None,
    }
    if running:
        most = LISTED_CHARACTERS if listed else lifecycle.OUTPUT_CHARACTERS
        shown["output"] = lifecycle.output_so_far(run)[-most:]
    if approval := approval_json(run):
        shown["approval"] = approval
    has_changed_files = run.change_id or run.files_note
    if has_changed_files and not listed:
        shown |= change_json(run)
    if end < len(run.result):
        shown["next_offset"] = end
    if run.error_code:
        shown["error"] = {"code": run.error_code, "message": run.error_message}
    return shown
