"""`/mcp`: the SDK's Streamable HTTP transport, stateless and with JSON replies, in front of the gate."""

import base64
import json
from typing import Any

import mcp_types as types
from django.db import DatabaseError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError

from hermesbridge import __version__
from hermesbridge.auth.clients import caller_in
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls, tools
from hermesbridge.gate.tools import Picture, Result
from hermesbridge.lib.text import encodable
from hermesbridge.storage import failures
from hermesbridge.web.guard import Receive, Scope, Send


async def _list_tools(context: ServerRequestContext[Any, Any], _params: object) -> types.ListToolsResult:
    try:
        offered = calls.offered(caller_in(_scope(context)))
    except DatabaseError as error:
        raise MCPError(types.INTERNAL_ERROR, failures.explain(error).message) from error
    return types.ListToolsResult(tools=[types.Tool.model_validate(tool.listing) for tool in offered])


async def _call_tool(
    context: ServerRequestContext[Any, Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    caller = caller_in(_scope(context))
    try:
        result = await calls.call(caller, params.name, params.arguments or {})
    except BridgeError as error:
        return types.CallToolResult(content=[_block(error.as_json())], is_error=not caller.soft_errors)
    return types.CallToolResult(content=[_block(result)])


def _scope(context: ServerRequestContext[Any, Any]) -> Scope:
    assert context.request is not None
    scope: Scope = context.request.scope
    return scope


def _block(result: Result) -> types.TextContent | types.ImageContent:
    if isinstance(result, Picture):
        return types.ImageContent(data=base64.b64encode(result.data).decode(), mime_type=result.mime_type)
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, separators=(",", ":"))
    return types.TextContent(text=encodable(text))


def _input_schema(name: str) -> dict[str, Any] | None:
    tool = tools.find(name)
    return tool.input_schema if tool else None


manager = StreamableHTTPSessionManager(
    Server(
        "hermesbridge",
        title="Hermes Bridge",
        version=__version__,
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
        get_tool_input_schema=_input_schema,
    ),
    json_response=True,
    stateless=True,
    json_cancel_on_disconnect=True,
)
# Its only default middleware opens a tracing span for each call, and the bridge sends no telemetry.
manager.app.middleware.clear()


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    await manager.handle_request(scope, receive, send)
