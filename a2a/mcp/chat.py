"""Talking to Hermes, and following the task that it makes."""

from typing import Any, Literal

from pydantic import Field

from a2a import backends, grants
from a2a.ledger import intake, queries
from a2a.ledger.intake import Holder, Submission
from a2a.models import delegation_settings
from a2a.presenting import events_json, task_json
from hermesbridge import __version__, threads
from hermesbridge.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate.arguments import Arguments, Text
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group

MAX_MESSAGE_CHARACTERS = 32_768
INLINE_SECONDS = {"auto": 15, "sync": 30, "async": 0}


@tool("Check Hermes", Group.DELEGATE, Effect.READS, check=grants.require_delegation)
async def hermes_status(caller: Caller, arguments: Arguments) -> dict[str, Any]:
    """Whether Hermes can be reached, and if not, what to run."""
    backend = backends.preferred()
    bridge = {"version": __version__, "transport": backend.name, "state": "ready"}
    try:
        return {"bridge": bridge, "hermes": await backend.describe() | {"reachable": True}, "error": None}
    except BridgeError as error:
        absent = {"endpoint": None, "reachable": False, "health": None, "agent_card": None}
        return error.as_json() | {"bridge": bridge, "hermes": absent}


class ChatArguments(Arguments):
    message: str = Field(max_length=MAX_MESSAGE_CHARACTERS, pattern=r"\S")
    conversation_key: Text = Field("", max_length=256, description="Reuse it to continue a conversation.")
    context_id: Text = Field("", max_length=256)
    profile: str = Field("default", max_length=64)
    mode: Literal["auto", "sync", "async"] = Field("auto", description="Waits 15 s, 30 s, or not at all.")
    timeout: float = Field(60, ge=1, le=300, description="Limits the wait, never the task.")
    idempotency_key: Text = Field("", max_length=256, description="A repeat with this key returns the first task.")

    error_codes = {
        "message": "invalid_message",
        "message.string_too_long": "message_too_large",
        "conversation_key": "invalid_conversation_key",
        "profile": "unsupported_profile",
        "mode": "invalid_mode",
        "timeout": "invalid_timeout",
    }

    def subject(self) -> str:
        return self.conversation_key or self.context_id


@tool("Ask Hermes", Group.DELEGATE, Effect.DESTROYS, open_world=True, check=grants.require_delegation)
async def hermes_chat(caller: Caller, arguments: ChatArguments) -> dict[str, Any]:
    """Give Hermes Agent a message or a job. If the task has not ended when this returns, it carries on:
    use hermes_task_wait, and never send it again."""
    grants.require_profile(caller, arguments.profile)
    submission = Submission(
        Holder.of(caller),
        arguments.message,
        conversation_key=arguments.conversation_key,
        context_id=arguments.context_id,
        profile=arguments.profile,
        sender=("bridge", caller.name),
        idempotency_key=arguments.idempotency_key,
        max_turns=delegation_settings().max_turns,
    )
    task, replayed = await threads.database(intake.submit, submission)
    task = await queries.wait(task, min(INLINE_SECONDS[arguments.mode], arguments.timeout))
    return task_json(task) | ({"deduplicated": True} if replayed else {})


class TaskArguments(Arguments):
    task_id: str = Field(min_length=1, max_length=256)

    error_codes = {"timeout": "invalid_timeout"}

    def subject(self) -> str:
        return self.task_id


class GetArguments(TaskArguments):
    refresh: bool = True
    result_offset: int = Field(0, ge=0, description="The next_offset of a long result.")


@tool("Get a task", Group.DELEGATE, Effect.READS, check=grants.require_delegation)
async def hermes_task_get(caller: Caller, arguments: GetArguments) -> dict[str, Any]:
    """A task's state, progress, result and latest events."""
    task = await threads.database(queries.find, Holder.of(caller), arguments.task_id)
    return task_json(task, arguments.result_offset) | {"events": await threads.database(events_json, task)}


class WaitArguments(TaskArguments):
    timeout: float = Field(30, ge=1, le=300)


@tool("Wait for a task", Group.DELEGATE, Effect.READS, check=grants.require_delegation)
async def hermes_task_wait(caller: Caller, arguments: WaitArguments) -> dict[str, Any]:
    """Wait until a task ends. If timed_out, it is still running: wait again."""
    task = await threads.database(queries.find, Holder.of(caller), arguments.task_id)
    if queries.has_ended(task):
        return task_json(task) | {"wait_strategy": "already_terminal"}
    task = await queries.wait(task, arguments.timeout)
    return task_json(task) | {"wait_strategy": "active_stream", "timed_out": not queries.has_ended(task)}
