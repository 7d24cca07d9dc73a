"""What the SDK's stateless transport lacks for MCP before 2026-07-28, the revisions that begin with a handshake.

A call that waits is ended when its client hangs up or cancels it, so that it takes no output that nobody will read.
GET gives a stream of changes to the tools, and revision 2025-03-26 may send a batch.

For these revisions the SDK sets up a session around each request. So a plain tool call is sent down its path for
2026-07-28, which costs half as much and gives the same answer. A request that is at all unusual is left to the slower
path, so that it is refused in its own revision's words.
"""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Coroutine, MutableMapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY
from pydantic_core import from_json, to_json

from hermesbridge.errors import BridgeError
from hermesbridge.gate import tools
from hermesbridge.lib import nested
from hermesbridge.web import tool_changes
from hermesbridge.web.guard import Application, Receive, Scope, Send, headers_of, refuse

_NEW_REVISION = "2026-07-28"
_NEW_ENVELOPE = {PROTOCOL_VERSION_META_KEY: _NEW_REVISION, CLIENT_CAPABILITIES_META_KEY: {}}
_NEW_HEADERS = [(b"mcp-protocol-version", _NEW_REVISION.encode()), (b"mcp-method", b"tools/call")]
_USUAL_ACCEPT = ("application/json, text/event-stream", "text/event-stream, application/json", "application/json")

MAX_BATCH = 20
PING_SECONDS = 15
"""Proxies cut a stream that is silent for long."""
_BATCHING_REVISION = "2025-03-26"
_INVALID_REQUEST, _CANCELLED = -32600, -32800
_CHANGED = b'event: message\ndata: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'


def is_plain_call(headers: dict[str, str], call: dict[str, Any]) -> bool:
    """Tell whether a `tools/call`, whose `params` have a `name`, is one that both paths would run."""
    params = call["params"]
    meta = params.get("_meta", {})
    return (
        headers.get("content-type") == "application/json"
        and headers.get("accept") in _USUAL_ACCEPT
        and call.get("jsonrpc") == "2.0"
        and len(call) == 4
        and type(call["id"]) in (int, str)
        and params.keys() <= {"name", "arguments", "_meta"}
        and tools.find(params["name"]) is not None
        and isinstance(params.get("arguments", {}), dict)
        and isinstance(meta, dict)
        and type(meta.get("progressToken", 0)) in (int, str)
        and not any(key.startswith("io.modelcontextprotocol/") for key in meta)
    )


def _as_new_request(scope: Scope, call: dict[str, Any]) -> tuple[Scope, bytes]:
    """Give the scope and body that a client of 2026-07-28 would send, if it could show no forms."""
    kept = [header for header in scope["headers"] if not header[0].startswith((b"mcp-", b"content-length"))]
    headers = [*_NEW_HEADERS, (b"mcp-name", call["params"]["name"].encode()), *kept]
    return {**scope, "headers": headers}, to_json(call | {"params": call["params"] | {"_meta": _NEW_ENVELOPE}})


def _as_old_reply(body: bytes) -> bytes:
    """Take out of an answer what the older revisions do not have."""
    answer = from_json(body, cache_strings=False)
    for key in ("resultType", "_meta"):
        answer.get("result", {}).pop(key, None)
    return to_json(answer)


AsgiMessage = MutableMapping[str, Any]

_waiting: dict[asyncio.Timeout, tuple[int, str, object]] = {}
"""What cancels each waiting call, with its client, session and request id."""


async def serve(sdk: Application, scope: Scope, receive: Receive, send: Send) -> None:
    """Serve one request, leaving to `sdk` all that it can do."""
    if scope["method"] == "GET" and "text/event-stream" in headers_of(scope).get("accept", ""):
        await _first_of(_stream_changes(scope, send), _hang_up(receive))
        return
    first = await receive()  # Daphne gives the whole body at once.
    try:
        message = from_json(first.get("body", b"")) if scope["method"] == "POST" else None
    except ValueError:
        message = None
    if isinstance(message, list) and message and _may_batch(scope):
        await _first_of(_serve_batch(sdk, scope, message, send), _hang_up(receive))
    else:
        await _serve_one(sdk, scope, message, _starting_with(first, receive), send)


async def _serve_one(sdk: Application, scope: Scope, message: Any, receive: Receive, send: Send) -> None:
    match message:
        case {"method": "tools/call", "id": int() | str(), "params": {"name": str()}}:
            await _serve_call(sdk, scope, message, receive, send)
        case {"method": "notifications/cancelled"}:
            key = _key(scope, headers_of(scope), nested.dig(message, "params", "requestId"))
            for limit in (each for each, its_key in _waiting.items() if its_key == key):
                _end(limit)
            await sdk(scope, receive, send)
        case {"method": "initialize"}:
            await sdk(scope, receive, _with_session_id(send))
        case _:
            await sdk(scope, receive, send)


async def _serve_call(sdk: Application, scope: Scope, call: dict[str, Any], receive: Receive, send: Send) -> None:
    body, headers = await receive(), headers_of(scope)
    is_plain = is_plain_call(headers, call)
    if is_plain:
        scope, content = _as_new_request(scope, call)
        body = {"type": "http.request", "body": content}
    try:
        async with _until_hang_up(receive) as limit:
            if _waits(call["params"]["name"]):
                _waiting[limit] = _key(scope, headers, call["id"])
            try:
                sent = await _collect(sdk, scope, body)
            finally:
                _waiting.pop(limit, None)
    except TimeoutError:
        text = "The call was cancelled. What it began carries on, and its output waits for the next call."
        return await _reply(send, 200, _error(call["id"], _CANCELLED, text))
    if is_plain:
        return await _send_json(send, 200, _as_old_reply(sent[-1]["body"]))
    for each in sent:
        await send(each)


async def serve_new_call(sdk: Application, scope: Scope, receive: Receive, send: Send) -> None:
    """Serve a call of 2026-07-28 until its client hangs up. The SDK's own watch for that costs several times more."""
    body = await receive()
    with suppress(TimeoutError):
        async with _until_hang_up(receive):
            await sdk(scope, _starting_with(body, asyncio.get_running_loop().create_future), send)


async def _serve_batch(sdk: Application, scope: Scope, messages: list[Any], send: Send) -> None:
    if len(messages) > MAX_BATCH:
        text = f"A batch may hold {MAX_BATCH} messages, and none of these was run. Send fewer at a time."
        return await _reply(send, 400, _error(None, _INVALID_REQUEST, text))

    async def answer(message: Any) -> bytes:
        async def one(scope: Scope, receive: Receive, send: Send) -> None:
            await _serve_one(sdk, scope, message, receive, send)

        sent = await _collect(one, scope, {"type": "http.request", "body": json.dumps(message).encode()})
        return b"".join(each.get("body", b"") for each in sent)

    answers = [from_json(each) for each in await asyncio.gather(*map(answer, messages)) if each]
    if answers:
        return await _reply(send, 200, answers)
    return await _reply(send, 202, None)


async def _stream_changes(scope: Scope, send: Send) -> None:
    begun = asyncio.Event()

    async def write(data: bytes) -> None:
        await send({"type": "http.response.body", "body": data, "more_body": True})

    async def begin() -> None:
        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache, no-transform")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        begun.set()

    async def ping() -> None:
        await begun.wait()
        while True:
            await write(b": ping\n\n")
            await asyncio.sleep(PING_SECONDS)

    try:
        await _first_of(tool_changes.announce(scope, begin, lambda: write(_CHANGED)), ping())
    except BridgeError as error:
        if begun.is_set():
            await send({"type": "http.response.body", "body": b""})
        else:
            await refuse(send, error)


def _may_batch(scope: Scope) -> bool:
    # That revision has no header for its version, so a request without one counts as its.
    return headers_of(scope).get("mcp-protocol-version", _BATCHING_REVISION) == _BATCHING_REVISION


def _waits(name: str) -> bool:
    tool = tools.find(name)
    return tool is not None and tool.waits


def _key(scope: Scope, headers: dict[str, str], call_id: object) -> tuple[int, str, object]:
    return scope["caller"].id, headers.get("mcp-session-id", ""), call_id


def _with_session_id(send: Send) -> Send:
    """Name the session. Nothing is stored for it: it only keeps apart the request ids of one client's windows."""

    async def named(message: AsgiMessage) -> None:
        if message["type"] == "http.response.start" and message["status"] == 200:
            message["headers"] = [*message["headers"], (b"mcp-session-id", secrets.token_hex(16).encode())]
        await send(message)

    return named


def _starting_with(first: AsgiMessage, rest: Receive) -> Receive:
    unread = [first]

    async def receive() -> AsgiMessage:
        return unread.pop() if unread else await rest()

    return receive


async def _collect(application: Application, scope: Scope, body: AsgiMessage) -> list[AsgiMessage]:
    """Run an application on a body, and give what it sent."""
    sent: list[AsgiMessage] = []

    async def keep(message: AsgiMessage) -> None:
        sent.append(message)

    await application(scope, _starting_with(body, asyncio.get_running_loop().create_future), keep)
    return sent


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


@asynccontextmanager
async def _until_hang_up(receive: Receive) -> AsyncIterator[asyncio.Timeout]:
    """Raise TimeoutError out of the block if the client hangs up, or if what this gives is passed to `_end`."""

    async def watch() -> None:
        await _hang_up(receive)
        _end(limit)

    async with asyncio.timeout(None) as limit:
        watcher = asyncio.create_task(watch())
        try:
            yield limit
        finally:
            watcher.cancel()


def _end(limit: asyncio.Timeout) -> None:
    if not limit.expired():
        limit.reschedule(0)


async def _first_of(*work: Coroutine[Any, Any, Any]) -> Any:
    """Give the result of the first to end, preferring the first named, and cancel the others."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()


def _error(call_id: object, code: int, text: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": call_id, "error": {"code": code, "message": text}}


async def _reply(send: Send, status: int, content: object) -> None:
    await _send_json(send, status, b"" if content is None else json.dumps(content).encode())


async def _send_json(send: Send, status: int, body: bytes) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
