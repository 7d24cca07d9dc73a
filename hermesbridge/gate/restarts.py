"""Which clients must be restarted to see that their list of tools has changed."""

import logging
from typing import Any

from hermesbridge.auth import clients
from hermesbridge.gate import calls

logger = logging.getLogger(__name__)

LISTENING = ("claude-code", "hermes")
"""The clients that `connect` makes and that ask for the list again when they are sent `tools/list_changed`."""

ToolLists = dict[str, list[dict[str, Any]]]


def tool_lists() -> ToolLists:
    """Give each client's tools. A stored value that breaks this must not stop the edit that would correct it."""
    try:
        return {caller.name: [tool.listing for tool in calls.offered(caller)] for caller in clients.active().values()}
    except Exception:
        logger.exception("The clients' tools could not be listed.")
        return {}


def advice(before: ToolLists) -> str:
    """Say which clients have other tools than before, and which of them must be restarted. Call it after the commit."""
    changed = [name for name, tools in tool_lists().items() if before.get(name, tools) != tools]
    deaf = [name for name in changed if name.lower() not in LISTENING]
    listening = [name for name in changed if name not in deaf]
    sentences = {
        "The list of tools has changed.": changed,
        f"Restart these clients to see it: {', '.join(deaf)}.": deaf,
        f"No restart is needed for: {', '.join(listening)}.": listening,
    }
    return " ".join(sentence for sentence, names in sentences.items() if names)
