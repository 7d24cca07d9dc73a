"""Following, steering, stopping and approving the tasks that a client has given Hermes."""

import asyncio
import time
from collections import deque
from functools import partial
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from a2a import grants
from a2a.dispatch import cancellation, corrections, recovery
from a2a.gateway import approval_tracker
from a2a.ledger import queries
from a2a.ledger.conversations import Holder
from a2a.ledger.states import FINAL, State
from a2a.mcp.chat import ConversationKey
from a2a.models import Task
from a2a.task_json import events_json, task_json, tasks_json
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.gate import elicitation
from hermesbridge.gate.arguments import Arguments, Listed
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group

MAX_AWAITED = 20
_WAIT_STRATEGIES = {"": "active_stream", "hermes_task": "poll", "transcript": "conversation_store"}

_told: deque[str] = deque(maxlen=1000)
"""The latest approvals that a wait has returned."""


class TaskArguments(Arguments):
    task_id: str = Field(min_length=1, max_length=256)

    error_codes = {"timeout": "invalid_timeout"}

    def subject(self) -> str:
        return self.task_id

    async def task_of(self, caller: Caller) -> Task:
        return await pools.lookups(queries.find, Holder.of(caller), self.task_id)


class GetArguments(TaskArguments):
    refresh: bool = True
    result_offset: int = Field(0, ge=0, description="The next_offset of a long result.")


@tool("Get a task", Group.DELEGATE, Effect.READS, check=grants.require_delegation)
async def hermes_task_get(caller: Caller, arguments: GetArguments) -> dict[str, Any]:
    """A task's state, progress, result and latest events."""
    task, problem = await arguments.task_of(caller), ""
    if arguments.refresh:
        task, problem = await recovery.refresh(task)
    shown = task_json(task, arguments.result_offset) | {"events": await pools.lookups(events_json, task)}
    return shown | ({"refresh_warning": problem} if problem else {})


class ListArguments(Arguments):
    conversation_key: ConversationKey = ""
    status: Annotated[State | None, BeforeValidator(lambda given: None if given == "" else given)] = None
    limit: int = Field(20, ge=1, le=100)

    error_codes = {"status": "invalid_status", "conversation_key": "invalid_conversation_key"}


@tool("List tasks", Group.DELEGATE, Effect.READS, check=grants.require_delegation, pool=pools.lookups)
def hermes_tasks_list(caller: Caller, arguments: ListArguments) -> dict[str, Any]:
    """Your tasks, newest first."""
    tasks = tasks_json(queries.own(Holder.of(caller), arguments.conversation_key, arguments.status), arguments.limit)
    return {"tasks": tasks, "count": len(tasks)}


class WaitArguments(Arguments):
    task_id: str = Field("", max_length=256)
    task_ids: Annotated[list[Annotated[str, Field(max_length=256)]], Listed] = Field(
        default_factory=list, max_length=MAX_AWAITED, description="In place of task_id: gives the first with news."
    )
    timeout: float = Field(30, ge=1, le=300)

    error_codes = {"timeout": "invalid_timeout"}

    def subject(self) -> str:
        return self.task_id or " ".join(self.task_ids)

    @model_validator(mode="after")
    def _name_tasks_once(self) -> Self:
        if bool(self.task_id) == bool(self.task_ids):
            raise ValueError("give either task_id or task_ids")
        return self


@tool("Wait for a task", Group.DELEGATE, Effect.READS, check=grants.require_delegation)
async def hermes_task_wait(caller: Caller, arguments: WaitArguments) -> dict[str, Any] | PromptQuestion:
    """Wait until a task ends or needs an approval. The owner gives that. Until it ends, wait again."""
    await elicitation.pass_on_answer(caller, arguments)
    names = arguments.task_ids or [arguments.task_id]
    tasks = await pools.lookups(lambda: [queries.find(Holder.of(caller), name) for name in names])
    if ended := next((task for task in tasks if task.state in FINAL), None):
        return task_json(ended) | {"wait_strategy": "already_terminal"}
    ask = partial(elicitation.question_about, caller, arguments, "bridge_task_id", [task.public_id for task in tasks])
    if question := await ask():
        return question
    may_approve = grants.of(caller).may_approve
    task, timed_out = await _wait_for_any(tasks, arguments.timeout, may_approve=may_approve)
    question = await ask() if task.approval else None
    if question:
        return question
    strategy = _WAIT_STRATEGIES.get(task.result_source, task.result_source)
    if task.state == State.OUTCOME_UNKNOWN and timed_out:
        strategy = "correlation_recovery"
    return task_json(task) | {"wait_strategy": strategy, "timed_out": timed_out}


def _trimmed(message: str) -> str:
    if not message.strip():
        raise ValueError("it must not be blank")
    return message.strip()


class SteerArguments(TaskArguments):
    message: Annotated[str, Field(max_length=corrections.MAX_CHARACTERS), AfterValidator(_trimmed)]

    error_codes = {"message": "invalid_message", "message.string_too_long": "message_too_large"}


@tool("Correct a task", Group.DELEGATE, Effect.DESTROYS, open_world=True, check=grants.require_delegation)
async def hermes_task_steer(caller: Caller, arguments: SteerArguments) -> dict[str, Any]:
    """Correct a task while Hermes works on it."""
    steered = await corrections.steer(await arguments.task_of(caller), arguments.message)
    said = {"delivered": steered.delivered, "note": steered.note}
    return task_json(steered.task) | said | ({"deduplicated": True} if steered.repeated else {})


class CancelArguments(TaskArguments):
    timeout: float = Field(10, ge=1, le=60)


@tool("Cancel a task", Group.DELEGATE, Effect.DESTROYS, check=grants.require_delegation)
async def hermes_task_cancel(caller: Caller, arguments: CancelArguments) -> dict[str, Any]:
    """Stop a task. What Hermes has done so far is not undone."""
    before = await arguments.task_of(caller)
    was_final = before.state in FINAL
    task = await cancellation.cancel(before, arguments.timeout)
    unconfirmed = not task.computation_stopped and task.state != State.COMPLETED
    failure = await pools.lookups(task.events.filter(name="stop_failed").last) if unconfirmed else None
    was_with_hermes = not was_final and bool(task.hermes_id)
    return task_json(task) | {
        "cancel_sent": was_with_hermes and failure is None,
        "computation_stopped": task.computation_stopped or "unknown",
        "note": cancellation.explain(task),
        **({"cancel_error": {"code": "a2a_unreachable", "message": failure.detail}} if failure else {}),
    }


class ApproveArguments(TaskArguments):
    approval_id: str = Field(min_length=1, max_length=64)
    approve: bool

    def subject(self) -> str:
        return f"{'approve' if self.approve else 'deny'} {self.approval_id} of {self.task_id}"


@tool("Answer an approval", Group.DELEGATE, Effect.DESTROYS, open_world=True, check=grants.require_approving)
async def hermes_task_approve(caller: Caller, arguments: ApproveArguments) -> dict[str, Any]:
    """Allow once, or deny, the dangerous command of a task."""
    task = await arguments.task_of(caller)
    return task_json(
        await approval_tracker.answer(task, arguments.approval_id, arguments.approve, f"client {caller.name}")
    )


async def _wait_for_any(tasks: list[Task], seconds: float, *, may_approve: bool) -> tuple[Task, bool]:
    """Give the first of the tasks that ends or needs an approval. If the time runs out, say so, with the first."""
    waits = [asyncio.ensure_future(_wait_for_news(task, seconds, may_approve)) for task in tasks]
    try:
        for ended in asyncio.as_completed(waits):
            task, timed_out = await ended
            if not timed_out:
                break
        else:
            task, timed_out = waits[0].result()
    finally:
        for each in waits:
            each.cancel()
        await asyncio.gather(*waits, return_exceptions=True)
    if task.approval:
        _told.append(task.approval["approval_id"])
    return task, timed_out


async def _wait_for_news(task: Task, seconds: float, may_approve: bool) -> tuple[Task, bool]:
    deadline = time.monotonic() + seconds
    task = await recovery.wait(task, seconds)
    if task.state == State.OUTCOME_UNKNOWN:
        return task, True

    def has_news(now: Task) -> bool:
        if now.approval is None:
            return queries.has_ended(now)
        # A client that cannot answer it would otherwise spin, each wait returning at once, until the owner does.
        can_answer = may_approve and not queries.is_the_bridges(now.approval)
        return can_answer or now.approval["approval_id"] not in _told

    task = await queries.wait(task, deadline - time.monotonic(), has_news)
    return task, not has_news(task)
