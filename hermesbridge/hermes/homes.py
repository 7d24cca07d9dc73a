"""Hermes's homes and profiles, and reading their configuration without changing it."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from hermesbridge.errors import BridgeError
from hermesbridge.formats import yaml_text
from hermesbridge.formats.trees import FormatError
from hermesbridge.lib.files import absolute
from hermesbridge.lib.nested import dig

_INSTALLER = "https://hermes-agent.nousresearch.com/install"
INSTALL = f"`irm {_INSTALLER}.ps1 | iex`" if os.name == "nt" else f"`curl -fsSL {_INSTALLER}.sh | bash`"
"""Its makers' own command."""
_PROFILE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


def default_home() -> Path:
    if os.name == "nt":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local") / "hermes"
    return Path.home() / ".hermes"


def home() -> Path:
    chosen = os.environ.get("HERMES_HOME")
    return absolute(chosen) if chosen else default_home()


def root_home() -> Path:
    """Give the home that holds the profiles and the kanban boards, also when HERMES_HOME names one profile."""
    return home().parent.parent if home().parent.name == "profiles" else home()


def profiles() -> dict[str, Path]:
    """Give each profile's home, by name. A gateway that multiplexes makes a `profiles/default`, which is none."""
    folders = sorted(path for path in (root_home() / "profiles").glob("*") if path.is_dir())
    others = {path.name: path for path in folders if path.name != "default" and _PROFILE_NAME.fullmatch(path.name)}
    return {"default": root_home()} | others


def home_of(profile: str) -> Path | None:
    """To a gateway, `default` is the home that it was started in."""
    return home() if profile == "default" else profiles().get(profile)


def active_profile_home() -> Path | None:
    """Give the home that a plain `hermes` runs in after `hermes profile use`, if that is not `home()`."""
    file = home() / "active_profile"
    if home() != root_home() or not file.is_file():
        return None
    chosen = profiles().get(file.read_text(encoding="utf-8", errors="replace").strip())
    return None if chosen == home() else chosen


def config(profile_home: Path | None = None) -> Mapping[str, Any]:
    """Give a profile's config.yaml as it is now; empty if there is none."""
    return _read((profile_home or home()) / "config.yaml")


def dotenv(profile_home: Path | None = None) -> Mapping[str, Any]:
    return _read((profile_home or home()) / ".env")


def terminal_elsewhere() -> str:
    """Name Hermes's terminal backend if that is a container or another machine, such as docker or ssh."""
    try:
        backend = str(dig(config(), "terminal", "backend") or dotenv().get("TERMINAL_ENV") or "local")
    except BridgeError:  # `doctor` reports a file that cannot be read.
        return ""
    return "" if backend == "local" else backend


def _read(path: Path) -> Mapping[str, Any]:
    try:
        status = path.stat()
        return _parse(path, (status.st_mtime_ns, status.st_size, status.st_ino))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        # Another message may quote the file, which holds keys.
        cause = error if isinstance(error, FormatError) else type(error).__name__
        raise BridgeError("hermes_config", f"{path} cannot be read ({cause}).", "Fix it.", status=503) from None


@lru_cache(maxsize=32)
def _parse(path: Path, _version: tuple[int, int, int]) -> Mapping[str, Any]:
    if path.name == ".env":
        return dotenv_values(path, encoding="utf-8-sig")
    tree = yaml_text.load(path.read_text(encoding="utf-8-sig"))
    return tree if isinstance(tree, dict) else {}
