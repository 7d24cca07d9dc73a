"""What real processes in tests share: a clean environment, free ports, and waiting."""

import atexit
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parents[2]
PEERS = CHECKOUT / ".venv-peers" / "bin"
HERMES = Path(os.environ.get("TEST_HERMES") or PEERS / "hermes")
"""The `hermes` under test. `make test-hermes` names another."""
PATIENCE = 90
"""Seconds. Only a failing test waits this long."""


def clean_environment(user_home, **more):
    """Nothing of the developer's but PATH."""
    user_home.mkdir(parents=True, exist_ok=True)
    return {"PATH": os.environ["PATH"], "HOME": str(user_home), "LANG": "C.UTF-8"} | {
        name: str(value) for name, value in more.items()
    }


def free_port():
    """For a program that cannot take port 0.

    The port stays bound until the tests end, so no other test gets it. It does not listen, and so refuses connections.
    Linux lets a server that sets SO_REUSEADDR, as servers do, take it all the same. Elsewhere it must be let go.
    """
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform == "linux":
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        atexit.register(holder.close)
    else:
        holder.close()
    return port


def eventually(condition, what="the condition", seconds=PATIENCE):
    """The first true value of `condition()`, for a change in another process that offers no event to wait on."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"Gave up waiting for {what}."
        time.sleep(min(0.02 + waited / 5, 0.4))  # Asking often would take the processor from what is awaited.
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def working_in(folder):
    """The processes that work in a folder. In the sandbox, a process does not know the pid that it has outside."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):  # Another test's process may work in a folder whose path is too long.
            if psutil.Process(pid).cwd() == str(folder) and is_alive(pid):
                found.append(pid)
    return found


def kill_tree(process):
    """End a Popen that a test started, with its descendants."""
    if process.poll() is None:
        for member in psutil.Process(process.pid).children(recursive=True):
            try:
                member.kill()
            except psutil.NoSuchProcess:
                continue
        process.kill()
    process.wait()
