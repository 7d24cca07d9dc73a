"""Starting a server for a relay that finds none."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.files import private_opener
from hermesbridge.storage import data_folder

START_SECONDS = 25


def find_or_start() -> data_folder.RunningServer:
    if server := data_folder.running_server():
        return server
    try:
        # Of two relays, the second waits here and then finds the first one's server.
        with data_folder.lock("launch").acquire(timeout=START_SECONDS):
            return _start()
    except OSError as error:
        raise _failure(str(error)) from None


@cache
def start_in_background() -> None:
    """Begin to start a server, once. If it cannot start, the first call that needs it says why."""

    def start() -> None:
        with suppress(BridgeError):
            find_or_start()

    threading.Thread(target=start, daemon=True).start()


def _start() -> data_folder.RunningServer:
    deadline = time.monotonic() + START_SECONDS
    child = None
    while (server := data_folder.running_server()) is None:
        if data_folder.stop_marker().exists():
            raise BridgeError(
                "bridge_stopped",
                "The owner has stopped Hermes Bridge.",
                f"`{program.NAME} runserver` starts it again.",
                retryable=True,
            )
        if time.monotonic() > deadline:
            raise _failure(f"it did not listen within {START_SECONDS} s")
        if not _server_is_starting_or_leaving():
            if child is None:
                child = _spawn()
            elif child.poll() is not None:
                said = (data_folder.path() / "logs" / "launch.log").read_text(encoding="utf-8", errors="replace")
                raise _failure(said.strip().rpartition("\n")[2][:500].rstrip("."))
        time.sleep(0.05)
    return server


def _server_is_starting_or_leaving() -> bool:
    try:
        with data_folder.lock("server").acquire(blocking=False):
            return False
    except TimeoutError:
        return True


def _spawn() -> subprocess.Popen[bytes]:
    """Detached, so that the server outlives this relay and its client."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    with open(data_folder.folder("logs") / "launch.log", "wb", opener=private_opener) as log:
        return subprocess.Popen(
            program.command("runserver"),
            cwd=data_folder.path(),
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            creationflags=flags,
        )


def _environment() -> dict[str, str]:
    """Give the owner's homes and PATH, as `connect` saw them. A worker's mark must not pass to the whole server."""
    inherited = {name: value for name, value in os.environ.items() if name != "HERMES_CHATBRIDGE_WORKER"}
    return inherited | data_folder.recorded_environment() | {"HERMESBRIDGE_HOME": str(data_folder.path())}


def _failure(cause: str) -> BridgeError:
    return BridgeError(
        "bridge_unavailable",
        f"Hermes Bridge could not be started: {cause}.",
        f"Run `{program.NAME} runserver` in a terminal to see why.",
        retryable=True,
    )
