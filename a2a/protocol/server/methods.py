"""The JSON-RPC methods. Each gives its one result, or a stream of events."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from pydantic import ValidationError

from a2a import grants, task_paths
from a2a.dispatch import cancellation, recovery
from a2a.ledger import submit
from a2a.ledger.conversations import Holder
from a2a.ledger.submit import Submission
from a2a.models import Kind
from a2a.protocol import wire
from a2a.protocol.server import chains, feeds, parts
from a2a.protocol.server.chains import Chain
from a2a.protocol.wire import TaskState
from a2a.task_json import task_json
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate.audit import AuditEntry
from hermesbridge.lib.text import clip

M = TypeVar("M", bound=wire.Model)
EventStream = AsyncGenerator[wire.Event, None]

MAX_KEY_CHARACTERS = 256


@dataclass
class RpcCall:
    caller: Caller
    params: object
    idempotency_key: str
    entry: AuditEntry
    following: str = ""
    """The chain that it waits on. From then on, no failure may invite a resend."""

    @property
    def holder(self) -> Holder:
        return Holder.of(self.caller)

    def require_allowed(self) -> None:
        """Raise if the call may no longer stay open."""
        grants.require_server()
        grants.require_still_listening(self.caller)

    def parse(self, model: type[M]) -> M:
        try:
            return model.model_validate(self.params)
        except ValidationError as error:
            found = (f"{'.'.join(map(str, e['loc'])) or 'params'}: {e['msg']}" for e in error.errors()[:5])
            raise BridgeError("invalid_params", f"{clip('; '.join(found), 1000)}.", "Correct this.") from None

    async def chain(self, chain_id: str) -> Chain:
        self.entry.subject = chain_id
        chain = await pools.lookups(chains.find, self.holder, chain_id)
        self.entry.links["bridge_task_id"] = chain.task.public_id
        return chain

    async def refreshed(self, chain_id: str) -> Chain:
        """Find a chain, after a look for evidence if its outcome is unknown."""
        chain = await self.chain(chain_id)
        if chain.state != TaskState.UNSPECIFIED:
            return chain
        await recovery.refresh(chain.task)
        return await self.chain(chain_id)


async def send_message(call: RpcCall) -> wire.Event:
    asked = call.parse(wire.SendRequest)
    chain = await _submit(call, asked)
    while chain.state in wire.RUNNING and not asked.configuration.return_immediately:
        async for _ in _until_rest(call, chain):
            pass
        chain = await call.refreshed(chain.id)
    call.entry.read(task_json(chain.task))
    return wire.Event(task=chains.wire_task(chain, asked.configuration.history_length))


async def send_streaming_message(call: RpcCall) -> EventStream:
    asked = call.parse(wire.SendRequest)
    return _until_rest(call, await _submit(call, asked), asked.configuration.history_length)


async def get_task(call: RpcCall) -> wire.Task:
    asked = call.parse(wire.TaskRequest)
    return chains.wire_task(await call.refreshed(asked.id), asked.history_length)


async def list_tasks(call: RpcCall) -> wire.TaskPage:
    asked = call.parse(wire.ListRequest)
    call.entry.subject = asked.context_id
    found, token, total = await pools.lookups(chains.page, call.holder, asked)
    tasks = [chains.wire_task(chain, asked.history_length, with_artifacts=asked.include_artifacts) for chain in found]
    return wire.TaskPage(tasks=tasks, next_page_token=token, page_size=asked.page_size, total_size=total)


async def cancel_task(call: RpcCall) -> wire.Task:
    chain = await call.chain(call.parse(wire.TaskRequest).id)
    if chain.state not in wire.TERMINAL:
        # Twice at most: an answer may begin another turn, or the turn may end in a question, meanwhile.
        for _ in range(2):
            await cancellation.cancel(chain.task)
            asked, chain = chain, await pools.database(chains.withdraw, call.holder, chain.id)
            if chain.task.pk == asked.task.pk:
                break
        if chain.state not in wire.TERMINAL - {TaskState.CANCELED}:
            return chains.wire_task(chain)
    raise BridgeError("task_not_cancelable", f"This task has ended as {chain.state}.", "GetTask shows it.", status=409)


async def subscribe_to_task(call: RpcCall) -> EventStream:
    chain = await call.chain(call.parse(wire.TaskRequest).id)
    if chain.state in wire.TERMINAL:
        raise BridgeError("unsupported_operation", f"This task has ended as {chain.state}.", "GetTask shows it.")
    return _until_rest(call, chain, waits=chain.state not in wire.RUNNING)


async def refuse_push(_call: RpcCall) -> wire.Model:
    raise _no_push()


async def refuse_extended_card(_call: RpcCall) -> wire.Model:
    raise BridgeError("unsupported_operation", "There is no extended card.", f"Read {wire.CARD_PATH}.")


BY_NAME: dict[str, Callable[[RpcCall], Awaitable[wire.Model | EventStream]]] = {
    "SendMessage": send_message,
    "SendStreamingMessage": send_streaming_message,
    "GetTask": get_task,
    "ListTasks": list_tasks,
    "CancelTask": cancel_task,
    "SubscribeToTask": subscribe_to_task,
    "CreateTaskPushNotificationConfig": refuse_push,
    "GetTaskPushNotificationConfig": refuse_push,
    "ListTaskPushNotificationConfigs": refuse_push,
    "DeleteTaskPushNotificationConfig": refuse_push,
    "GetExtendedAgentCard": refuse_extended_card,
}
WRITING = frozenset({"SendMessage", "SendStreamingMessage", "CancelTask"})


async def _until_rest(
    call: RpcCall, chain: Chain, history_length: int | None = None, *, waits: bool = False
) -> EventStream:
    """Give the task, then its events. With `waits`, one that is at rest but not over is followed as it moves on."""
    call.following = chain.id
    async with feeds.subscribe(call.holder, chain, history_length) as subscription:
        state = subscription.opening.status.state
        yield wire.Event(task=subscription.opening)
        may_move_on = waits and state not in wire.TERMINAL
        if state in wire.RUNNING or may_move_on:
            async for event in subscription.events(call.require_allowed):
                yield event


async def _submit(call: RpcCall, asked: wire.SendRequest) -> Chain:
    if asked.configuration.task_push_notification_config:
        raise _no_push()
    if len(call.idempotency_key) > MAX_KEY_CHARACTERS:
        raise BridgeError("invalid_params", f"Idempotency-Key is over {MAX_KEY_CHARACTERS} characters.", "Shorten it.")
    message, prompt = asked.message, parts.prompt_of(asked.message.parts)
    parts.require_text_is_accepted(asked.configuration.accepted_output_modes)
    context_id, profile = message.context_id, asked.tenant or "default"
    if message.task_id:
        conversation = (await call.chain(message.task_id)).task.conversation
        if context_id not in ("", conversation.context_id):
            raise BridgeError("invalid_params", "That contextId is not this task's.", "Leave it out.")
        context_id, profile = conversation.context_id, asked.tenant or conversation.profile
    grants.require_profile(call.caller, profile)
    grants.require_may_start(call.caller)
    submission = Submission(
        call.holder,
        prompt,
        Kind.A2A,
        context_id=context_id,
        profile=profile,
        sender=("bridge", call.caller.name),
        idempotency_key=call.idempotency_key,
        default_project=await pools.quick(task_paths.default_project, call.caller),
    )
    files = await parts.files_of(message.parts, call.require_allowed)
    chain = await submit.with_files(files, submission, partial(chains.extend, chain_id=message.task_id))
    call.entry.subject = chain.id
    call.entry.links["bridge_task_id"] = chain.task.public_id
    return chain


def _no_push() -> BridgeError:
    return BridgeError("push_notification_not_supported", "No push notifications are sent.", "Use SubscribeToTask.")
