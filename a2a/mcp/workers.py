"""The `agents` tool."""

import asyncio
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from a2a.backends.one_shot import end_processes
from a2a.dispatching import cancelling
from a2a.ledger import queries
from a2a.ledger.intake import Holder
from a2a.models import Task, delegation_settings
from a2a.states import ACTIVE, State
from a2a.workers import launch, permission, roster
from a2a.workers.presenting import worker_json
from hermesbridge import threads
from hermesbridge.clients import Caller
from hermesbridge.gate.arguments import Arguments, Text
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group

START_SECONDS = 10

_TAKES = {
    "status": {"worker_id", "report_offset"},
    "spawn": {"text"},
    "message": {"worker_id", "text"},
    "finish": {"worker_id", "kill", "report_offset"},
}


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


@tool("Background workers", Group.WORKERS, Effect.DESTROYS, open_world=True, check=permission.require_workers)
async def agents(caller: Caller, arguments: AgentsArguments) -> dict[str, Any]:
    """Run Hermes in the background in your default root. spawn starts a worker on text. status shows one or all.
    message gives more text to one that has ended. finish collects its report for good; kill ends it first."""
    holder = Holder.of(caller)
    if arguments.action == "spawn":
        folder = await threads.quick(permission.default_folder, caller)
        await threads.quick(launch.base_command)
        return await _once_started(holder, await threads.database(roster.spawn, holder, folder, arguments.text))
    if not arguments.worker_id:
        runs = await threads.database(roster.latest_runs, holder)
        workers = await threads.quick(lambda: [worker_json(run, listed=True) for run in runs])
        return {"workers": workers, "max_workers": delegation_settings().agents_max_workers}
    run = await threads.database(roster.latest_run, holder, arguments.worker_id)
    if arguments.action == "message":
        return await _message(holder, run, arguments)
    if arguments.action == "finish":
        return await _finish(holder, run, arguments)
    return await threads.quick(worker_json, run, arguments.report_offset)


async def _once_started(holder: Holder, run: Task) -> dict[str, Any]:
    await queries.wait(run, START_SECONDS, lambda now: now.state not in (State.QUEUED, State.SUBMITTED))
    run = await threads.database(roster.latest_run, holder, run.conversation.worker.public_id)
    return await threads.quick(worker_json, run)


async def _message(holder: Holder, run: Task, arguments: AgentsArguments) -> dict[str, Any]:
    await threads.quick(permission.require, run.conversation.worker)
    await threads.quick(launch.base_command)
    run, delivered = await threads.database(roster.revive, holder, arguments.worker_id, arguments.text)
    if delivered:
        return await _once_started(holder, run) | {"delivered": True}
    note = "The message was not delivered: a running worker takes no input. Send it again once the worker has ended."
    return await threads.quick(worker_json, run) | {"delivered": False, "note": note}


async def _finish(holder: Holder, run: Task, arguments: AgentsArguments) -> dict[str, Any]:
    if arguments.kill:
        await cancelling.cancel(run)
        await asyncio.gather(*map(end_processes, await threads.database(roster.runs_of, run)))
    run = await threads.quick(roster.finish, holder, arguments.worker_id)
    shown = await threads.quick(worker_json, run, arguments.report_offset)
    if run.state in ACTIVE:
        shown["note"] = "It is still running, so there is no report yet. Call again later, or with kill to end it."
    return shown
