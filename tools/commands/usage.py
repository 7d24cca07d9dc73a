"""What the processes of one command use: memory, threads, and the files that they write."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from hermesbridge.lib import processes

_OWN_MEMORY = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+) kB", re.MULTILINE)
_DELETED = " (deleted)"


class Usage(NamedTuple):
    threads: int = 0
    resident_bytes: int = 0
    """Quick to learn, but it counts a shared page once for each process, and mapped files too."""
    written_bytes: int | None = 0
    """None where the system does not tell."""


class DeletedFile(NamedTuple):
    """A file that has no name any more, and takes room for as long as it is open."""

    path: str
    device: int
    size: int


class Family:
    """The processes of one command. Each process of the machine is looked at only once, to see if it belongs."""

    def __init__(self, leader: int, tag: str, strangers: set[int]) -> None:
        self._leader, self._tag = leader, tag
        self._seen = strangers - {leader}
        self._members: dict[int, psutil.Process] = {}

    def usage(self) -> Usage:
        self._take_in_new_members()
        threads = resident = written = 0
        tells_writes = hasattr(psutil.Process, "io_counters")
        for member in self._members.values():
            with suppress(psutil.Error, OSError), member.oneshot():
                threads += member.num_threads()
                resident += member.memory_info().rss
                if tells_writes:  # A process's count includes those of the children that it has waited for.
                    counts = member.io_counters()
                    written += max(counts.write_bytes, getattr(counts, "write_chars", 0))
        return Usage(threads, resident, written if tells_writes else None)

    def own_memory_bytes(self) -> int:
        """Give the memory that ending them would free. It takes some milliseconds for each gigabyte."""
        return sum(map(_own_memory_bytes, self._members.values()))

    def deleted_files(self) -> list[DeletedFile]:
        """List the deleted files that they hold open. Only Linux tells."""
        if sys.platform != "linux":
            return []
        return list({identity: file for pid in self._members for identity, file in _deleted_files(pid)}.values())

    def _take_in_new_members(self) -> None:
        present = set(psutil.pids())
        self._members = {pid: member for pid, member in self._members.items() if pid in present}
        children: dict[int, list[psutil.Process]] = {}
        joining = []
        for pid in present - self._seen:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                parent = process.ppid()
                children.setdefault(parent, []).append(process)
                if pid == self._leader or parent in self._members or processes.belongs(pid, self._leader, self._tag):
                    joining.append(process)
        self._seen = present
        while joining:
            member = joining.pop()
            self._members[member.pid] = member
            joining += children.pop(member.pid, [])


def _own_memory_bytes(process: psutil.Process) -> int:
    with suppress(OSError):
        if shares := _OWN_MEMORY.findall(Path(f"/proc/{process.pid}/smaps_rollup").read_bytes()):
            return sum(map(int, shares)) * 1024
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0


def _deleted_files(pid: int) -> Iterator[tuple[tuple[int, int], DeletedFile]]:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if (target := os.readlink(descriptor)).endswith(_DELETED):
                    status = os.stat(descriptor)
                    file = DeletedFile(target.removesuffix(_DELETED), status.st_dev, status.st_blocks * 512)
                    yield (status.st_dev, status.st_ino), file
