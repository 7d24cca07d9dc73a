"""Where this program is, and how to name or start it: as a checkout or as an installed package."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED_APPS = PACKAGE / "apps"
INSTALLED = BUNDLED_APPS.is_dir()
CODE = PACKAGE if INSTALLED else PACKAGE.parent


def command(*arguments: str) -> list[str]:
    """Build a command line for this program that needs no PATH and works from any folder."""
    entry = ["-P", "-m", "hermesbridge"] if INSTALLED else [str(CODE / "manage.py")]
    return [sys.executable, *entry, *arguments]


def quote(*words: object) -> str:
    """Write words so that this system's shell reads them back unchanged."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])


def _name() -> str:
    script = shutil.which("hermesbridge", path=sysconfig.get_path("scripts")) if INSTALLED else None
    if script is None:
        return quote(*command())
    on_path = shutil.which("hermesbridge")
    return "hermesbridge" if on_path and os.path.samefile(on_path, script) else quote(script)


NAME = _name()
"""What messages tell the owner to type. It runs as it stands, in any folder."""
