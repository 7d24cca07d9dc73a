"""The plumbing of HTTP: hosts, URLs and headers, judged as text with no lookup, and bodies, read within a bound."""

import ipaddress
import json
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

DOCTOR_USER_AGENT = "hermesbridge-doctor"


@lru_cache(maxsize=16)
def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def host_of(url: str) -> str | None:
    """Give the lower-case host of a plain HTTP(S) URL, or None for any address that parsers may disagree on."""
    if not url.isprintable() or " " in url or "\\" in url:
        return None
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 - raises on a bad port
    except ValueError:
        return None
    if parts.scheme not in ("http", "https") or "@" in parts.netloc:
        return None
    return parts.hostname


def host_matches(host: str, pattern: str) -> bool:
    """Compare a host with a name, or with `*.NAME`, which stands for every name below that one."""
    if pattern.startswith("*."):
        return host.endswith(pattern[1:])
    return host == pattern


def is_loopback_url(url: str) -> bool:
    return is_loopback(host_of(url))


def origin_of(url: str) -> str:
    """Give a URL without its path, which may hold a token."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


def authority(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def url_of_listener(host: str, port: int | str) -> str:
    """Give the URL by which this machine reaches what listens there."""
    return "http://" + authority(address_to_call(host), port)


def address_to_call(host: str) -> str:
    """What listens on every address is called on loopback."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def retry_after(header: str) -> int | None:
    """Give the seconds that a Retry-After asks for, and at least one. None for a date, or anything else."""
    if not header.isdecimal() or len(header) >= 10:
        return None
    return max(int(header), 1)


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
