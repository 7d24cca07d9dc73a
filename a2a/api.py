"""The REST routes for tasks. Each is a `hermes_*` tool under another name, except the stream of events."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from django.http import HttpRequest, StreamingHttpResponse
from ninja import Router

from a2a import grants
from a2a.ledger import events, queries
from a2a.ledger.conversations import Holder
from a2a.mcp.chat import ChatArguments
from a2a.mcp.tasks import CancelArguments, GetArguments, ListArguments, SteerArguments
from a2a.models import Task
from a2a.task_json import task_json
from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools, supervisor
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.gate.arguments import Arguments
from hermesbridge.gate.tools import Result
from hermesbridge.lib.notifier import listening
from hermesbridge.models import Group
from hermesbridge.web.rest import FAILURES, OBJECT, caller_of, in_body, json_body

KEEPALIVE_SECONDS = 15
BATCH_SECONDS = 0.05
"""Text that comes faster than this shares a frame."""

router = Router(tags=["tasks"])


def _properties(arguments: type[Arguments]) -> dict[str, Any]:
    return {name: schema for name, schema in arguments.input_schema()["properties"].items() if name != "task_id"}


def _in_query(arguments: type[Arguments]) -> dict[str, Any]:
    return {"parameters": [{"in": "query", "name": n, "schema": s} for n, s in _properties(arguments).items()]}


@router.post("tasks", response=OBJECT, openapi_extra=in_body(ChatArguments.input_schema()))
async def create_task(request: HttpRequest) -> Result:
    """Give Hermes a task, as `hermes_chat` does."""
    return await calls.call(caller_of(request), "hermes_chat", json_body(request))


@router.get("tasks", response=OBJECT, openapi_extra=_in_query(ListArguments))
async def list_tasks(request: HttpRequest) -> Result:
    """List this client's tasks, newest first."""
    return await calls.call(caller_of(request), "hermes_tasks_list", request.GET.dict())


@router.get("tasks/{task_id}", response=OBJECT, openapi_extra=_in_query(GetArguments))
async def get_task(request: HttpRequest, task_id: str) -> Result:
    """Give a task, with its latest events."""
    return await calls.call(caller_of(request), "hermes_task_get", request.GET.dict() | {"task_id": task_id})


@router.post(
    "tasks/{task_id}/cancel",
    response=OBJECT,
    openapi_extra=in_body({"type": "object", "properties": _properties(CancelArguments)}),
)
async def cancel_task(request: HttpRequest, task_id: str) -> Result:
    """Stop a task."""
    return await _call_on(request, "hermes_task_cancel", task_id)


@router.post(
    "tasks/{task_id}/steer",
    response=OBJECT,
    openapi_extra=in_body({"type": "object", "properties": _properties(SteerArguments), "required": ["message"]}),
)
async def steer_task(request: HttpRequest, task_id: str) -> Result:
    """Correct a task while Hermes works on it."""
    return await _call_on(request, "hermes_task_steer", task_id)


async def _call_on(request: HttpRequest, tool: str, task_id: str) -> Result:
    body = json_body(request)
    return await calls.call(caller_of(request), tool, body | {"task_id": task_id} if isinstance(body, dict) else body)


_EVENT = {
    "type": "object",
    "properties": {"event": {"type": "string"}, "data": {"type": "string", "contentMediaType": "application/json"}},
}


@router.get(
    "tasks/{task_id}/events",
    response={200: None, **FAILURES},
    openapi_extra={"responses": {200: {"content": {"text/event-stream": {"schema": _EVENT}}}}},
)
async def stream_task(request: HttpRequest, task_id: str) -> StreamingHttpResponse:
    """Server-sent events until the task ends: `task` now and at each change, and `progress` with each new text."""
    caller = caller_of(request)
    async with calls.audited_call(caller, "task_events", Group.DELEGATE, subject=task_id):
        grants.require_delegation(caller)
        task = await pools.lookups(queries.find, Holder.of(caller), task_id)
    headers = {"Cache-Control": "no-store"}
    return StreamingHttpResponse(_events(task, caller), content_type="text/event-stream", headers=headers)


async def _events(task: Task, caller: Caller) -> AsyncIterator[str]:
    notifiers, shown_at, tool, text_sent = events.notifiers_of(task), None, "", 0
    with (
        listening(notifiers.changed, notifiers.progressed, supervisor.config_changed) as listener,
        suppress(BridgeError),
    ):
        while True:
            grants.require_still_listening(caller)
            task = await pools.lookups(queries.fresh, task)
            if task.updated_at != shown_at:
                shown_at = task.updated_at
                yield _frame("task", task_json(task))
            if queries.has_ended(task):
                return
            progress = events.progress_of(task) or events.Progress(tool)
            if progress.tool != tool or len(progress.text) > text_sent:
                tool, text = progress.tool, progress.text[text_sent:]
                text_sent += len(text)
                yield _frame("progress", {"tool": tool or None, "text": text})
                await asyncio.sleep(BATCH_SECONDS)
            if not await listener.wait(KEEPALIVE_SECONDS):
                yield ": keepalive\n\n"


def _frame(event: str, data: dict[str, Any]) -> str:
    return f"event: {event}\ndata: {json.dumps(data)}\n\n"
