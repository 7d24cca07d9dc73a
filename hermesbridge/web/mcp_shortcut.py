"""A plain tool call of an older MCP revision is sent down the SDK's path for 2026-07-28, which costs half as much.

For older revisions the SDK sets up a session around each request. The answer is the same either way, and a request
that is at all unusual is left to that slower path, so that it is refused in its own revision's words.
"""

from typing import Any

from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY
from pydantic_core import from_json, to_json

from hermesbridge.gate import tools
from hermesbridge.web.guard import Scope

_REVISION = "2026-07-28"
_ENVELOPE = {PROTOCOL_VERSION_META_KEY: _REVISION, CLIENT_CAPABILITIES_META_KEY: {}}
_HEADERS = [(b"mcp-protocol-version", _REVISION.encode()), (b"mcp-method", b"tools/call")]
_USUAL_ACCEPT = ("application/json, text/event-stream", "text/event-stream, application/json", "application/json")


def fits(headers: dict[str, str], call: dict[str, Any]) -> bool:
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


def request(scope: Scope, call: dict[str, Any]) -> tuple[Scope, bytes]:
    """Give the scope and body that a client of 2026-07-28 would send, if it could show no forms."""
    kept = [header for header in scope["headers"] if not header[0].startswith((b"mcp-", b"content-length"))]
    headers = [*_HEADERS, (b"mcp-name", call["params"]["name"].encode()), *kept]
    return {**scope, "headers": headers}, to_json(call | {"params": call["params"] | {"_meta": _ENVELOPE}})


def reply(body: bytes) -> bytes:
    """Take out of an answer what the older revisions do not have."""
    answer = from_json(body, cache_strings=False)
    for key in ("resultType", "_meta"):
        answer.get("result", {}).pop(key, None)
    return to_json(answer)
