"""Following a run to its end: on its event stream, which can be read only once, and then by polling."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx

from a2a import non_answers
from a2a.approvals import desks
from a2a.backends.runs import questions, transcript
from a2a.backends.runs.gateway import GatewayApi
from a2a.ledger import news, queries
from a2a.ledger.moves import NotTaken, Outcome
from a2a.models import Kind, Task
from a2a.states import State
from hermesbridge import threads
from hermesbridge.errors import BridgeError
from hermesbridge.text import clip

POLL_SECONDS = 1
SILENCE_SECONDS = 10
"""How long a gateway may be out of reach before its runs count as unknown."""
CHECK_SECONDS = 5

LIVE_STATUSES = ("queued", "running", "waiting_for_approval", "stopping")
_USAGE = ("input_tokens", "output_tokens", "total_tokens")


def path_of(task: Task) -> str:
    return f"/v1/runs/{quote(task.hermes_id, safe='')}"


def may_ask(task: Task) -> bool:
    """Whether its sender can answer a question."""
    return task.kind in (Kind.CHAT, Kind.A2A)


async def follow(api: GatewayApi, task: Task, *, stream: bool) -> Outcome:
    with desks.desk_for(task, partial(_send_choice, api, task)) as desk:
        outcome = await _stream(api, task, desk) if stream else None
        if outcome is None:
            news.report_progress(task, tool="")
            await desk.lose_stream()
            outcome = await _poll(api, task, desk)
    # A gateway that is shutting down calls its runs cancelled, and their turns go on to the end all the same.
    if outcome.state == State.CANCELED and not (await threads.database(queries.fresh, task)).cancel_requested:
        return Outcome.unknown("Hermes let go of this run unasked; its gateway is probably shutting down.")
    return await checked(api, task, outcome)


async def checked(api: GatewayApi, task: Task, outcome: Outcome) -> Outcome:
    """Only the transcript tells half a turn from a whole one. Where it cannot be read, the run is believed."""
    rows = None
    if outcome.state == State.COMPLETED:
        with suppress(BridgeError, TimeoutError):
            async with asyncio.timeout(CHECK_SECONDS):
                rows = (await api.get(f"/api/sessions/{task.conversation.session_id}/messages")).body.get("data")
    if isinstance(rows, list) and (why := transcript.why_cut_short([row for row in rows if isinstance(row, dict)])):
        message = f"The result is unfinished. Hermes stopped because {why}"
        return replace(outcome, state=State.FAILED, error_code="hermes_failed", error_message=message)
    return outcome


def ending(task: Task, status: object, run: dict[str, Any]) -> Outcome | None:
    counts = run["usage"] if isinstance(run.get("usage"), dict) else {}
    usage = {name: counts[name] for name in _USAGE if isinstance(counts.get(name), int)} or None
    if status == "completed":
        return answered(task, str(run.get("output") or ""), usage)
    if status == "failed":
        message = f"Hermes failed: {run.get('error') or 'no reason given'}"
        return Outcome(State.FAILED, error_code="hermes_failed", error_message=message, usage=usage)
    return Outcome(State.CANCELED, stopped=True) if status == "cancelled" else None


def answered(task: Task, reply: str, usage: dict[str, Any] | None = None) -> Outcome:
    if non_answers.is_placeholder(reply):
        return Outcome(State.FAILED, reply, "hermes_failed", non_answers.explain(reply), usage)
    if may_ask(task) and (question := questions.question_in(reply)) is not None:
        return Outcome(State.INPUT_REQUIRED, question, usage=usage)
    return Outcome(State.COMPLETED, reply, usage=usage)


async def _stream(api: GatewayApi, task: Task, desk: desks.Desk) -> Outcome | None:
    unmarked = questions.MarkFilter()
    async with aclosing(api.events(task.hermes_id)) as events:
        async for event in events:
            name = str(event.get("event"))
            if name == "message.delta":
                text = str(event.get("delta") or "")
                news.report_progress(task, more_text=unmarked.feed(text) if may_ask(task) else text)
            elif name in ("tool.started", "tool.completed"):
                unmarked = questions.MarkFilter()
                news.report_progress(task, tool=clip(str(event.get("tool")), 100) if name == "tool.started" else "")
            elif name.startswith("run.") and (outcome := ending(task, name.removeprefix("run."), event)):
                return outcome
            await desk.hear(event)
    return None


async def _poll(api: GatewayApi, task: Task, desk: desks.Desk) -> Outcome:
    heard = time.monotonic()
    while time.monotonic() - heard < SILENCE_SECONDS:
        with suppress(NotTaken):
            answer = await api.get(path_of(task))
            status = answer.body.get("status")
            if answer.status == 404:
                return Outcome.unknown("Hermes no longer knows this run; its gateway has probably restarted.")
            if answer.status == 200 and (outcome := ending(task, status, answer.body)):
                return outcome
            if answer.status == 200 and status in LIVE_STATUSES:
                heard = time.monotonic()
                await desk.polled(_waiting_since(answer.body))
        await asyncio.sleep(POLL_SECONDS)
    return Outcome.unknown("Hermes's gateway stopped answering during this task.")


def _waiting_since(run: dict[str, Any]) -> float | None:
    # The status alone would not do: it stays after a request has lapsed.
    waiting = run.get("status") == "waiting_for_approval" and run.get("last_event") == "approval.request"
    since = run.get("updated_at")
    return since if waiting and isinstance(since, int | float) and 0 < since <= time.time() else None


async def _send_choice(api: GatewayApi, task: Task, choice: str) -> bool:
    try:
        answer = await api.request("POST", f"{path_of(task)}/approval", {"choice": choice})
    except httpx.HTTPError:
        message = "The connection failed, so Hermes may or may not have the answer. Do not repeat it; watch the task."
        raise BridgeError("a2a_transport_ambiguous", message, status=503) from None
    if answer.status not in (200, 404, 409):
        raise answer.refusal()
    return answer.status == 200
