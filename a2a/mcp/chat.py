"""Talking to Hermes, and the conversations that this makes."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from a2a import backends, grants, task_paths
from a2a.ledger import conversations, queries, submit
from a2a.ledger.conversations import Holder
from a2a.ledger.submit import MAX_MESSAGE_CHARACTERS, Submission
from a2a.models import Conversation, delegation_settings
from a2a.task_json import context_json, endpoint_of, task_json, tasks_json
from hermesbridge import __version__
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate.arguments import Arguments, Listed, Text
from hermesbridge.gate.tools import Effect, tool
from hermesbridge.models import Group

INLINE_SECONDS = {"auto": 15, "sync": 30, "async": 0}

ConversationKey = Annotated[Text, Field(max_length=256), AfterValidator(str.strip)]
Attachments = Annotated[list[str], Listed, Field(description="Files to hand over.")]
Title = Annotated[Text, Field(max_length=200), AfterValidator(lambda given: " ".join(given.split()))]


@tool("Check Hermes", Group.DELEGATE, Effect.READS, check=grants.require_delegation)
async def hermes_status(caller: Caller, arguments: Arguments) -> dict[str, Any]:
    """Whether Hermes can be reached, and if not, what to run."""
    backend = backends.preferred()
    counts = await pools.lookups(queries.counts, Holder.of(caller))
    bridge = {"version": __version__, "transport": backend.name, "state": counts}
    try:
        return {"bridge": bridge, "hermes": await backend.describe() | {"reachable": True}, "error": None}
    except BridgeError as error:
        absent = {"endpoint": endpoint_of(backend.name), "reachable": False, "health": None, "agent_card": None}
        return error.as_json() | {"bridge": bridge, "hermes": absent}


class ChatArguments(Arguments):
    message: str = Field(max_length=MAX_MESSAGE_CHARACTERS, pattern=r"\S")
    conversation_key: ConversationKey = Field("", description="Reuse it to continue a conversation.")
    context_id: Text = Field("", max_length=256)
    project_path: str = Field("", description="Where it starts. Else the default folder.")
    attachments: Attachments = Field(default_factory=list)
    title: Title = ""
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
    grants.require_may_start(caller)
    given = arguments
    submission = Submission(
        Holder.of(caller),
        given.message,
        conversation_key=given.conversation_key,
        context_id=given.context_id,
        profile=given.profile,
        sender=("bridge", caller.name),
        idempotency_key=given.idempotency_key,
        max_turns=delegation_settings().max_turns,
        title=given.title,
        project_path=given.project_path
        and await pools.quick(task_paths.project_for_a_task, caller, given.project_path),
        default_project=await pools.quick(task_paths.default_project, caller),
    )
    if remembered := await pools.database(submit.inherited_project, submission):
        await pools.quick(task_paths.project_for_a_task, caller, remembered)
    files = await pools.slow(task_paths.read_attachments, caller, given.attachments) if given.attachments else []
    task, replayed = await submit.with_files(files, submission, submit.submit)
    task = await queries.wait(task, min(INLINE_SECONDS[given.mode], given.timeout), queries.needs_attention)
    return task_json(task) | ({"deduplicated": True} if replayed else {})


class ContextArguments(Arguments):
    action: Literal["list", "inspect", "close"] = "list"
    conversation_key: ConversationKey = ""
    context_id: Text = Field("", max_length=256)
    limit: int = Field(20, ge=1, le=100)

    error_codes = {"action": "invalid_action", "conversation_key": "invalid_conversation_key"}

    def subject(self) -> str:
        return f"{self.action} {self.conversation_key or self.context_id}".strip()


@tool("Manage conversations", Group.DELEGATE, Effect.ADDS, check=grants.require_delegation, pool=pools.database)
def hermes_contexts(caller: Caller, arguments: ContextArguments) -> dict[str, Any]:
    """List, inspect or close your conversations. A closed one's key begins anew."""
    names = (Holder.of(caller), arguments.conversation_key, arguments.context_id)
    if arguments.action == "list":
        contexts = [context_json(each) for each in conversations.named(*names)[: arguments.limit]]
        return {"contexts": contexts, "count": len(contexts)}
    conversation = conversations.find(*names)
    if arguments.action == "inspect":
        return {"context": context_json(conversation), "tasks": tasks_json(conversation.tasks.all(), arguments.limit)}
    conversations.close(Conversation.objects.filter(pk=conversation.pk))
    conversation.refresh_from_db()
    note = "Only the key was freed. Its unfinished tasks carry on, and Hermes keeps its transcript."
    return {"context": context_json(conversation), "note": note}
