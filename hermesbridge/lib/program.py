"""Where this program is, and how to name or start it: as a checkout or as an installed package."""

import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED_APPS = PACKAGE / "apps"
INSTALLED = BUNDLED_APPS.is_dir()
CODE = PACKAGE if INSTALLED else PACKAGE.parent
NAME = "hermesbridge" if INSTALLED else "manage.py"
"""What messages tell the owner to type."""


def command(*arguments: str) -> list[str]:
    """A command line for this program that needs no PATH and works from any folder."""
    entry = ["-P", "-m", "hermesbridge"] if INSTALLED else [str(CODE / "manage.py")]
    return [sys.executable, *entry, *arguments]
