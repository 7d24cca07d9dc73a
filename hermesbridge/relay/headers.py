"""The HTTP headers of the relay's requests."""

import base64
import os
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import psutil

_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


class Headers:
    def __init__(self, *, follow_cwd: bool) -> None:
        self.version = ""
        """The revision that the handshake agreed, if there was one."""
        self._fixed = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        self.is_below_a_worker = _is_below_a_worker()
        if self.is_below_a_worker:
            self._fixed["X-Hermes-Chatbridge-Worker"] = "1"
        with suppress(OSError):  # The folder may have been deleted.
            if follow_cwd:
                self._fixed["X-Hermesbridge-Cwd"] = quote(os.getcwd(), errors="surrogateescape")

    def of(self, message: dict[str, Any]) -> dict[str, str]:
        """Build a request's headers. From revision 2026-07-28 they repeat parts of it, such as its version."""
        stated, params = stated_version(message), message.get("params", {})
        values = {
            "MCP-Protocol-Version": stated or (message["method"] != "initialize" and self.version),
            "Mcp-Method": stated and message["method"],
            "Mcp-Name": stated and params.get("name", params.get("uri")),
        }
        repeated = {name: _header_value(value) for name, value in values.items() if value and isinstance(value, str)}
        return self._fixed | repeated


def stated_version(message: dict[str, Any]) -> str:
    """Give the revision that a request names, as each does from 2026-07-28."""
    match message:
        case {"params": {"_meta": dict(meta)}} if isinstance(version := meta.get(_VERSION_KEY), str):
            return version
    return ""


def _is_below_a_worker() -> bool:
    # Hermes passes its servers none of its environment, so the mark is looked for in the processes above.
    # A `${…}` in the server's entry would pass it on, but makes a gateway that multiplexes drop all its MCP servers.
    process: psutil.Process | None = psutil.Process()
    with suppress(psutil.Error, OSError):
        while process:
            if process.environ().get("HERMES_CHATBRIDGE_WORKER") == "1":
                return True
            process = process.parent()
    return False


def _header_value(text: str) -> str:
    text = text[:1000]
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
