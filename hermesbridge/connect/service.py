"""The service that starts Hermes's gateway at login. Only `rollback --include-gateway-service` touches it."""

import hashlib
import os
import sys
from pathlib import Path

from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip


def definitions() -> list[Path]:
    """Say where Hermes may keep it, which differs by version. On Windows it is a scheduled task, and no file."""
    home = hermes.home().resolve()
    suffixes = ["" if hermes.home() == hermes.root_home() else f"-{hermes.home().name}"]
    if home != hermes.default_home().resolve():
        suffixes.insert(0, f"-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}")
    if sys.platform == "win32":
        return []
    if sys.platform == "darwin":
        return [Path.home() / "Library" / "LaunchAgents" / f"ai.hermes.gateway{suffix}.plist" for suffix in suffixes]
    folders = filter(None, (os.environ.get("XDG_CONFIG_HOME"), str(Path.home() / ".config")))
    return [Path(folder, "systemd", "user", f"hermes-gateway{s}.service") for folder in folders for s in suffixes]


def definition() -> Path | None:
    """Give the first of those that exists, unless it runs another home's gateway."""
    for file in filter(Path.exists, definitions()):
        text = file.read_bytes()
        if b"HERMES_HOME" not in text or any(os.fsencode(h) in text for h in (hermes.home(), hermes.home().resolve())):
            return file
    return None


def remove() -> str:
    """Judged by the file, since Hermes exits 0 also when it removes nothing."""
    file = definition()
    done = hermes.run("gateway", "uninstall", timeout=180)
    said = clip(" ".join((done.stdout + done.stderr).split()), 300) or "nothing"
    if file.exists() if file else done.returncode:
        raise BridgeError(
            "service_not_removed",
            f"The gateway's service is still installed. Hermes said: {said} Run `hermes gateway uninstall` yourself.",
        )
    return "Removed the gateway's service." if file else f"Asked Hermes to remove its service. It said: {said}"
