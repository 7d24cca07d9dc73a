"""The service that starts Hermes's gateway at login. Only `rollback --include-gateway-service` touches it."""

import sys
from pathlib import Path

from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.text import clip


def definition() -> Path | None:
    """Where Hermes keeps it. On Windows it is a scheduled task, and no file."""
    suffix = "" if hermes.home() == hermes.root_home() else f"-{hermes.home().name}"
    if sys.platform == "win32":
        return None
    if sys.platform == "darwin":
        return Path.home() / "Library" / "LaunchAgents" / f"ai.hermes.gateway{suffix}.plist"
    return Path.home() / ".config" / "systemd" / "user" / f"hermes-gateway{suffix}.service"


def remove() -> str:
    """Judged by the file, since Hermes exits 0 also when it removes nothing."""
    file = definition()
    existed = file is not None and file.exists()
    done = hermes.run("gateway", "uninstall", timeout=180)
    said = clip(" ".join((done.stdout + done.stderr).split()), 300) or "nothing"
    if file.exists() if file else done.returncode:
        raise BridgeError(
            "service_not_removed",
            f"The gateway's service is still installed. Hermes said: {said} Run `hermes gateway uninstall` yourself.",
        )
    return "Removed the gateway's service." if existed else f"Asked Hermes to remove its service. It said: {said}"
