"""Sending a turn to the agent, and holding its stream: Hermes fails a task whose stream is dropped."""

import asyncio
import time
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from a2a import hermes_http
from a2a.backend_interface import Backend, Claim, Evidence, Turn
from a2a.ledger import events, queries, transitions
from a2a.ledger.states import NotTaken, Outcome, State
from a2a.models import Task
from a2a.protocol import wire
from a2a.protocol.client import contexts, evidence, rpc
from a2a.protocol.client.replies import AgentReply
from a2a.protocol.client.rpc import AgentAddress
from a2a.protocol.wire import Code
from a2a.task_tools import terms
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.hermes import api
from hermesbridge.lib import network
from hermesbridge.storage import failures

POLL_SECONDS = 3
SILENCE_SECONDS = 10
"""How long an agent may be out of reach before its tasks count as unknown."""
PROBE_SECONDS = 10
"""How long a token that worked is not tried again, so that asking for the status cannot use up the rate limit."""
ID_SECONDS = 3
"""How long a cancel waits for the id that it would need to tell the agent."""


class A2APluginBackend(Backend):
    name = "a2a"

    def __init__(self) -> None:
        self._accepted: tuple[object, float] = (None, 0)

    async def prepare(self, task: Task) -> Turn:
        address = await rpc.locate(task.conversation.profile)
        if await pools.quick(api.would_lose_a_reply, "a2a"):
            raise NotTaken(
                "a2a_unreachable",
                "Hermes's gateway is starting or stopping, and would lose the reply.",
                "Wait for it.",
                busy=True,
                retry_after=5,
            )
        context_id = await pools.database(contexts.choose, task)
        notes = "\n\n".join(filter(None, (task.instructions, terms.in_words(task))))
        text = task.prompt + (evidence.NOTES + notes if notes else "")
        if task.project_path:
            task.project_entered = False  # Hermes chooses the session, so the plugin could not tell whose note it is.
        message = wire.UserMessage(
            message_id=task.public_id, context_id=context_id, role="ROLE_USER", parts=[wire.Part(text=text)]
        )
        mark = await pools.quick(contexts.end_of_log, contexts.log_of(context_id))
        return Turn(partial(_send_until_cancelled, address, task, wire.SendRequest(message=message)), mark)

    async def resume(self, task: Task) -> Outcome:
        if not task.hermes_id:
            return Outcome.unknown("The bridge stopped before Hermes had named this task.")
        return await _rejoin(task)

    async def stop(self, task: Task) -> Outcome | None:
        if not task.hermes_id:
            return None
        address = await rpc.locate(task.conversation.profile)
        try:
            answer = await rpc.call(address, "CancelTask", {"id": task.hermes_id}, wire.Task)
        except rpc.RpcRefusal as refusal:
            return None if refusal.number == Code.TASK_NOT_CANCELABLE else Outcome(State.CANCELED)
        return AgentReply.of(answer).outcome()

    async def recover(self, task: Task) -> Evidence:
        return await evidence.look(task)

    async def describe(self) -> dict[str, Any]:
        address = await rpc.locate("default")
        await self._try_token(address)
        health = await rpc.health()
        # Not the whole card or page: their URLs may hold a token, and they have no bound.
        card = {"name": address.card.name[:200], "streaming": address.card.capabilities.streaming}
        return {
            "endpoint": network.origin_of(address.url),
            "health": {key: str(health[key])[:200] for key in ("status", "agent") if key in health},
            "agent_card": card | {"version": address.card.version[:200], "protocol_version": wire.VERSION},
        }

    async def _try_token(self, address: AgentAddress) -> None:
        # The card needs none, so it alone would not show that ours works.
        tried = (address.url, rpc.authorization())
        if tried == self._accepted[0] and time.monotonic() - self._accepted[1] < PROBE_SECONDS:
            return
        try:
            await rpc.call(address, "GetTask", {"id": "hermesbridge-probe"}, wire.Task)
        except rpc.RpcRefusal as refusal:
            if refusal.number is None:
                raise
        self._accepted = (tried, time.monotonic())


async def _send_until_cancelled(address: AgentAddress, task: Task, request: wire.SendRequest, claim: Claim) -> Outcome:
    # A profile that runs as a subprocess names its task only at the end, so until then a cancel can only hang up.

    async def give_up() -> Outcome:
        await queries.wait(task, None, lambda now: now.cancel_requested)
        await asyncio.sleep(ID_SECONDS)
        return await asyncio.shield(sending) if task.hermes_id else Outcome(State.CANCELED)

    sending = asyncio.ensure_future(_send(address, task, request, claim))
    giving_up = asyncio.ensure_future(give_up())
    try:
        await asyncio.wait((sending, giving_up), return_when=asyncio.FIRST_COMPLETED)
        return sending.result() if sending.done() else giving_up.result()
    finally:
        sending.cancel()
        giving_up.cancel()
        await asyncio.gather(sending, giving_up, return_exceptions=True)


async def _send(address: AgentAddress, task: Task, request: wire.SendRequest, claim: Claim) -> Outcome:
    try:
        if outcome := await _listen(address, task, "SendStreamingMessage", request.as_json(), claim):
            return outcome
        problem = BridgeError("a2a_transport_ambiguous", "Hermes's answer ended before it named this task.")
    except rpc.RpcRefusal as refusal:
        if task.state == State.SUBMITTED and refusal.code == "a2a_auth":
            raise NotTaken(
                refusal.code, refusal.cause, refusal.remedy, expected_back=hermes_http.has_answered(address.url)
            ) from None
        if task.state == State.SUBMITTED:
            return Outcome.failure(refusal)
        problem = refusal
    except rpc.UnclearReply as error:
        problem = error
    return await _rejoin(task) if task.hermes_id else Outcome.unknown(problem.message, problem.code)


async def _listen(
    address: AgentAddress, task: Task, method: str, params: dict[str, Any], claim: Claim | None = None
) -> Outcome | None:
    reply = AgentReply()
    async with aclosing(rpc.stream(address, method, params, claim)) as agent_events:
        async for event in agent_events:
            reply.take(event)
            outcome = reply.outcome()
            is_accepted = reply.task_id or outcome
            if task.state == State.SUBMITTED and is_accepted:
                await failures.persist(transitions.record_acceptance, task, reply.task_id)
            if outcome:
                return outcome
            progress = events.progress_of(task)
            text, reported = reply.text, progress.text if progress else ""
            if len(text) > len(reported) and text.startswith(reported):
                events.report_progress(task, more_text=text[len(reported) :])
    return None


async def _rejoin(task: Task) -> Outcome:
    """Follow a task whose own stream is gone. A subscription costs one call of the rate limit, however long it is."""
    heard, asked = time.monotonic(), {"id": task.hermes_id}
    while time.monotonic() - heard < SILENCE_SECONDS:
        try:
            address = await rpc.locate(task.conversation.profile)
            rpc.spend_look()
            if outcome := AgentReply.of(await rpc.call(address, "GetTask", asked, wire.Task)).outcome():
                return outcome
            with suppress(BridgeError):
                rpc.spend_look()
                if outcome := await _listen(address, task, "SubscribeToTask", asked):
                    return outcome
            heard = time.monotonic()
        except rpc.RpcRefusal as refusal:
            if refusal.number == Code.TASK_NOT_FOUND:
                return Outcome.gone("Hermes no longer knows this task; it has restarted.")
            return Outcome.unknown(refusal.message)
        except BridgeError as error:
            if isinstance(error, NotTaken) and error.busy:
                heard = time.monotonic()
        await asyncio.sleep(POLL_SECONDS)
    return Outcome.gone("Hermes stopped answering during this task.")
