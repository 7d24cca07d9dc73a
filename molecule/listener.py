"""Molecule's own port: its two routes, who may reach them, and the secret that comes with each message."""

import hashlib
import hmac
import time
from collections import deque
from typing import Any

from django.core.handlers.asgi import ASGIHandler, ASGIRequest
from django.db import DatabaseError

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate import audit
from hermesbridge.lib import network
from hermesbridge.web import guard
from hermesbridge.web.extra_ports import Address, ExtraPort
from hermesbridge.web.guard import Receive, Scope, Send
from molecule import wire
from molecule.models import molecule_settings

MAX_REFUSALS_NOTED_A_MINUTE = 60
"""This limit keeps a stranger from pushing the audit trail's other records out."""

_refusals: deque[float] = deque(maxlen=MAX_REFUSALS_NOTED_A_MINUTE)
RUNTIME = Caller(0, "molecule", frozenset(), read_only=True, remote=False, soft_errors=False)
ROUTE = "a2a/inbound"

_PATHS = ("/a2a/inbound", "/a2a/health")


def check(given: str) -> None:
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
        audit.note(RUNTIME.name, ROUTE, "", "unauthorized", 0)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


class _MoleculeRequest(ASGIRequest):
    urlconf = "molecule.urls"


class _Handler(ASGIHandler):
    request_class = _MoleculeRequest


_django: Any = _Handler()


def address() -> Address | None:
    settings = molecule_settings()
    host = "127.0.0.1" if settings.molecule_host == "localhost" else settings.molecule_host
    return Address(host, settings.molecule_port) if settings.is_serving else None


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    try:
        _admit(scope)
    except (BridgeError, DatabaseError) as error:
        await guard.refuse(send, error)
        return
    # Django refuses some names that containers have, and nothing behind this reads the Host.
    headers = [(name, value) for name, value in scope["headers"] if name != b"host"]
    await _django({**scope, "headers": [*headers, (b"host", b"localhost")]}, receive, send)


def _admit(scope: Scope) -> None:
    settings, headers = molecule_settings(), guard.headers_of(scope)
    if not settings.is_serving or scope["path"] not in _PATHS:
        raise BridgeError("not_found", f"Only {' and '.join(_PATHS)} are here, while Molecule is on.", status=404)
    guard.refuse_foreign_pages(headers)
    if settings.molecule_secret:
        if (scope["method"], scope["path"]) == ("POST", f"/{ROUTE}"):
            check(headers.get(wire.SECRET_HEADER.lower(), ""))
        return
    remedy = "Until molecule_secret is set, only a direct call on this machine is taken."
    if not network.is_loopback((scope.get("client") or [None])[0]) or guard.is_forwarded(headers):
        raise BridgeError("local_only", remedy, status=403)
    if not network.is_loopback_url(f"http://{headers.get('host', '')}"):
        raise BridgeError("wrong_host", "This host name is not loopback.", remedy, status=421)


PORT = ExtraPort("Molecule", address, application, _admit, "admin:molecule_moleculesettings_changelist")
