"""The outermost layer: decides who may reach which route, before any route sees the request."""

import json
import re
from collections.abc import Awaitable, Callable, MutableMapping
from dataclasses import replace
from typing import Any

from django.db import DatabaseError

from hermesbridge.auth import clients
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.gate import audit
from hermesbridge.lib import network
from hermesbridge.models import bridge_settings
from hermesbridge.storage import failures
from hermesbridge.web.route_policies import RoutePolicy, policies

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]

_STATIC_FILE = re.compile(r"(/\w[\w.-]*)+")
# A tunnel connects from loopback, and may rewrite Host. These give it away.
_FORWARDING_HEADERS = frozenset(
    {"forwarded", "via", "x-real-ip", "x-original-host", "cf-connecting-ip", "cf-ray", "true-client-ip"}
)


class Guard:
    """Adds to the scope: `caller`, `tunnelled`, `from_worker`, and `token_prefix` (`/TOKEN`, or empty)."""

    def __init__(self, application: Application) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            admitted = _admit(scope)
        except (BridgeError, DatabaseError) as error:
            await refuse(send, error)
        else:
            await self._application(admitted, receive, send)


def not_found() -> BridgeError:
    return BridgeError("not_found", "Nothing is here.", "Check the address, and the token if it holds one.", status=404)


def headers_of(scope: Scope) -> dict[str, str]:
    """A repeated header is joined, so that it matches no single host, origin or token."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def is_forwarded(headers: dict[str, str]) -> bool:
    return any(name in _FORWARDING_HEADERS or name.startswith("x-forwarded-") for name in headers)


def refuse_foreign_pages(headers: dict[str, str]) -> None:
    if "origin" in headers and not network.is_loopback_url(headers["origin"]):
        raise BridgeError("wrong_origin", "Web pages from other machines may not call the bridge.", status=403)


async def refuse(send: Send, problem: BridgeError | DatabaseError) -> None:
    error = failures.explain(problem)
    body = json.dumps(error.as_json()).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if error.status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": error.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _admit(scope: Scope) -> Scope:
    headers = headers_of(scope)
    tunnelled = _check_source(scope, headers)
    policy, path, path_token = _locate(scope["path"])
    caller = _identify(policy, path_token, headers, tunnelled)
    if tunnelled and not policy.through_tunnel:
        raise BridgeError("local_only", "This is not served through a tunnel.", "Open it on the machine.", status=403)
    if policy.needs_token and caller is None:
        remedy = "Send a client's token as `Authorization: Bearer TOKEN`. Through a tunnel, the client must be remote."
        raise BridgeError("unauthorized", remedy, status=401)
    if policy.path == "/admin/" and scope["method"] not in ("GET", "HEAD"):
        _check_exact_origin(headers)
    # `doctor` borrows a client's token for its handshake, and must not make that client look connected.
    if caller and (tunnelled or headers.get("user-agent") != network.DOCTOR_USER_AGENT):
        audit.seen(caller.id)
    return {
        **scope,
        "path": path,
        "raw_path": path.encode() if path_token else scope.get("raw_path"),
        "root_path": "",
        "caller": caller,
        "tunnelled": tunnelled,
        "token_prefix": f"/{path_token}" if path_token else "",
        "from_worker": headers.get("x-hermes-chatbridge-worker") == "1",
    }


def _check_source(scope: Scope, headers: dict[str, str]) -> bool:
    """Refuse strangers, and say whether the request came through a tunnel."""
    if not network.is_loopback((scope.get("client") or [None])[0]):
        raise BridgeError("local_only", "The bridge answers only on its own machine.", status=403)
    authority = headers.get("host", "")
    host = None if set(authority) & set("/?#") else network.host_of(f"http://{authority}")
    local = network.is_loopback(host)
    if not local and (not host or host != bridge_settings().tunnel_host):
        raise BridgeError(
            "wrong_host",
            "This host name is not the bridge's.",
            "If it is your tunnel's, set `tunnel_host` to it.",
            status=421,
        )
    refuse_foreign_pages(headers)
    return not local or is_forwarded(headers)


def _locate(path: str) -> tuple[RoutePolicy, str, str]:
    """The policy, the path without a token, and the token."""
    token, _, rest = path[1:].partition("/")
    if path.startswith("/static/") and not _STATIC_FILE.fullmatch(path):  # Django fails on one that leads out.
        raise not_found()
    for policy in policies:
        if policy.holds(path):
            return policy, policy.path if policy.token_in_path else path, ""
    for policy in policies:
        if policy.token_in_path and token and policy.holds(f"/{rest}"):
            return policy, policy.path, token
    raise not_found()


def _identify(policy: RoutePolicy, path_token: str, headers: dict[str, str], tunnelled: bool) -> Caller | None:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    token = path_token or (bearer.strip() if scheme.lower() == "bearer" and policy.needs_token else "")
    caller = clients.authenticate(token) if token else None
    if caller and tunnelled:
        caller = replace(caller, tunnelled=True) if caller.remote else None
    if path_token and caller is None:
        raise not_found()
    return caller


def _check_exact_origin(headers: dict[str, str]) -> None:
    """Any other program on this machine can serve a page, and the browser sends it the same cookies."""
    own = f"http://{headers['host']}"
    if headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise BridgeError("wrong_origin", "Only the admin's own pages may change anything here.", status=403)
