"""`/a2a/rpc`. Plain ASGI, because a Django view would hold a thread for every open stream."""

import asyncio
import json
from contextlib import aclosing
from typing import Any
from urllib.parse import parse_qs

from django.db import DatabaseError
from pydantic_core import from_json

from a2a import grants
from a2a.protocol import wire
from a2a.protocol.server import methods
from a2a.protocol.wire import Code
from hermesbridge.auth.clients import caller_in
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.lib import network
from hermesbridge.lib.text import clip
from hermesbridge.models import Group
from hermesbridge.storage import failures
from hermesbridge.web.guard import Receive, Scope, Send, headers_of, refuse

KEEPALIVE_SECONDS = 3
"""Within httpx's default read timeout of 5 s, which the official client keeps."""

_MEDIA_TYPES = ("application/json", "application/a2a+json")


class _Reply:
    """One JSON-RPC response, or a stream of them."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._streaming = False
        self.request_id: object = None

    async def result(self, result: wire.Model) -> None:
        await self._write(wire.success(self.request_id, result))

    async def failure(self, error: BridgeError) -> None:
        code, status = _code_of(error)
        metadata = {"code": error.code} | ({"retry_after": str(error.retry_after)} if error.retry_after else {})
        headers = error.headers | ({"allow": "POST"} if status == 405 else {})
        await self._write(wire.failure(self.request_id, code, error.message, metadata), status, **headers)

    async def begin_stream(self) -> None:
        self._streaming = True
        await self._start(200, {"content-type": "text/event-stream", "x-accel-buffering": "no"})

    async def keep_alive(self) -> None:
        if self._streaming:
            await self._body(b": keepalive\n\n", more=True)

    async def finish(self) -> None:
        if self._streaming:
            self._streaming = False
            await self._body(b"")

    async def _write(self, response: dict[str, Any], status: int = 200, **headers: str) -> None:
        # ASCII only: some clients' line readers also break at U+2028.
        data = json.dumps(response, separators=(",", ":")).encode()
        if self._streaming:
            await self._body(b"data: %s\n\n" % data, more=True)
        else:
            await self._start(status, {"content-type": "application/json", "content-length": str(len(data))} | headers)
            await self._body(data)

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        headers |= {"cache-control": "no-store", "a2a-version": wire.VERSION}
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def _body(self, data: bytes, *, more: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    try:
        grants.require_server()
    except BridgeError as error:
        return await refuse(send, error)
    body = await network.read_request(receive)
    reply = _Reply(send)
    answering, hung_up = asyncio.ensure_future(_answer(scope, body, reply)), asyncio.ensure_future(receive())
    try:
        while not (answering.done() or hung_up.done()):
            await reply.keep_alive()
            await asyncio.wait((answering, hung_up), timeout=KEEPALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if answering.done():
            answering.result()
    finally:
        answering.cancel()
        hung_up.cancel()
        await asyncio.wait((answering, hung_up))


async def _answer(scope: Scope, body: bytes, reply: _Reply) -> None:
    caller, headers, call = caller_in(scope), headers_of(scope), None
    try:
        name, params = _open(scope, body, reply)
        async with calls.audited_call(caller, f"a2a.{name}", Group.DELEGATE, writes=name in methods.WRITING) as entry:
            grants.require_delegation(caller)
            if name not in methods.BY_NAME:
                offered = ", ".join(list(methods.BY_NAME)[:6])
                raise BridgeError(
                    "method_not_found", f"There is no method {clip(name, 80)!r}.", f"Use one of {offered}."
                )
            key = headers.get("idempotency-key", "").strip()
            call = methods.RpcCall(caller, params, key, entry)
            answer = await methods.BY_NAME[name](call)
        # Outside the gate, so that a stream is audited when it opens and not hours later.
        if isinstance(answer, wire.Model):
            await reply.result(answer)
        else:
            await reply.begin_stream()
            async with aclosing(answer):
                async for event in answer:
                    await reply.result(event)
    except (BridgeError, DatabaseError) as problem:
        error = failures.explain(problem)
        if call and call.following:
            advice = f"Task {call.following} is recorded. Do not resend it; use GetTask later."
            error = BridgeError(error.code, error.message, advice, status=500)
        await reply.failure(error)
    await reply.finish()


def _open(scope: Scope, body: bytes, reply: _Reply) -> tuple[str, object]:
    """The method and its params, from a request that follows the rules of the binding."""
    headers = headers_of(scope)
    if scope["method"] != "POST":
        raise BridgeError("method_not_allowed", "Send JSON-RPC requests with POST.", status=405)
    try:
        request = from_json(body, allow_inf_nan=False)
        problem = None
    except ValueError as error:
        request, problem = None, BridgeError("parse_error", f"The body is not JSON ({error}).", "Send one JSON object.")
    fields = request if isinstance(request, dict) else {}
    has_id = "id" in fields and type(fields["id"]) in (str, int, type(None))
    if has_id:
        reply.request_id = request["id"]
    if headers.get("content-type", "").partition(";")[0].strip().lower() not in _MEDIA_TYPES:
        raise BridgeError("content_type_not_supported", "Send the header `Content-Type: application/json`.")
    if problem:
        raise problem
    is_call = fields.get("jsonrpc") == "2.0" and isinstance(fields.get("method"), str)
    if not has_id or not is_call:
        raise BridgeError("invalid_request", 'Send one object with "jsonrpc": "2.0", an "id" and a "method".')
    in_query = parse_qs(scope["query_string"].decode("latin-1")).get("A2A-Version", [""])[0]
    version = headers.get("a2a-version") or in_query
    if not wire.is_supported(version):
        asked = clip(version, 40) or "0.3, which no version stands for,"
        raise BridgeError(
            "version_not_supported", f"A2A {asked} is not served.", f"Send `A2A-Version: {wire.VERSION}`."
        )
    return request["method"], {} if request.get("params") is None else request["params"]


def _code_of(error: BridgeError) -> tuple[Code, int]:
    """The JSON-RPC code and the HTTP status. A status other than 200 promises that no message was taken."""
    if error.status == 500:
        return Code.INTERNAL_ERROR, 200
    if error.code.upper() in Code.__members__:
        return Code[error.code.upper()], 200
    if error.status in (403, 405, 429, 503):
        return Code.REFUSED, error.status
    return Code.INVALID_PARAMS, 200
