"""Sending a turn as a run, steering and stopping it, and looking for what became of it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import httpx

from a2a import grants, hermes_http
from a2a.backend_interface import Backend, Claim, Evidence, Turn, cannot_steer
from a2a.gateway import request, stream, transcript
from a2a.gateway.client import GatewayApi, GatewayReply
from a2a.gateway.request import StoredSend
from a2a.ledger import transitions
from a2a.ledger.states import Outcome, State
from a2a.models import Task
from a2a.task_tools import terms
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.hermes.features import ApiFeatures
from hermesbridge.hermes_plugin import resolver
from hermesbridge.hermes_plugin.terms import KEY, RUNS_ROUTE
from hermesbridge.lib.text import digest
from hermesbridge.storage import failures

STARTING_SECONDS = 8
"""A run refuses corrections until its agent is built."""
STEER_AGAIN_SECONDS = 0.2
STOP_AGAIN_SECONDS = 2
SHUTDOWN_SECONDS = 5
"""A gateway that still answers this long after it cancelled a run was not shutting down: the run really stopped."""
_ANSWERED = (State.COMPLETED, State.INPUT_REQUIRED)


class RunsBackend(Backend):
    name = "runs"
    confines = True

    async def prepare(self, task: Task) -> Turn:
        api = GatewayApi(task.conversation.profile)
        await api.require_profile()
        features = await api.features()
        if task.conversation.turn_count == 1:  # The bridge made its session's name, and has sent nothing under it.
            session, answered, has_past = transcript.HermesSession(task.conversation.session_id, []), set[str](), False
        else:
            session = await transcript.read(api, task, whole=not features.loads_history)
            answered, has_past = await pools.database(_past, task)
        if has_past and not session.rows:
            raise BridgeError(
                "context_not_found",
                "Hermes no longer has this conversation's turns.",
                "Close it, or use a new conversation_key.",
                status=404,
            )
        body = await request.body_of(api, task, session, features, answered)
        send = StoredSend(body=body, headers={"X-Hermes-Session-Key": session_key(task)})
        if features.remembers_keys_seconds:
            send = send.keyed(task.public_id, api, features)
        repeatable = send.model_dump() if send.scope else None
        return Turn(partial(_send, api, task, send, features), transcript.end_of(session.rows), repeatable)

    async def resume(self, task: Task) -> Outcome:
        if not task.hermes_id:
            return Outcome.unknown("The bridge stopped while it was sending this task.")
        outcome = await stream.follow(GatewayApi(task.conversation.profile), task)
        if outcome.state == State.OUTCOME_UNKNOWN:
            return outcome
        return replace(outcome, source="hermes_task")

    async def repeat(self, task: Task, may_start: Callable[[], Awaitable[bool]]) -> Outcome:
        api, send = GatewayApi(task.conversation.profile), StoredSend.model_validate(task.repeatable_send)
        features = await api.features()
        if why := send.why_unsafe(api, features):
            return Outcome.unknown(f"The sending of this task was cut, and {why}.")
        if not await may_start() and not await _is_in_transcript(api, task):
            raise BridgeError("a2a_transport_ambiguous", "The sending of this task was cut.")
        try:
            answer = await _post(api, task, send)
        except httpx.HTTPError:
            raise BridgeError("a2a_transport_ambiguous", "The connection to Hermes keeps failing.") from None
        if answer.status in (401, 429) or answer.status >= 500:
            raise answer.refusal()
        return await _follow_if_accepted(api, task, answer, features)

    async def stop(self, task: Task) -> Outcome | None:
        """Ask until the run has ended, since a stop that comes just as its turn begins can be missed."""
        api = GatewayApi(task.conversation.profile)
        while True:
            try:
                answer = await api.request("POST", f"{stream.path_of(task)}/stop")
            except httpx.HTTPError:
                raise BridgeError("a2a_transport_ambiguous", "The connection to Hermes failed.") from None
            if answer.status == 404 or stream.ending(task, answer.body.get("status"), answer.body):
                return None
            if answer.status != 200:
                raise answer.refusal()
            await asyncio.sleep(STOP_AGAIN_SECONDS)

    async def require_steering(self, task: Task) -> None:
        if not (await GatewayApi(task.conversation.profile).features()).takes_corrections:
            raise cannot_steer("This Hermes cannot be steered while it works. That came with Hermes 0.20.")

    async def steer(self, task: Task, message: str) -> bool:
        return await _send_correction(GatewayApi(task.conversation.profile), task, message)

    async def find_corrections(self, task: Task, messages: list[str]) -> dict[str, bool]:
        # The run's own `pending_steer` would not do: a stopped run has none, though it drops what it has not read.
        session = await transcript.read(GatewayApi(task.conversation.profile), task, whole=True, compacted=True)
        rows = transcript.between(session.rows, task.transcript_mark or 0, None)
        return {message: transcript.has_correction(rows, message) for message in messages} if rows else {}

    async def recover(self, task: Task) -> Evidence:
        # Hermes has no list of runs, so after the id comes the transcript.
        api = GatewayApi(task.conversation.profile)
        if task.hermes_id:
            answer = await api.get(stream.path_of(task))
            if answer.status == 200:
                evidence = _evidence_in(task, answer.body)
                # While it holds its conversation, the transcript's last turn is still its own.
                if evidence.outcome and task.held_until:
                    return replace(evidence, outcome=await stream.checked(api, task, evidence.outcome))
                return evidence
            if answer.status != 404:
                raise answer.refusal()
        rows = (await transcript.read(api, task)).rows
        reply = transcript.sole_answer(
            await pools.database(_own_rows, task, rows), lambda prompt: digest(prompt) == task.prompt_hash
        )
        found = replace(stream.answered(task, reply), source="transcript") if reply else None
        return Evidence(found, active_at=transcript.last_written(rows))

    async def describe(self) -> dict[str, Any]:
        api = GatewayApi()
        # /health needs no key, so it alone would not show that ours works.
        health, models = await api.get("/health"), await api.get("/v1/models")
        if models.status != 200:
            raise models.refusal()
        return {"endpoint": api.endpoint, "health": health.body, "agent_card": None}


def session_key(task: Task) -> str:
    return resolver.session_key(task.conversation.session_id, terms.peer_of(task))


def _past(task: Task) -> tuple[set[str], bool]:
    """Give the hashes of the prompts that were always answered, and whether Hermes must have a transcript."""
    conversation = task.conversation
    sent = conversation.tasks.filter(transcript_mark__isnull=False).values_list("prompt_hash", flat=True)
    answered = set(sent.filter(state__in=_ANSWERED))
    some_forgotten = conversation.turn_count > conversation.tasks.count()
    may_have_answered = some_forgotten and conversation.backend
    has_past = bool(answered or may_have_answered)
    return answered - set(sent.exclude(state__in=_ANSWERED)), has_past


async def _send(api: GatewayApi, task: Task, send: StoredSend, features: ApiFeatures, claim: Claim) -> Outcome:
    try:
        answer = await _post(api, task, send, claim)
    except httpx.HTTPError as error:
        code = "a2a_timeout" if isinstance(error, httpx.TimeoutException) else "a2a_transport_ambiguous"
        return Outcome.unknown("The connection to Hermes failed while this task was being sent.", code)
    if answer.status in (*hermes_http.BUSY, 401):
        raise answer.refusal()
    fault = answer.plugin_fault()
    if fault and grants.is_confined(task):
        return Outcome.failure(fault)
    # A conflict means that Hermes already has a run with this key.
    if 300 <= answer.status < 500 and answer.status != 409:
        return Outcome.failure(answer.refusal())
    return await _follow_if_accepted(api, task, answer, features)


async def _post(api: GatewayApi, task: Task, send: StoredSend, claim: Claim | None = None) -> GatewayReply:
    """Start the run through the plugin. Only an unconfined task can do without that."""
    if KEY in send.body:
        answer = await api.request("POST", RUNS_ROUTE, send.body, send.headers, claim)
        if grants.is_confined(task) or not answer.plugin_fault():
            return answer
        claim = None
    return await api.request("POST", "/v1/runs", send.body, send.headers, claim)


async def _follow_if_accepted(api: GatewayApi, task: Task, answer: GatewayReply, features: ApiFeatures) -> Outcome:
    run_id = answer.body.get("run_id")
    if not run_id or not isinstance(run_id, str):
        return Outcome.unknown(f"Hermes answered HTTP {answer.status} with no run id.")
    if task.project_path:
        task.project_entered = answer.body.get("entered") is True
    await failures.persist(transitions.record_acceptance, task, run_id)
    return await stream.follow(api, task, features)


async def _is_in_transcript(api: GatewayApi, task: Task) -> bool:
    rows = transcript.between((await transcript.read(api, task)).rows, task.transcript_mark or 0, None)
    return any(digest(turn.prompt) == task.prompt_hash for turn in transcript.turns(rows))


async def _send_correction(api: GatewayApi, task: Task, message: str) -> bool:
    """Send a correction to a run. Only a refusal that leaves no doubt is followed by another try."""
    deadline = time.monotonic() + STARTING_SECONDS
    while True:
        try:
            answer = await api.request("POST", f"{stream.path_of(task)}/steer", {"input": message})
        except httpx.HTTPError:
            raise BridgeError("a2a_transport_ambiguous", "The connection to Hermes failed.") from None
        if answer.status >= 500:
            raise answer.refusal()
        if answer.status != 409 or time.monotonic() > deadline:
            return answer.status == 200
        if (await api.get(stream.path_of(task))).body.get("status") not in ("queued", "running"):
            return False
        await asyncio.sleep(STEER_AGAIN_SECONDS)


def _evidence_in(task: Task, run: dict[str, Any]) -> Evidence:
    outcome = stream.ending(task, run.get("status"), run)
    if outcome is None:
        return Evidence(running=run.get("status") in stream.LIVE_STATUSES)
    at = run.get("updated_at")
    just_now = isinstance(at, int | float) and time.time() - at < SHUTDOWN_SECONDS
    stopped_unasked = outcome.state == State.CANCELED and not task.cancel_requested
    if stopped_unasked and just_now:
        return Evidence()
    return Evidence(replace(outcome, source="hermes_task"))


def _own_rows(task: Task, rows: list[transcript.TranscriptRow]) -> list[transcript.TranscriptRow]:
    """Keep the rows from between this task's sending and the next one's, unless another run may have written them."""
    siblings = task.conversation.tasks.filter(transcript_mark__isnull=False)
    unstoppable = siblings.filter(state=State.CANCELED, computation_stopped=False, hermes_id="", pk__lt=task.pk)
    if task.transcript_mark is None or unstoppable.filter(updated_at__gt=task.created_at - transitions.QUIET).exists():
        return []
    next_mark = siblings.filter(pk__gt=task.pk).order_by("id").values_list("transcript_mark", flat=True).first()
    return transcript.between(rows, task.transcript_mark, next_mark)
