"""Following a run to its end: on its event stream, and by polling once that has broken."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx
from django.db import DatabaseError

from a2a import grants, hermes_markers
from a2a.gateway import approval_tracker, transcript
from a2a.gateway.client import GatewayApi
from a2a.ledger import events, kinds, queries, transitions
from a2a.ledger.states import NotTaken, Outcome, State
from a2a.models import Task
from a2a.task_tools.turns import Witness
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.hermes.features import ApiFeatures, run_is_whole
from hermesbridge.lib.text import clip
from hermesbridge.storage import failures

logger = logging.getLogger(__name__)

POLL_SECONDS = 1
SILENCE_SECONDS = 10
"""How long a gateway may be out of reach before its runs count as unknown."""
CHECK_SECONDS = 5
EMPTY_STREAMS = 3
"""After this many in a row, Hermes is taken to have dropped the run's events."""
LIVE_STATUSES = ("queued", "running", "waiting_for_approval", "stopping")
_USAGE = ("input_tokens", "output_tokens", "total_tokens")


def path_of(task: Task) -> str:
    return f"/v1/runs/{quote(task.hermes_id, safe='')}"


async def follow(api: GatewayApi, task: Task, features: ApiFeatures | None = None) -> Outcome:
    """Follow a run to its end. `features` are given for one that was accepted just now, whose stream is unread."""
    with approval_tracker.track(task, partial(_send_choice, api, task)) as approvals:
        follower = _Follower(api, task, approvals, features)
        outcome = await follower.stream() if features else None
        if outcome is None:
            events.report_progress(task, tool="")
            await approvals.lose_stream()
            outcome = await follower.poll()
    if follower.witness.breach:
        return replace(Outcome.failure(follower.witness.breach), stopped=outcome.stopped)
    # A gateway that is shutting down calls its runs cancelled, and their turns go on to the end all the same.
    if outcome.state == State.CANCELED and not (await pools.database(queries.fresh, task)).cancel_requested:
        return Outcome.unknown("Hermes let go of this run unasked; its gateway is probably shutting down.")
    return outcome if follower.is_vouched_for else await checked(api, task, outcome)


async def checked(api: GatewayApi, task: Task, outcome: Outcome) -> Outcome:
    """Turn the outcome into a failure if the transcript shows only half a turn.

    Where it cannot be read, the run is believed.
    """
    failed_with_result = outcome.state == State.FAILED and outcome.result
    if outcome.state != State.COMPLETED and not failed_with_result:
        return outcome
    try:
        async with asyncio.timeout(CHECK_SECONDS):
            rows = (await api.get(f"/api/sessions/{task.conversation.session_id}/messages")).body.get("data")
    except (BridgeError, TimeoutError) as error:
        logger.info("The result of %s was not held against its transcript: %r", task, error)
        return outcome
    if not isinstance(rows, list):
        return outcome
    if why := transcript.why_cut_short([row for row in rows if isinstance(row, dict)]):
        message = f"The result is unfinished. Hermes stopped because {why}"
        return replace(outcome, state=State.FAILED, error_code="hermes_failed", error_message=message)
    return outcome


def ending(task: Task, status: object, run: dict[str, Any]) -> Outcome | None:
    """Give the outcome of a run that has this status, or None if that is no ending."""
    counts = run["usage"] if isinstance(run.get("usage"), dict) else {}
    usage = {name: counts[name] for name in _USAGE if isinstance(counts.get(name), int)} or None
    if status == "completed":
        return answered(task, str(run.get("output") or ""), usage)
    if status == "failed":
        return Outcome(State.FAILED, str(run.get("output") or ""), "hermes_failed", _why_failed(run), usage)
    if status == "interrupted":
        message = (
            "Hermes's gateway stopped during this task, and will not resume it. "
            "Part of it may have been done, so check before you send it again."
        )
        return Outcome(State.FAILED, error_code="hermes_interrupted", error_message=message)
    return Outcome(State.CANCELED, stopped=True) if status == "cancelled" else None


def answered(task: Task, reply: str, usage: dict[str, Any] | None = None) -> Outcome:
    if hermes_markers.is_placeholder(reply):
        return Outcome(State.FAILED, reply, "hermes_failed", hermes_markers.explain_placeholder(reply), usage)
    question = hermes_markers.question_in(reply) if kinds.of(task.kind).may_ask else None
    if question is not None:
        return Outcome(State.INPUT_REQUIRED, question, usage=usage)
    return Outcome(State.COMPLETED, reply, usage=usage)


def _why_failed(run: dict[str, Any]) -> str:
    reason = str(run.get("turn_exit_reason") or "")
    if reason.startswith("max_iterations_reached") and not run.get("error"):
        return f"The result is unfinished. Hermes stopped because {transcript.NO_STEPS_LEFT}"
    if said := run.get("error") or reason:
        return f"Hermes failed: {said}"
    return "Hermes stopped before it had finished. " + (
        "The result says how far it got." if run.get("output") else "See its gateway's log."
    )


class _Follower:
    def __init__(
        self, api: GatewayApi, task: Task, approvals: approval_tracker.RunApprovals, features: ApiFeatures | None
    ) -> None:
        self._api, self._task, self._approvals, self._features = api, task, approvals, features
        self._unmarked = hermes_markers.MarkFilter()
        self._last_seq: int | None = None
        self._has_spoken = False
        self.witness = Witness(task)
        self.is_vouched_for = False
        """Hermes has said that the turn is whole, so its transcript need not be read."""

    async def stream(self) -> Outcome | None:
        async with aclosing(self._api.events(self._task.hermes_id)) as run_events:
            async for event in run_events:
                await self._show_progress(event)
                name = str(event.get("event"))
                outcome = ending(self._task, name.removeprefix("run."), event) if name.startswith("run.") else None
                if outcome:
                    self.is_vouched_for = run_is_whole(event, has_spoken=self._has_spoken)
                    return outcome
                await self._approvals.hear(await self._with_usable_id(event))
        return None

    async def poll(self) -> Outcome:
        """Follow a run by its status, which decides.

        A reopened stream only shows progress, since some gateways never end one.
        """
        progress = asyncio.create_task(self._resume_stream())
        try:
            return await self._poll()
        finally:
            progress.cancel()
            await asyncio.gather(progress, return_exceptions=True)

    async def _poll(self) -> Outcome:
        heard = time.monotonic()
        while time.monotonic() - heard < SILENCE_SECONDS:
            with suppress(NotTaken):
                answer = await self._api.get(path_of(self._task))
                run, status = answer.body, answer.body.get("status")
                if answer.status == 404:
                    return Outcome.gone("Hermes no longer knows this run; its gateway has probably restarted.")
                outcome = ending(self._task, status, run) if answer.status == 200 else None
                if outcome:
                    return outcome
                if answer.status == 200 and status in LIVE_STATUSES:
                    heard = time.monotonic()
                    request = run["approval"] if isinstance(run.get("approval"), dict) else {}
                    await self._approvals.polled(_waiting_since(run), await self._with_usable_id(request))
            await asyncio.sleep(POLL_SECONDS)
        return Outcome.gone("Hermes's gateway stopped answering during this task.")

    async def _resume_stream(self) -> None:
        empty = 0
        while empty < EMPTY_STREAMS:
            empty += 1
            async with aclosing(self._api.events(self._task.hermes_id, self._last_seq)) as run_events:
                async for event in run_events:
                    if "seq" in event:
                        empty = 0
                        await self._show_progress(event)
            await asyncio.sleep(POLL_SECONDS)

    async def _show_progress(self, event: dict[str, Any]) -> None:
        task, name = self._task, event.get("event")
        if isinstance(event.get("seq"), int):
            self._last_seq = event["seq"]
        if name == "message.delta":
            text = str(event.get("delta") or "")
            if text.strip():
                self._has_spoken = True
            events.report_progress(task, more_text=self._unmarked.feed(text) if kinds.of(task.kind).may_ask else text)
        elif name in ("tool.started", "tool.completed"):
            self._unmarked, self._has_spoken = hermes_markers.MarkFilter(), False
            events.report_progress(task, tool=clip(str(event.get("tool")), 100) if name == "tool.started" else "")
            if grants.is_confined(task) and self.witness.hear(event):
                await failures.persist(transitions.request_cancel, copy(task), "It used a tool that was not reported.")
            await self._record_step(event)

    async def _record_step(self, event: dict[str, Any]) -> None:
        task, tool = self._task, str(event.get("tool"))
        if event["event"] == "tool.started":
            changed = events.start_step(task, tool, str(event.get("preview") or ""), self._last_seq)
        else:
            changed = events.end_step(task, tool, bool(event.get("error")), self._last_seq)
        if changed:
            try:
                await pools.database(events.save_steps, task)
            except DatabaseError as error:
                logger.warning("A step of %s is stored only with its next one: %s", task, error)

    async def _with_usable_id(self, event: dict[str, Any]) -> dict[str, Any]:
        """Add `answer_id` to an event that names an approval request, if Hermes would honour that name in an answer."""
        if not isinstance(request_id := event.get("request_id"), str):
            return event
        self._features = self._features or await self._api.features()
        return event | {"answer_id": request_id[:256] if self._features.answers_approvals_by_id else ""}


def _waiting_since(run: dict[str, Any]) -> float | None:
    # The status alone would not do: it stays after a request has lapsed.
    if run.get("status") != "waiting_for_approval" or run.get("last_event") != "approval.request":
        return None
    since = run.get("updated_at")
    if isinstance(since, int | float) and 0 < since <= time.time():
        return since
    return None


async def _send_choice(api: GatewayApi, task: Task, choice: str, request_id: str) -> bool:
    body = {"choice": choice} | ({"request_id": request_id} if request_id else {})
    try:
        answer = await api.request("POST", f"{path_of(task)}/approval", body)
    except httpx.HTTPError:
        raise BridgeError(
            "a2a_transport_ambiguous",
            "The connection failed, so Hermes may or may not have the answer.",
            "Do not repeat it; watch the task.",
            status=503,
        ) from None
    if answer.status not in (200, 404, 409):
        raise answer.refusal()
    return answer.status == 200
