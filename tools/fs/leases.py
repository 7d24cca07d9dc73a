"""Asking Linux whether a file is in use. It knows of every program, and of files that are mapped or deleted."""

import signal
import sys
from contextlib import suppress

from tools.fs import safe_open

if sys.platform == "linux":
    import fcntl


def has_a_writer(file: int) -> bool | None:
    """Tell whether a file is open for writing, by a descriptor that only reads it. Give None if nobody can say."""
    return refuses_a_lease(file, alone=False)


def is_being_written(path: str) -> bool:
    """Tell whether a path is known to hold a file that is open for writing."""
    with suppress(OSError), safe_open.open_file(path) as file:
        return bool(has_a_writer(file.fileno()))
    return False


def refuses_a_lease(file: int, *, alone: bool) -> bool | None:
    """A lease to be `alone` is refused while anyone else has the file open at all."""
    if sys.platform != "linux":
        return None
    try:
        # If another opens it just now, the kernel signals. The usual signal would end this process.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK if alone else fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:  # It will not say for another user's file, and on some file systems.
        return None
    return False
