"""Whether a program has a file open. It would go on with the old file once that was replaced, and lose its writes."""

import os
import sys
from contextlib import suppress
from functools import cached_property

import psutil

from tools.fs import leases, safe_open
from tools.fs.paths import deepest_holder

_GRANT_NO_LEASES = ("nfs", "cifs", "smb")


class OpenFiles:
    """One look at the programs that run. Windows needs none, since it refuses to replace such a file."""

    def is_being_written(self, path: str) -> bool:
        """Tell whether a program has a file open for writing. Only Linux can say."""
        return self._refuses_a_lease(path, alone=False) is True

    def is_open(self, path: str) -> bool:
        refuses = self._refuses_a_lease(path, alone=True)
        if refuses is None:
            return sys.platform != "win32" and path in self._of_processes
        return refuses

    def _refuses_a_lease(self, path: str, *, alone: bool) -> bool | None:
        """Ask the kernel, which knows of containers' and other users' programs too. Give None if it cannot say."""
        if sys.platform != "linux":
            return None
        try:
            with safe_open.open_file(path) as file:
                refuses = leases.refuses_a_lease(file.fileno(), alone=alone)
        except BlockingIOError:  # Another program holds a lease on it.
            refuses = True
        except OSError:
            return None
        if not refuses:
            return refuses
        kind = self._file_systems.get(deepest_holder(path, self._file_systems, os.sep), "")
        return None if kind.startswith(_GRANT_NO_LEASES) else True

    @cached_property
    def _file_systems(self) -> dict[str, str]:
        return {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}

    @cached_property
    def _of_processes(self) -> set[str]:
        paths: set[str] = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):  # It has ended, or is another user's.
                paths.update(file.path for file in process.open_files())
        return paths
