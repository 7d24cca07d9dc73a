"""The core's REST routes: status and tools."""

import base64
from typing import Any

from django.http import HttpRequest
from ninja import Router

from hermesbridge import status
from hermesbridge.background import pools
from hermesbridge.gate import calls
from hermesbridge.gate.elicitation import PromptQuestion
from hermesbridge.gate.tools import Picture
from hermesbridge.lib.text import encodable
from hermesbridge.web.rest import OBJECT, caller_of, in_body, json_body

router = Router(tags=["bridge"])


@router.get("status", response=OBJECT)
async def get_status(request: HttpRequest) -> dict[str, Any]:
    """Say what is switched on, and who is asking. It answers while the bridge is paused too."""
    caller = caller_of(request)
    return await pools.lookups(status.summary) | {"client": {"name": caller.name, "groups": sorted(caller.groups)}}


@router.get("tools", response=OBJECT)
async def list_tools(request: HttpRequest) -> dict[str, Any]:
    """List the tools that this client may call, as MCP lists them."""
    return {"ok": True, "tools": [tool.listing for tool in calls.offered(caller_of(request))]}


@router.post("tools/{name}", response=OBJECT, openapi_extra=in_body({"type": "object"}))
async def call_tool(request: HttpRequest, name: str) -> dict[str, Any]:
    """Call a tool, with its arguments as the body. Plain text comes as `text`, a picture as base64 `data`."""
    result = await calls.call(caller_of(request), name, json_body(request))
    assert not isinstance(result, PromptQuestion)  # Only a call by MCP can put one.
    if isinstance(result, Picture):
        return {"ok": True, "mime_type": result.mime_type, "data": base64.b64encode(result.data).decode()}
    return {"ok": True, "text": encodable(result)} if isinstance(result, str) else result
