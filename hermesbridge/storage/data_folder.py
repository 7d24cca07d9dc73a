"""The data folder: where each thing in it lives, whether a server owns it, and whether it was replaced meanwhile."""

import errno
import json
import os
import sqlite3
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

from hermesbridge.lib.files import absolute, write_atomically

if TYPE_CHECKING:
    from filelock import BaseFileLock

REPLACED = "it, or its database, was moved or replaced while the server ran"
_TRUSTED_SECONDS = 0.001
"""One call asks many times whether the folder is replaced. Nobody replaces it and writes to it this quickly."""


class _OpenFolder:
    """The files that a server keeps open. Others must find the same ones under their names."""

    files: dict[str, tuple[int, int] | None] = {}
    looked_at = 0.0
    is_lost = False


class RunningServer(NamedTuple):
    pid: int
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def path() -> Path:
    if chosen := os.environ.get("HERMESBRIDGE_HOME"):
        return absolute(chosen)
    import platformdirs

    return platformdirs.user_data_path("hermesbridge", appauthor=False)


def folder(name: str = "") -> Path:
    """Give the data folder, or the named one inside it, created if need be and closed to other users."""
    if is_replaced():
        raise OSError(errno.ESTALE, REPLACED, str(path()))
    for each in (path(), path() / name):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
        if each.stat().st_mode & 0o077:
            each.chmod(0o700)
    return path() / name


def database() -> Path:
    return path() / "db.sqlite3"


def token_file(client: str) -> Path:
    return path() / "tokens" / client


def stop_marker() -> Path:
    """Present from `stop` until the next `runserver`. The server leaves when it appears, and no relay starts one."""
    return path() / "stopped"


def write_table(name: str, table: dict[str, str]) -> None:
    write_atomically(path() / name, json.dumps(table, indent=1).encode())


def read_table(name: str) -> dict[str, str]:
    """Read a JSON file that can be done without. One that is missing or damaged counts as empty."""
    try:
        return dict(json.loads((path() / name).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def record_environment(variables: dict[str, str]) -> None:
    write_table("environment.json", variables)


def recorded_environment() -> dict[str, str]:
    """Give the variables that `connect` recorded, for a server that a relay starts."""
    return read_table("environment.json")


def lock(name: str) -> "BaseFileLock":
    """Give a lock between processes, which the system releases when its holder dies."""
    from filelock import FileLock

    return FileLock(folder() / f"{name}.lock", mode=0o600)


def record_server(port: int) -> None:
    write_atomically(path() / "server.json", json.dumps({"pid": os.getpid(), "port": port}).encode())


def forget_server() -> None:
    if not is_replaced():
        (path() / "server.json").unlink(missing_ok=True)


def running_server() -> RunningServer | None:
    """Give the server that listens for this folder. A record that a crash left, or that was copied, does not count."""
    try:
        server = RunningServer(**json.loads((path() / "server.json").read_bytes()))
        # A dead server's pid may be reused, and a zombie's command line is empty.
        if "runserver" not in psutil.Process(server.pid).cmdline():
            return None
        return server if _is_locked() else None
    except (OSError, ValueError, TypeError, psutil.Error):
        return None


def hold() -> None:
    """Note which files this server has open. Call it with the server's lock held and the database open."""
    names = (*(f"{database()}{side}" for side in ("", "-wal", "-shm")), str(path() / "server.lock"))
    _OpenFolder.files = {name: _identity(name) for name in names}


def is_replaced() -> bool:
    """Tell a server whether its folder has been taken from under it. In any other process it never has."""
    if _OpenFolder.is_lost or not _OpenFolder.files:
        return _OpenFolder.is_lost
    now = time.monotonic()
    if now - _OpenFolder.looked_at > _TRUSTED_SECONDS:
        try:
            if any(_identity(name) != identity for name, identity in _OpenFolder.files.items()):
                note_replaced()
        except OSError:  # The disk fails, which whoever uses it will report.
            return False
        _OpenFolder.looked_at = now
    return _OpenFolder.is_lost


def note_replaced() -> None:
    _OpenFolder.is_lost = True


def _identity(name: str) -> tuple[int, int] | None:
    try:
        status = os.stat(name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _is_locked() -> bool:
    """Tell whether a server holds this folder's lock. The relay asks, and importing filelock would slow its start."""
    with open(path() / "server.lock", "rb") as file:
        try:
            if sys.platform == "win32":
                lock("server").acquire(blocking=False).lock.release()
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


class DatabaseConnection(sqlite3.Connection):
    """A connection that a server cannot open once its folder is replaced, since it would be to another database."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        refuse_if_replaced()
        super().__init__(*args, **kwargs)


def refuse_if_replaced() -> None:
    """Raise as SQLite would, if it looked whether its files had been moved."""
    if is_replaced():
        error = sqlite3.OperationalError(REPLACED)
        error.sqlite_errorcode = sqlite3.SQLITE_READONLY_DBMOVED
        raise error
