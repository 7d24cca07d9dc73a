"""The outermost layer: decides who may reach which route, before any route sees the request."""

import json
import re
from collections.abc import Awaitable, Callable, Hashable, MutableMapping
from dataclasses import replace
from typing import Any

from django.db import DatabaseError

from hermesbridge import hooks
from hermesbridge.auth import clients
from hermesbridge.auth.clients import Caller
from hermesbridge.auth.oauth import discovery, grants
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.gate import audit
from hermesbridge.lib import network, worker_calls
from hermesbridge.models import Group, bridge_settings
from hermesbridge.storage import failures
from hermesbridge.web.connections import TUNNEL
from hermesbridge.web.routes import RoutePolicy

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]

_STATIC_FILE = re.compile(r"(/\w[\w.-]*)+")
# A tunnel connects from loopback, and may rewrite Host. These give it away.
_FORWARDING_HEADERS = frozenset(
    {"forwarded", "via", "x-real-ip", "x-original-host", "cf-connecting-ip", "cf-ray", "true-client-ip"}
)
# OpenAI's tunnel removes those, but passes on what ChatGPT sends, and names itself in requests of its own.
_CHATGPT_HEADERS = frozenset({"x-openai-session", "x-openai-subject"})
_CHATGPT_AGENTS = ("openai-mcp/", "oai-tunnel-client/")
_MUST_BE_REMOTE = "Through a tunnel, the client must be remote: the owner can tick that under Clients in the admin."


class Guard:
    """Refuses a request, or passes it on with more in its scope.

    That is `caller`, `tunnelled`, `from_worker`, `token_prefix` (`/TOKEN`, or empty) and `base_url`, the bridge's
    address as the sender knows it.
    """

    def __init__(self, application: Application) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            admitted = _admit(scope)
            if take_share := scope.get("take_share"):  # The server puts it there.
                take_share(_sender(admitted))
        except (BridgeError, DatabaseError) as error:
            await refuse(send, error)
        else:
            if _may_be_an_unmarked_worker(admitted):
                admitted["from_worker"] = await pools.quick(worker_calls.come_from, *scope["client"])
            await self._application(admitted, receive, send)


class _Unauthorized(BridgeError):
    """A refusal whose `challenge` tells an OAuth app where to sign in."""

    def __init__(self, challenge: str, tunnelled: bool) -> None:
        remedy = "Send a client's token as `Authorization: Bearer TOKEN`."
        if tunnelled:
            remedy += f" {_MUST_BE_REMOTE}"
        super().__init__("unauthorized", "The request has no token that is accepted here.", remedy, status=401)
        self.challenge = challenge


def not_found(tunnelled: bool = False) -> BridgeError:
    """Give the one answer to an unknown path and to a refused token in a path, so that neither gives a token away."""
    remedy = "Check the address, and the token if it holds one."
    if tunnelled:
        remedy += f" {_MUST_BE_REMOTE}"
    return BridgeError("not_found", "Nothing is here.", remedy, status=404)


def headers_of(scope: Scope) -> dict[str, str]:
    """Give the headers by name. A repeated one is joined, so that it matches no single host, origin or token."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def is_forwarded(headers: dict[str, str]) -> bool:
    return headers.get("user-agent", "").startswith(_CHATGPT_AGENTS) or any(
        name in _FORWARDING_HEADERS or name in _CHATGPT_HEADERS or name.startswith("x-forwarded-") for name in headers
    )


def refuse_foreign_pages(headers: dict[str, str]) -> None:
    if "origin" in headers and not network.is_loopback_url(headers["origin"]):
        raise BridgeError("wrong_origin", "Web pages from other machines may not call the bridge.", status=403)


def screen(scope: Scope) -> Hashable:
    """Refuse a request by its headers alone, or name its sender for `Connections`."""
    return _sender(_admit(scope))


async def refuse(send: Send, problem: BridgeError | DatabaseError) -> None:
    status, headers, body = refusal(problem)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def send_json(send: Send, answer: object) -> None:
    body = json.dumps(answer).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def refusal(problem: BridgeError | DatabaseError) -> tuple[int, list[tuple[bytes, bytes]], bytes]:
    """Give the status, the headers and the body that report a problem."""
    error = failures.explain(problem)
    body = json.dumps(error.as_json()).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if error.status == 401:
        challenge = error.challenge if isinstance(error, _Unauthorized) else "Bearer"
        headers.append((b"www-authenticate", challenge.encode()))
    return error.status, headers, body


def _sender(admitted: Scope) -> Hashable:
    if admitted["caller"]:
        client_id: int = admitted["caller"].id
        return client_id
    return TUNNEL if admitted["tunnelled"] else None


def _admit(scope: Scope) -> Scope:
    headers = headers_of(scope)
    tunnelled = _check_source(scope, headers)
    policy, path, path_token = _locate(scope["path"], tunnelled)
    base_url = _base_url(headers["host"].lower(), tunnelled)
    token = path_token or (bearer_token(headers) if policy.needs_token else "")
    oauth_resource = base_url + path if path == discovery.RESOURCE and not path_token else ""
    caller = _identify(token, oauth_resource, tunnelled)
    if token and caller is None and not grants.is_due_for_refresh(token):
        audit.note_dead_token(token, policy.path, tunnelled=tunnelled)
    if path_token and caller is None:
        raise not_found(tunnelled)
    if tunnelled and not policy.through_tunnel:
        raise BridgeError("local_only", "This is not served through a tunnel.", "Open it on the machine.", status=403)
    if policy.needs_token and caller is None:
        raise _Unauthorized(_challenge(base_url, token) if oauth_resource else "Bearer", tunnelled)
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
        "base_url": base_url,
        "token_prefix": f"/{path_token}" if path_token else "",
        "from_worker": headers.get("x-hermes-chatbridge-worker") == "1",
    }


def _may_be_an_unmarked_worker(admitted: Scope) -> bool:
    """Only a client that could set Hermes to work again is worth the look at the workers' connections."""
    caller = admitted["caller"]
    starts_hermes = caller and caller.groups & {Group.WORKERS, Group.DELEGATE}
    if admitted["from_worker"] or admitted["tunnelled"]:
        return False
    return bool(starts_hermes and worker_calls.are_possible())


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


def _base_url(authority: str, tunnelled: bool) -> str:
    """Give the bridge's address as the sender knows it. A tunnel serves HTTPS, and may have rewritten Host."""
    if not (tunnelled and (tunnel := bridge_settings().tunnel_host)):
        return f"http://{authority}"
    return f"https://{authority.removesuffix(':443') if authority.partition(':')[0] == tunnel else tunnel}"


def _locate(path: str, tunnelled: bool) -> tuple[RoutePolicy, str, str]:
    """Give the policy, the path without a token, and the token."""
    token, _, rest = path[1:].partition("/")
    if path.startswith("/static/") and not _STATIC_FILE.fullmatch(path):  # Django fails on one that leads out.
        raise not_found(tunnelled)
    for policy in hooks.routes:
        if policy.holds(path) and policy.is_served():
            return policy, policy.path if policy.token_in_path else path, ""
    for policy in hooks.routes:
        if policy.token_in_path and token and policy.holds(f"/{rest}"):
            return policy, policy.path, token
    raise not_found(tunnelled)


def bearer_token(headers: dict[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _identify(token: str, oauth_resource: str, tunnelled: bool) -> Caller | None:
    """Find the client of its own token, or of an OAuth token that was issued for this resource."""
    caller = (clients.authenticate(token) or grants.authenticate(token, oauth_resource)) if token else None
    if caller and tunnelled:
        return replace(caller, tunnelled=True) if caller.remote else None
    return caller


def _challenge(base_url: str, token: str) -> str:
    if not discovery.is_on():
        return "Bearer"
    error = 'error="invalid_token", ' if token else ""
    return f'Bearer {error}resource_metadata="{base_url}{discovery.RESOURCE_METADATA}", scope="mcp"'


def _check_exact_origin(headers: dict[str, str]) -> None:
    """Refuse pages that other programs on this machine serve, whose requests carry the same cookies."""
    own = f"http://{headers['host']}"
    if headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise BridgeError("wrong_origin", "Only the admin's own pages may change anything here.", status=403)
