"""A file keeps each client's tools as the last server offered them, for a relay that starts when no server runs."""

import json
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from hermesbridge.lib.files import write_atomically
from hermesbridge.storage import data_folder

_FILE = "tool_lists.json"


def save(revision: int, lists: Mapping[str, list[dict[str, Any]]]) -> None:
    """Keep the lists, with the revision of the configuration that was read before they were made."""
    tools = {tool["name"]: tool for listed in lists.values() for tool in listed}
    names = {client: [tool["name"] for tool in listed] for client, listed in lists.items()}
    with suppress(OSError):  # Without the file, a relay only waits for the server.
        kept = {"revision": revision, "tools": tools, "clients": names}
        write_atomically(data_folder.path() / _FILE, json.dumps(kept).encode())


def load(client: str) -> list[dict[str, Any]] | None:
    """Give a client's tools, unless the configuration has changed since they were saved."""
    try:
        kept = json.loads((data_folder.path() / _FILE).read_bytes())
        with closing(sqlite3.connect(f"{data_folder.database().as_uri()}?mode=rw", uri=True, timeout=0.1)) as database:
            [(revision,)] = database.execute("SELECT value FROM live_revision")
        return [kept["tools"][name] for name in kept["clients"][client]] if kept["revision"] == revision else None
    except (OSError, ValueError, TypeError, LookupError, sqlite3.Error):
        return None
