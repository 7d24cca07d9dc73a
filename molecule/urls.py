"""The routes of Molecule's own port. None is on the bridge's."""

from django.http import HttpRequest
from django.urls import path
from ninja import NinjaAPI

from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.web.rest import json_body, report_failure
from molecule import callbacks, inbox, listener, wire

api = NinjaAPI(urls_namespace="molecule", openapi_url=None, docs_url=None)
api.add_exception_handler(BridgeError, report_failure)


@api.get("health")
async def health(request: HttpRequest) -> dict[str, bool]:
    return {"ok": True}


@api.post("inbound")
async def inbound(request: HttpRequest) -> dict[str, bool]:
    async with calls.audited_call(listener.RUNTIME, listener.ROUTE, writes=True) as entry:
        message = wire.parse(json_body(request))
        entry.subject = f"chat {message.chat_id}, message {message.message_id or '(no id)'}, from {message.sender}"
        task = await pools.database(inbox.accept, message, await pools.quick(callbacks.CallbackPolicy))
        entry.subject += f": {task}" if task else ": a repeat"
        if task:
            entry.links["bridge_task_id"] = task.public_id
    return {"ok": True, "queued": True}


urlpatterns = [path("a2a/", api.urls)]
