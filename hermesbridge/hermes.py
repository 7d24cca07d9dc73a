"""Finding the Hermes installation, and reading its files without changing them."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from hermesbridge import network, program
from hermesbridge.errors import BridgeError
from hermesbridge.formats import yaml_text
from hermesbridge.formats.trees import FormatError
from hermesbridge.models import bridge_settings
from hermesbridge.text import clip

DEFAULT_API_PORT = 8642
MIN_KEY_LENGTH = 16
"""Hermes stays up with no listener when its key is shorter."""
_PROFILE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


@dataclass(frozen=True)
class Gateway:
    url: str
    key: str = field(repr=False)


def default_home() -> Path:
    if os.name == "nt":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local") / "hermes"
    return Path.home() / ".hermes"


def home() -> Path:
    chosen = os.environ.get("HERMES_HOME")
    return Path(os.path.abspath(os.path.expanduser(chosen))) if chosen else default_home()


def root_home() -> Path:
    """The home that holds the profiles and the kanban boards, also when HERMES_HOME names one profile."""
    return home().parent.parent if home().parent.name == "profiles" else home()


def profiles() -> dict[str, Path]:
    """Each profile's home, by name. A gateway that multiplexes makes a `profiles/default`, which is none."""
    folders = sorted(path for path in (root_home() / "profiles").glob("*") if path.is_dir())
    others = {path.name: path for path in folders if path.name != "default" and _PROFILE_NAME.fullmatch(path.name)}
    return {"default": root_home()} | others


def diverted_to() -> Path | None:
    """The home that a plain `hermes` runs in after `hermes profile use`, if that is not `home()`."""
    file = home() / "active_profile"
    if home() != root_home() or not file.is_file():
        return None
    chosen = profiles().get(file.read_text(encoding="utf-8", errors="replace").strip())
    return None if chosen == home() else chosen


def config(profile_home: Path | None = None) -> Mapping[str, Any]:
    """A profile's config.yaml as it is now; empty if there is none."""
    return _read((profile_home or home()) / "config.yaml")


def dotenv(profile_home: Path | None = None) -> Mapping[str, Any]:
    return _read((profile_home or home()) / ".env")


def dig(tree: Any, *keys: str) -> Any:
    """A value deep in a configuration, or None."""
    for key in keys:
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def binary() -> Path:
    """The absolute path of the `hermes` command."""
    chosen = os.path.expanduser(bridge_settings().hermes_bin)
    venv = root_home() / "hermes-agent" / "venv"
    usual = os.pathsep.join(map(str, (Path.home() / ".local" / "bin", venv / "bin", venv / "Scripts")))
    if found := shutil.which(chosen or "hermes") or shutil.which(chosen or "hermes", path=usual):
        return Path(found).absolute()
    raise BridgeError(
        "hermes_not_found",
        f"The Hermes program {chosen or 'hermes'} was not found. Install it with `pip install hermes-agent`, "
        f"or name it with `{program.NAME} config set hermes_bin PATH`.",
        status=503,
    )


def child_environment() -> dict[str, str]:
    """For a Hermes child: without the bridge's own variables, or any that would redirect its imports or boards."""
    dropped = ("HERMESBRIDGE_", "HERMES_KANBAN_", "DJANGO_", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    if boards := os.environ.get("HERMES_KANBAN_HOME"):
        kept["HERMES_KANBAN_HOME"] = boards
    return kept | {"HERMES_HOME": str(home())}


def run(*arguments: str, timeout: float = 60) -> subprocess.CompletedProcess[str]:
    """Run a short Hermes command. Many exit 0 when they fail, so check what it printed or did."""
    try:
        return subprocess.run(
            [binary(), *arguments],
            cwd=home(),
            env=child_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"no answer in {timeout:g} s"
        raise BridgeError(
            "hermes_failed", f"`hermes {arguments[0]}` could not run ({cause}). Try it in a terminal.", status=503
        ) from None


def gateway() -> Gateway:
    """Where Hermes's API listens: from the bridge's settings, else from Hermes's files as they are now."""
    settings = bridge_settings()
    key = settings.hermes_api_key or api_setting("key")
    if len(key) < MIN_KEY_LENGTH or not (key.isascii() and key.isprintable()):
        raise BridgeError("a2a_unreachable", _why_no_api(key), retryable=True, status=503)
    return Gateway(settings.hermes_api_url.rstrip("/") or _api_url(), key)


def _api_url() -> str:
    host, port = api_setting("host"), api_setting("port") or DEFAULT_API_PORT
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if not network.is_loopback_url(url):
        raise BridgeError(
            "a2a_unreachable",
            f"Hermes's API is set to listen at {clip(url, 100)}, and the bridge calls only this machine. "
            f"Correct API_SERVER_HOST and API_SERVER_PORT in {home() / '.env'}, then run `hermes gateway restart`.",
            status=503,
        )
    return url


def api_setting(name: str) -> str:
    """The `key`, `host` or `port` that Hermes gives its API, or nothing."""
    variable, tree = f"API_SERVER_{name.upper()}", config()
    places = (
        dotenv().get(variable),
        os.environ.get(variable),
        tree.get(variable),
        dig(tree, "platforms", "api_server", "extra", name),
        dig(tree, "gateway", "platforms", "api_server", "extra", name),
    )
    return next((str(value).strip() for value in places if value), "")


def _why_no_api(key: str) -> str:
    turn_on = f"run `{program.NAME} connect hermes`, then `hermes gateway run`"
    if key:
        return (
            f"Hermes's API key must be {MIN_KEY_LENGTH} or more plain characters. "
            f"Remove API_SERVER_KEY from its files in {home()}, {turn_on}."
        )
    if not home().is_dir():
        return (
            f"Hermes was not found in {home()}. Set HERMES_HOME if it lives elsewhere. "
            f"Otherwise run `pip install hermes-agent aiohttp` and `hermes setup`, {turn_on}."
        )
    return f"Hermes's API is off: {home() / '.env'} has no API_SERVER_KEY. To turn it on, {turn_on}."


def _read(path: Path) -> Mapping[str, Any]:
    try:
        status = path.stat()
        return _parse(path, (status.st_mtime_ns, status.st_size, status.st_ino))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        # Another message may quote the file, which holds keys.
        cause = error if isinstance(error, FormatError) else type(error).__name__
        raise BridgeError("hermes_config", f"{path} cannot be read ({cause}). Mend it.", status=503) from None


@lru_cache(maxsize=32)
def _parse(path: Path, _version: tuple[int, int, int]) -> Mapping[str, Any]:
    if path.name == ".env":
        return dotenv_values(path, encoding="utf-8-sig")
    tree = yaml_text.load(path.read_text(encoding="utf-8-sig"))
    return tree if isinstance(tree, dict) else {}
