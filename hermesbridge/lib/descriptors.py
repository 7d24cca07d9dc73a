"""The limit on open files, which counts every connection and pipe too."""

import errno
import os
import sys
from contextlib import ExitStack, suppress

WANTED = 4096
"""The server raises its soft limit this far, if the hard limit allows."""

_SELECTABLE_ON_WINDOWS = 512

if sys.platform == "win32":

    def limit() -> int:
        """Give the most sockets that the event loop can watch."""
        return _SELECTABLE_ON_WINDOWS

    def raise_limit() -> None:
        """Do nothing, since that limit is fixed."""

else:
    import resource

    def limit() -> int:
        """Give the most files that this process may have open."""
        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return sys.maxsize if soft == resource.RLIM_INFINITY else soft

    def raise_limit() -> None:
        """Raise the soft limit, and keep the earlier one in `inherited`."""
        global inherited
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if limit() < (wanted := WANTED if hard == resource.RLIM_INFINITY else min(WANTED, hard)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            inherited = soft, hard


inherited: tuple[int, int] | None = None
"""The soft and hard limit from before `raise_limit`, if it changed them. The owner's programs get these."""


def budget() -> int:
    """Give how many descriptors are shared out, however high the limit is."""
    return min(limit(), WANTED)


def restore_limit(pid: int) -> None:
    """Give a child that has just started the inherited limit. Only Linux can set another process's."""
    if sys.platform == "linux" and inherited:
        with suppress(OSError):  # It has ended already.
            resource.prlimit(pid, resource.RLIMIT_NOFILE, inherited)


def ran_out(error: BaseException | None) -> bool:
    """Tell whether an error, or any that led to it, is that no more files can be opened."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return True
        error = error.__cause__ or error.__context__
    return False


def are_scarce() -> bool:
    """Tell whether fewer files can be opened now than a connection to the database takes."""
    with ExitStack() as opened:
        try:
            for _ in range(3):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            return ran_out(error)
    return False
