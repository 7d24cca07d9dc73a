"""Reading an HTTP body without letting its sender fill the memory."""

import json
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from typing import Any


async def read_json(chunks: AsyncIterable[bytes], max_bytes: int) -> dict[str, Any]:
    """Give the body as a JSON object. It is empty if the body is anything else, or longer than the bound."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > max_bytes:
            return {}
    return parse_object(body)


async def read_request(receive: Callable[[], Awaitable[Mapping[str, Any]]]) -> bytes:
    """Give the body of an ASGI request. The server has bounded it."""
    body, more = b"", True
    while more:
        chunk = await receive()
        body, more = body + chunk.get("body", b""), chunk.get("more_body", False)
    return body


def parse_object(text: str | bytes | bytearray) -> dict[str, Any]:
    """Give the text as a JSON object, or an empty one."""
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
