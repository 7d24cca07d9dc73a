"""Answering a client's opening requests at once while the server starts.

Some clients go on without a server's tools after about two seconds. So the relay remembers what the server answered to
each revision's opening, and takes the tools from the list that the last server saved. Every call is checked anyway.
"""

import json
from contextlib import suppress
from typing import Any

from hermesbridge import __version__
from hermesbridge.storage import data_folder

METHODS = ("initialize", "server/discover", "tools/list")
MAX_REMEMBERED = 32
_FILE = "greetings.json"


class Greeting:
    def __init__(self, client: str) -> None:
        self._client = client
        self.was_given = False
        """Whether the client has had an answer that the running server did not give."""

    def recall(self, message: dict[str, Any], revision: str) -> dict[str, Any] | None:
        """Give the result of an opening request, if no server runs, one may be started, and nothing has changed."""
        if data_folder.running_server() or data_folder.stop_marker().exists():
            return None
        from hermesbridge.storage import tool_lists  # It imports SQLite, which most starts do not need.

        remembered, tools = data_folder.read_table(_FILE).get(_key(message, revision)), tool_lists.load(self._client)
        if remembered is None or tools is None:
            return None
        try:
            result = dict(json.loads(remembered))
        except (ValueError, TypeError):
            return None
        self.was_given = True
        return result | {"tools": tools} if "tools" in result else result

    def remember(self, message: dict[str, Any], revision: str, result: dict[str, Any]) -> None:
        """Keep a result for every client's relay. Only the tools differ between clients, and those are left out."""
        key, text = _key(message, revision), json.dumps(result | {"tools": []} if "tools" in result else result)
        if (known := data_folder.read_table(_FILE)).get(key) != text:
            with suppress(OSError):
                data_folder.write_table(_FILE, dict([*known.items()][-MAX_REMEMBERED + 1 :]) | {key: text})


def is_opening(message: dict[str, Any]) -> bool:
    params = message.get("params", {})
    return message["method"] in METHODS and isinstance(params, dict) and not params.get("cursor")


def _key(message: dict[str, Any], revision: str) -> str:
    asked = message.get("params", {}).get("protocolVersion") if message["method"] == "initialize" else revision
    return f"{__version__} {message['method']} {asked!s:.40}"
