"""`/mcp`: the SDK's Streamable HTTP transport, stateless and with JSON replies, in front of the gate."""

import base64
import json
from collections.abc import Awaitable, MutableMapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import mcp_types as types
from django.db import DatabaseError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY, ToolsListChanged, event_to_notification
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from hermesbridge import __version__
from hermesbridge.auth.clients import Caller, caller_in
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls, elicitation
from hermesbridge.gate.tools import Picture
from hermesbridge.lib.text import encodable
from hermesbridge.storage import failures
from hermesbridge.web import mcp_handshake, tool_changes
from hermesbridge.web.guard import Receive, Scope, Send

INSTRUCTIONS = """\
These tools work on the owner's machine. You see only those that the owner has switched on.
For files, call workspace first: it gives the approved folders, what you may do there, and the project's own rules.
Search with find, look with read, and change with edit, write_file or apply_patch. Run programs with exec_command.
A change_id can be reviewed with changes, and taken back with undo_patch.
Work that outlasts a call gives a session_id or task_id. Poll that, and do not start the work again.
An error says what to do next. If the owner must allow something, tell the user, and do not look for a way round it."""

CWD_HEADER = b"x-hermesbridge-cwd"
_QUESTION = "question"

_MORE_HEADERS = "more_headers"
"""Under this key of the scope, a call leaves headers for its HTTP answer."""

Context = ServerRequestContext[Any, Any]


async def _list_tools(context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    if params and params.cursor:
        raise MCPError(types.INVALID_PARAMS, "The list of tools has one page. Ask for it with no cursor.")
    try:
        offered = calls.offered(caller_in(_scope(context)))
    except DatabaseError as error:
        raise MCPError(types.INTERNAL_ERROR, failures.explain(error).message) from error
    return types.ListToolsResult(tools=[types.Tool.model_validate(tool.listing) for tool in offered])


async def _call_tool(
    context: Context, params: types.CallToolRequestParams
) -> types.CallToolResult | types.InputRequiredResult:
    caller = _caller(_scope(context))
    try:
        with elicitation.during_call(can_ask=_shows_forms(context), answer=_answer(params)):
            result = await calls.call(caller, params.name, params.arguments or {})
    except BridgeError as error:
        _scope(context)[_MORE_HEADERS].update(error.headers)
        return types.CallToolResult(content=[_block(error.as_json())], is_error=not caller.soft_errors)
    if isinstance(result, elicitation.PromptQuestion):
        schema: Any = {"type": "object", "properties": dict(result.fields)}
        form = types.ElicitRequestFormParams(message=encodable(result.message), requested_schema=schema)
        asked: Any = {_QUESTION: types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=asked, request_state=result.state)
    return types.CallToolResult(content=[_block(result)])


async def _listen(context: Context, params: types.SubscriptionsListenRequestParams) -> types.SubscriptionsListenResult:
    """Serve `subscriptions/listen`. Unlike the SDK's handler, it tells each client only of changes to its own tools."""
    meta: Any = {SUBSCRIPTION_ID_META_KEY: context.request_id}
    wanted = params.notifications.tools_list_changed or None

    async def acknowledge() -> None:
        honoured = types.SubscriptionFilter(tools_list_changed=wanted)
        said = types.SubscriptionsAcknowledgedNotificationParams(notifications=honoured, _meta=meta)
        notice = types.SubscriptionsAcknowledgedNotification(params=said)
        await context.session.send_notification(notice, related_request_id=context.request_id)

    async def changed() -> None:
        if wanted:
            notice = event_to_notification(ToolsListChanged(), meta)
            await context.session.send_notification(notice, related_request_id=context.request_id)

    try:
        await tool_changes.announce(_scope(context), acknowledge, changed)
    except BridgeError as error:
        raise MCPError(types.INTERNAL_ERROR, error.message) from None
    return types.SubscriptionsListenResult(_meta=meta)


def _caller(scope: Scope) -> Caller:
    """Give the client, with the folder that its relay follows, if any."""
    cwd = next((value for name, value in scope["headers"] if name == CWD_HEADER), b"")
    folder = unquote(cwd.decode("latin-1"), errors="surrogateescape")
    if not folder or "\0" in folder:
        return caller_in(scope)
    return replace(caller_in(scope), cwd=folder)


def _shows_forms(context: Context) -> bool:
    declared = context.session.client_capabilities
    if declared is None or context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
        return False
    modes = declared.elicitation
    if modes is None:
        return False
    return modes.form is not None or modes.url is None  # Naming no mode means forms.


def _answer(params: types.CallToolRequestParams) -> elicitation.PromptAnswer | None:
    if params.request_state is None:
        return None
    given = (params.input_responses or {}).get(_QUESTION)
    if not isinstance(given, types.ElicitResult):
        return elicitation.PromptAnswer(params.request_state, "cancel")
    return elicitation.PromptAnswer(params.request_state, given.action, given.content or {})


def _scope(context: Context) -> Scope:
    assert context.request is not None
    scope: Scope = context.request.scope
    return scope


def _block(result: str | dict[str, Any] | Picture) -> types.TextContent | types.ImageContent:
    if isinstance(result, Picture):
        return types.ImageContent(data=base64.b64encode(result.data).decode(), mime_type=result.mime_type)
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, separators=(",", ":"))
    return types.TextContent(text=encodable(text))


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """Announce `listChanged` in the handshake too, which `mcp_handshake` makes true."""
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


manager = StreamableHTTPSessionManager(
    _Server(
        "hermesbridge",
        title="Hermes Bridge",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_subscriptions_listen=_listen,
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
        # The SDK would search the schema at each call for arguments that are repeated in headers. No tool has any.
        get_tool_input_schema=lambda _: None,
    ),
    json_response=True,
    stateless=True,
)
# Its only default middleware opens a tracing span for each call, and the bridge sends no telemetry.
manager.app.middleware.clear()


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    more: dict[str, str] = {}
    scope[_MORE_HEADERS] = more

    def send_with_more(message: MutableMapping[str, Any]) -> Awaitable[None]:
        if more and message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], *((name.encode(), text.encode()) for name, text in more.items())]
        return send(message)

    revision = next((value for name, value in scope["headers"] if name == b"mcp-protocol-version"), None)
    if revision is None or revision.decode("latin-1") in HANDSHAKE_PROTOCOL_VERSIONS:
        await mcp_handshake.serve(manager.handle_request, scope, receive, send_with_more)
    elif (b"mcp-method", b"tools/call") in scope["headers"]:
        await mcp_handshake.serve_new_call(manager.handle_request, scope, receive, send_with_more)
    else:
        await manager.handle_request(scope, receive, send_with_more)
