"""The programs that `connect` knows, and where each keeps its MCP servers."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from hermesbridge import hermes
from hermesbridge.auth.tokens import TOKEN_PREFIX
from hermesbridge.connect import record
from hermesbridge.lib.files import absolute
from hermesbridge.lib.nested import dig


@dataclass(frozen=True)
class Target:
    name: str
    file: Callable[[], Path]
    restart: str
    table: str = "mcpServers"
    server: str = "hermesbridge"
    groups: str = "workbench,delegate"

    @property
    def keys(self) -> tuple[str, str]:
        return self.table, self.server


def _folder(variable: str, default: Path) -> Path:
    return absolute(os.environ.get(variable) or default)


def _desktop_settings() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support"
    if sys.platform == "win32":
        return _folder("APPDATA", Path.home() / "AppData" / "Roaming")
    return _folder("XDG_CONFIG_HOME", Path.home() / ".config")


TARGETS = {
    target.name: target
    for target in (
        Target(
            "codex",
            lambda: _folder("CODEX_HOME", Path.home() / ".codex") / "config.toml",
            "Restart Codex.",
            table="mcp_servers",
        ),
        Target(
            "claude-desktop",
            lambda: _desktop_settings() / "Claude" / "claude_desktop_config.json",
            "Restart Claude Desktop: quit it, since closing its window is not enough.",
        ),
        Target(
            "claude-code", lambda: _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json", "Restart Claude Code."
        ),
        Target("cursor", lambda: Path.home() / ".cursor" / "mcp.json", "Restart Cursor."),
        Target(
            "hermes",
            lambda: hermes.home() / "config.yaml",
            "Restart Hermes's gateway with `hermes gateway restart`, or start it with `hermes gateway run`.",
            table="mcp_servers",
            server="chatbridge",
            groups="workbench,workers",
        ),
    )
}


def is_relay(entry: Any) -> bool:
    """Whether a server entry starts this program's relay."""
    arguments = entry.get("args") if isinstance(entry, dict) else None
    return isinstance(arguments, list) and arguments[-3:-1] == ["stdio", "--client"]


def token_in(entry: Any) -> str:
    """The token in a server entry that names a bridge by URL, or nothing."""
    header = dig(entry, "headers", "Authorization")
    return header.removeprefix("Bearer ") if str(header).startswith(f"Bearer {TOKEN_PREFIX}") else ""


def is_bridge(entry: Any) -> bool:
    """Whether a server entry leads to this program, by its relay or by URL."""
    return is_relay(entry) or bool(token_in(entry))


def editable_files() -> frozenset[str]:
    """Every file that `connect` has edited or would edit: absolute, both as named and with links followed.

    They tell other programs what to run, so the file tools never write them. It needs no database.
    """
    named = {str(target.file()) for target in TARGETS.values()} | {str(hermes.home() / ".env")}
    named |= {str(Path.home() / ".codex" / "config.toml"), str(Path.home() / ".claude.json")}
    try:
        status = record.path().stat()
        named |= _recorded(record.path(), status.st_mtime_ns, status.st_ino)
    except FileNotFoundError:
        pass
    return frozenset(named | {os.path.realpath(path) for path in named})


@lru_cache(maxsize=1)
def _recorded(*_version: object) -> frozenset[str]:
    return frozenset(name for path, edit in record.load().files.items() for name in (path, edit.named))
