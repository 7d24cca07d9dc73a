"""The programs that `connect` knows, and where each keeps its MCP servers."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from hermesbridge import hermes
from hermesbridge.connect import record
from hermesbridge.lib.files import absolute


@dataclass(frozen=True)
class Target:
    name: str
    title: str
    files: Callable[[], list[Path]]
    """The files that it may keep its servers in, starting with the one that it prefers."""
    program: str
    """Its command, by which it is found before its first start."""
    advice: str = ""
    """How to restart it, where that needs saying."""
    table: str = "mcpServers"
    server: str = "hermesbridge"
    groups: str = "workbench,delegate"
    starts_in_project: bool = False
    """It starts its servers in the folder that its user works in."""

    @property
    def keys(self) -> tuple[str, str]:
        return self.table, self.server

    @property
    def restart(self) -> str:
        return self.advice or f"Restart {self.title}."

    def file(self) -> Path:
        """Choose the first of its files that exists, or else the first."""
        files = self.files()
        return next(filter(os.path.exists, files), files[0])

    def is_installed(self) -> bool:
        """Say whether its command, its file or its own folder is on this machine."""
        traces = [file if file.parent == Path.home() else file.parent for file in self.files()]
        return any(map(os.path.exists, traces)) or bool(self.program and shutil.which(self.program))


def _folder(variable: str, default: Path) -> Path:
    return absolute(os.environ.get(variable) or default)


def _settings_folder() -> Path:
    return _folder("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop_files() -> list[Path]:
    if sys.platform == "darwin":
        folders = [Path.home() / "Library" / "Application Support"]
    elif sys.platform == "win32":
        # Installed as a package, it has a roaming folder of its own, whose file hides the usual one.
        packages = _folder("LOCALAPPDATA", Path.home() / "AppData" / "Local") / "Packages"
        folders = [package / "LocalCache" / "Roaming" for package in sorted(packages.glob("Claude_*"))]
        folders.append(_folder("APPDATA", Path.home() / "AppData" / "Roaming"))
    else:
        folders = [_settings_folder()]
    return [folder / "Claude" / "claude_desktop_config.json" for folder in folders]


def _opencode_files() -> list[Path]:
    """OpenCode merges these, and the one with comments wins. That one is edited only if the owner has it."""
    plain, commented = (_settings_folder() / "opencode" / name for name in ("opencode.json", "opencode.jsonc"))
    return [commented, plain] if commented.exists() else [plain, commented]


TARGETS = {
    target.name: target
    for target in (
        Target(
            "codex",
            "Codex",
            lambda: [_folder("CODEX_HOME", Path.home() / ".codex") / "config.toml"],
            "codex",
            table="mcp_servers",
            starts_in_project=True,
        ),
        Target(
            "claude-desktop",
            "Claude Desktop",
            _claude_desktop_files,
            "",
            "Restart Claude Desktop: quit it, since closing its window is not enough.",
        ),
        Target(
            "claude-code",
            "Claude Code",
            lambda: [_folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"],
            "claude",
            starts_in_project=True,
        ),
        Target("cursor", "Cursor", lambda: [Path.home() / ".cursor" / "mcp.json"], "cursor"),
        Target(
            "gemini",
            "Gemini CLI",
            lambda: [_folder("GEMINI_CLI_HOME", Path.home()) / ".gemini" / "settings.json"],
            "gemini",
            "Restart Gemini CLI. It starts its servers only in a folder that you have told it to trust.",
            starts_in_project=True,
        ),
        Target("opencode", "OpenCode", _opencode_files, "opencode", table="mcp", starts_in_project=True),
        Target(
            "hermes",
            "Hermes",
            lambda: [hermes.home() / "config.yaml"],
            "hermes",
            "Restart Hermes's gateway with `hermes gateway restart`, or start it with `hermes gateway run`.",
            table="mcp_servers",
            server="chatbridge",
            groups="workbench,workers",
        ),
    )
}


def editable_files() -> frozenset[str]:
    """List every file that `connect` has edited or would edit, both as named and with links followed.

    They tell other programs what to run, so the file tools never write them. It needs no database.
    """
    named = {str(file) for target in TARGETS.values() for file in target.files()} | {str(hermes.home() / ".env")}
    # A server that was started without a program's variable must still guard that program's usual file.
    usual = (".codex/config.toml", ".claude.json", ".gemini/settings.json")
    usual_opencode = (f".config/opencode/{name}" for name in ("opencode.json", "opencode.jsonc", "config.json"))
    named |= {str(Path.home() / name) for name in (*usual, *usual_opencode)}
    try:
        status = record.path().stat()
        named |= _recorded(record.path(), status.st_mtime_ns, status.st_ino)
    except FileNotFoundError:
        pass
    return frozenset(named | {os.path.realpath(path) for path in named})


@lru_cache(maxsize=1)
def _recorded(*_version: object) -> frozenset[str]:
    return frozenset(name for path, edit in record.load().files.items() for name in (path, edit.named))
