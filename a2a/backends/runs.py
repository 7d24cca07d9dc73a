"""The `runs` backend: a turn is a run on Hermes's gateway API."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx

from a2a.backends import transcript
from a2a.backends.base import Evidence, Turn
from a2a.backends.gateway import GatewayApi
from a2a.backends.session_key import session_key
from a2a.ledger import moves, news
from a2a.ledger.moves import NotTaken, Outcome
from a2a.models import Task
from a2a.states import State
from hermesbridge import threads
from hermesbridge.errors import BridgeError
from hermesbridge.text import clip

POLL_SECONDS = 1
SILENCE_SECONDS = 10
"""How long a gateway may be out of reach before its runs count as unknown."""


class RunsBackend:
    name = "runs"

    async def prepare(self, task: Task) -> Turn:
        api = GatewayApi(task.conversation.profile)
        await api.require_profile()
        rows = await _transcript(api, task)
        # A run only writes to its session: earlier turns reach the model only if they are sent along.
        body = {
            "input": task.prompt,
            "session_id": task.conversation.session_id,
            "conversation_history": transcript.history(rows),
            "instructions": task.instructions or None,
        }
        headers = {"X-Hermes-Session-Key": session_key(task)}
        mark = max((row["id"] for row in rows if isinstance(row.get("id"), int)), default=0)
        return Turn(partial(_send, api, task, body, headers), mark)

    async def resume(self, task: Task) -> Outcome:
        if not task.hermes_id:
            return Outcome.unknown("The bridge stopped while it was sending this task.")
        return await _poll(GatewayApi(task.conversation.profile), task)

    async def stop(self, task: Task) -> Outcome | None:
        with suppress(httpx.HTTPError):
            await GatewayApi(task.conversation.profile).request("POST", f"{_run_path(task)}/stop")
        return None

    async def recover(self, task: Task) -> Evidence:
        if not task.hermes_id:
            return Evidence()
        answer = await GatewayApi(task.conversation.profile).get(_run_path(task))
        outcome = _ending(str(answer.body.get("status")), answer.body)
        return Evidence(outcome and replace(outcome, source="hermes_task"), answer.status == 200 and not outcome)

    async def describe(self) -> dict[str, Any]:
        api = GatewayApi()
        # /health needs no key, so it alone would not show that ours works.
        health, models = await api.get("/health"), await api.get("/v1/models")
        if models.status != 200:
            raise models.refusal()
        return {"endpoint": api.endpoint, "health": health.body, "agent_card": None}


async def _transcript(api: GatewayApi, task: Task) -> list[dict[str, Any]]:
    answer = await api.get(f"/api/sessions/{task.conversation.session_id}/messages")
    rows = answer.body.get("data")
    if answer.status == 200 and isinstance(rows, list):
        return [row for row in rows if isinstance(row, dict)]
    if answer.status != 404:
        raise answer.refusal()
    if await threads.database(task.conversation.tasks.filter(state=State.COMPLETED).exists):
        message = "Hermes no longer has this conversation's earlier turns. Begin another with a new conversation_key."
        raise BridgeError("context_not_found", message, status=404)
    return []


async def _send(api: GatewayApi, task: Task, body: dict[str, Any], headers: dict[str, str]) -> Outcome:
    try:
        answer = await api.request("POST", "/v1/runs", body, headers)
    except httpx.HTTPError as error:
        code = "a2a_timeout" if isinstance(error, httpx.TimeoutException) else "a2a_transport_ambiguous"
        return Outcome.unknown("The connection to Hermes failed while this task was being sent.", code)
    if answer.status in (429, 503):
        raise answer.refusal()
    if 300 <= answer.status < 500:
        return Outcome.failure(answer.refusal())
    run_id = answer.body.get("run_id")
    if not run_id or not isinstance(run_id, str):
        return Outcome.unknown(f"Hermes answered HTTP {answer.status} with no run id.")
    await threads.database(moves.record_acceptance, task, run_id)
    return await _stream(api, task) or await _poll(api, task)


async def _stream(api: GatewayApi, task: Task) -> Outcome | None:
    async with aclosing(api.events(task.hermes_id)) as events:
        async for event in events:
            name = str(event.get("event"))
            if name == "message.delta":
                news.report_progress(task, more_text=str(event.get("delta") or ""))
            elif name in ("tool.started", "tool.completed"):
                news.report_progress(task, tool=clip(str(event.get("tool")), 100) if name == "tool.started" else "")
            elif name.startswith("run.") and (outcome := _ending(name.removeprefix("run."), event)):
                return outcome
    return None


async def _poll(api: GatewayApi, task: Task) -> Outcome:
    heard = time.monotonic()
    while time.monotonic() - heard < SILENCE_SECONDS:
        with suppress(NotTaken):
            answer = await api.get(_run_path(task))
            if answer.status == 404:
                return Outcome.unknown("Hermes no longer knows this run; its gateway has probably restarted.")
            if answer.status == 200:
                if outcome := _ending(str(answer.body.get("status")), answer.body):
                    return outcome
                heard = time.monotonic()
        await asyncio.sleep(POLL_SECONDS)
    return Outcome.unknown("Hermes's gateway stopped answering during this task.")


def _ending(status: str, run: dict[str, Any]) -> Outcome | None:
    usage = run["usage"] if isinstance(run.get("usage"), dict) else None
    if status == "completed":
        return Outcome(State.COMPLETED, str(run.get("output") or ""), usage=usage)
    if status == "failed":
        message = f"Hermes failed: {run.get('error') or 'no reason given'}"
        return Outcome(State.FAILED, error_code="hermes_failed", error_message=message, usage=usage)
    return Outcome(State.CANCELED, stopped=True) if status == "cancelled" else None


def _run_path(task: Task) -> str:
    return f"/v1/runs/{quote(task.hermes_id, safe='')}"
