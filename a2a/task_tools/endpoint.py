"""Where the plugin puts a task's tool calls. Plain ASGI, since a call may wait for minutes and hang up meanwhile."""

import asyncio
from typing import Any

from django.db import DatabaseError
from pydantic import ValidationError

from a2a import grants
from a2a.models import Task
from a2a.task_tools import decision, terms, turns
from a2a.task_tools.call import ToolCall, caller_for
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate import access
from hermesbridge.hermes_plugin.terms import failure
from hermesbridge.lib import network
from hermesbridge.storage import failures
from hermesbridge.web.guard import Receive, Scope, Send, bearer_token, headers_of, refuse, send_json


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    try:
        task_id = terms.task_id_in(bearer_token(headers_of(scope)))
        report = decision.CallReport.model_validate_json(await network.read_request(receive))
    except BridgeError as error:
        return await refuse(send, error)
    except ValidationError:
        return await refuse(send, BridgeError("invalid_request", "This is no tool call.", terms.RECONNECT))
    answering, hung_up = asyncio.ensure_future(_answer(scope, task_id, report)), asyncio.ensure_future(receive())
    try:
        await asyncio.wait((answering, hung_up), return_when=asyncio.FIRST_COMPLETED)
        if answering.done():
            await send_json(send, answering.result())
    finally:
        answering.cancel()
        hung_up.cancel()
        await asyncio.wait((answering, hung_up))
    return None


async def _answer(scope: Scope, task_id: str, report: decision.CallReport) -> dict[str, Any]:
    # Before any wait, so that a task which ends meanwhile ends this very turn.
    turn = turns.of(task_id)
    turn.has_called = True
    turn.reported[report.name] += 1
    try:
        task = await pools.lookups(_still_allowed, task_id)
        if turn.ended.is_set():
            raise access.task_ended()
        if report.arguments is None:
            raise BridgeError("too_large", "This call is over 1 MiB, so nothing ran.", "Do it in parts.", status=413)
        caller = caller_for(task, turn)
        scope["take_share"](caller.id)
        return await decision.answer(ToolCall(task, turn, caller, report.name, report.arguments), report)
    except (BridgeError, DatabaseError) as problem:
        error = failures.explain(problem)
        return {"result": failure(report.name, error.message) | {"code": error.code}}


def _still_allowed(task_id: str) -> Task:
    running = Task.objects.with_hermes().filter(public_id=task_id, cancel_requested=False)
    task = running.select_related("conversation__worker").defer("result", "repeatable_send").first()
    if task is None:
        raise access.task_ended()
    if reason := grants.objection_to(task):
        raise BridgeError("not_allowed", reason, "Do nothing more for this task.", status=403)
    return task
