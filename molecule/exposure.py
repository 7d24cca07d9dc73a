"""What of the owner's a Hermes profile puts within reach of a peer's message."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hermesbridge import hermes
from hermesbridge.connect.entries import is_bridge
from hermesbridge.lib.nested import dig, listed

_POWERS = {
    "terminal": "the terminal",
    "code_execution": "code execution",
    "cronjob": "scheduled jobs",
    "file": "your files",
    "session_search": "everyone's past chats",
    "memory": "the memory tools (in Honcho, for any peer)",
    "kanban": "kanban cards (whose workers have the terminal)",
}
_USUAL = _POWERS.keys() - {"kanban"}
_BUNDLES = {"debugging": {"terminal", "file"}, "coding": _USUAL - {"cronjob"}, "hermes-webhook": set()}
_NOTES = {"USER.md": "user_profile_enabled", "MEMORY.md": "memory_enabled"}


def of(profile_home: Path) -> list[str]:
    config = hermes.config(profile_home)
    return [*_tools(config), *_notes(config, profile_home)]


def _tools(config: Mapping[str, Any]) -> list[str]:
    """Name the risky toolsets of a turn on Hermes's API. It has all of them, unless the profile lists its own."""
    chosen = dig(config, "platform_toolsets", "api_server")
    granted: set[str] = set()
    for name in map(str, chosen if isinstance(chosen, list) else ["all"]):
        everything = name in ("all", "*") or name.startswith("hermes-")
        granted.update(_BUNDLES.get(name, _USUAL if everything else [name]))
    table = config.get("mcp_servers")
    servers = {
        name: entry
        for name, entry in (table.items() if isinstance(table, dict) else ())
        if dig(entry, "enabled") is not False and "no_mcp" not in granted
    }
    # A list that names no MCP server gets them all.
    if not granted & servers.keys():
        granted |= servers.keys()
    granted -= set(map(str, listed(config, "agent", "disabled_toolsets")))
    known = _POWERS | {name: f"the bridge's own tools ({name})" for name, entry in servers.items() if is_bridge(entry)}
    return [words for toolset, words in known.items() if toolset in granted]


def _notes(config: Mapping[str, Any], folder: Path) -> Iterator[str]:
    # Hermes puts these in every system prompt, whoever is asking and whatever the toolsets.
    for name in written_notes(folder):
        if dig(config, "memory", _NOTES[name]) is not False:
            yield f"the notes in memories/{name}"


def written_notes(profile_home: Path) -> list[str]:
    return [name for name in _NOTES if (file := profile_home / "memories" / name).is_file() and file.stat().st_size]
