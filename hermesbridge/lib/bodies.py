"""Reading an HTTP body without letting its sender fill the memory."""

import json
from collections.abc import AsyncIterable
from typing import Any


async def read_json(chunks: AsyncIterable[bytes], max_bytes: int) -> dict[str, Any]:
    """Give the body as a JSON object. It is empty if the body is anything else, or longer than the bound."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > max_bytes:
            return {}
    return parse_object(body)


def parse_object(text: str | bytes | bytearray) -> dict[str, Any]:
    """Give the text as a JSON object, or an empty one."""
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
