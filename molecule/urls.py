"""The routes of Molecule's own port. None is on the bridge's."""

import hashlib
import hmac
import time
from collections import deque

from django.http import HttpRequest
from django.urls import path
from ninja import NinjaAPI

from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate import audit, calls
from hermesbridge.web.rest import json_body
from hermesbridge.web.rest_root import report_failure
from molecule import callbacks, inbox, wire
from molecule.models import molecule_settings

MAX_REFUSALS_NOTED_A_MINUTE = 60
"""This limit keeps a stranger from pushing the audit trail's other records out."""

_refusals: deque[float] = deque(maxlen=MAX_REFUSALS_NOTED_A_MINUTE)
_RUNTIME = Caller(0, "molecule", frozenset(), read_only=True, remote=False, soft_errors=False)
_ROUTE = "a2a/inbound"

api = NinjaAPI(urls_namespace="molecule", openapi_url=None, docs_url=None)
api.add_exception_handler(BridgeError, report_failure)


@api.get("health")
async def health(request: HttpRequest) -> dict[str, bool]:
    return {"ok": True}


@api.post("inbound")
async def inbound(request: HttpRequest) -> dict[str, bool]:
    _check_secret(request.headers.get(wire.SECRET_HEADER, ""))
    async with calls.audited_call(_RUNTIME, _ROUTE, writes=True) as entry:
        message = wire.parse(json_body(request))
        entry.subject = f"chat {message.chat_id}, message {message.message_id or '(no id)'}, from {message.sender}"
        task = await pools.database(inbox.accept, message, await pools.quick(callbacks.Policy))
        entry.subject += f": {task}" if task else ": a repeat"
        if task:
            entry.links["bridge_task_id"] = task.public_id
    return {"ok": True, "queued": True}


def _check_secret(given: str) -> None:
    secret = molecule_settings().molecule_secret
    # Digests, so that the time taken does not show the secret's length either.
    if secret and not hmac.compare_digest(_digest(given), _digest(secret)):
        _note_refusal()
        remedy = f"Send the owner's molecule_secret as {wire.SECRET_HEADER}."
        raise BridgeError("unauthorized", "The secret is missing or wrong.", remedy, status=401)


def _note_refusal() -> None:
    now = time.monotonic()
    if len(_refusals) < MAX_REFUSALS_NOTED_A_MINUTE or now - _refusals[0] > 60:
        _refusals.append(now)
        audit.note(_RUNTIME.name, _ROUTE, "", "unauthorized", 0)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


urlpatterns = [path("a2a/", api.urls)]
