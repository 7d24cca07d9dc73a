"""The `hermes` command: finding it, and running it."""

import os
import shutil
import subprocess
from pathlib import Path

from hermesbridge import safe_which
from hermesbridge.errors import BridgeError
from hermesbridge.hermes.homes import INSTALL, home, root_home
from hermesbridge.lib import program
from hermesbridge.models import bridge_settings


def binary() -> Path:
    """Give the absolute path of the `hermes` command."""
    chosen = os.path.expanduser(bridge_settings().hermes_bin)
    name, code = chosen or "hermes", root_home() / "hermes-agent"
    usual = (
        Path.home() / ".local" / "bin",
        root_home() / "bin",
        code / ".hermes" / "bin",
        code / "venv" / "bin",
        code / "venv" / "Scripts",
    )
    # One in a writable root is taken only if there is no other, since Hermes itself may be installed there.
    found = None if os.path.dirname(name) else safe_which.find(name, usual)
    if found := found or shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, usual))):
        return Path(found).absolute()
    raise BridgeError(
        "hermes_not_found",
        f"The Hermes program {chosen or 'hermes'} was not found.",
        f"Install it with {INSTALL}, or name it with `{program.NAME} config set hermes_bin PATH`.",
        status=503,
    )


def child_environment() -> dict[str, str]:
    """Build a Hermes child's environment, without our own variables or any that redirect its imports or boards."""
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
            "hermes_failed", f"`hermes {arguments[0]}` could not run ({cause}).", "Try it in a terminal.", status=503
        ) from None
