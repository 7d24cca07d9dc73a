"""The question that a command asks before it approves a whole disk or home folder."""

import sys
from collections.abc import Callable
from pathlib import Path

from hermesbridge.connect import levels
from hermesbridge.errors import BridgeError


def ask_first(folder: Path, say: Callable[[str], None]) -> None:
    """Return only if the folder is an ordinary one, or the owner says yes."""
    if not (why := levels.too_wide(folder)):
        return
    if sys.stdin is None or not sys.stdin.isatty():
        raise BridgeError("invalid_path", f"{why}.", "Name a project's folder, or add --yes to approve it anyway.")
    say(f"{why}. Approve it anyway? [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        sys.exit("Nothing was changed.")
