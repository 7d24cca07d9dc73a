"""The caps on one command, and the meter that tells when its processes have passed one.

The kernel holds an ordinary user to the cap on processes. Memory, disks and root's processes are measured, so a command
can overshoot by what it takes between two looks.
"""

import errno
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from hermesbridge.lib import files, processes, program

MEGABYTE = 1_000_000
KEPT_DISK_BYTES = 256 * MEGABYTE
"""A command must leave this much of a disk free, or half of what was free at its start if that is less."""
NICENESS = 10

_LOOK_SECONDS, _SHORTEST_PAUSE_SECONDS, _OPEN_FILES_SECONDS = 0.25, 0.01, 1
_REST = 10
"""After a look, the meter rests at least this many times as long as the look took, and at most two seconds."""
_FASTEST_WRITING = 4000 * MEGABYTE
"""In bytes a second. The less room a disk has, the more often it is looked at."""
_LEAST_SHARE = 1 / 20
"""A command that wrote less than this share of what a disk has lost is not the one that fills it."""
_OTHERS_NEW_PROCESSES = 1024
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


class ProcessFamily:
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

    def sleep(self) -> dict[str, bytes] | None:
        """Give a value that stays the same for only as long as none of them runs. It is None unless all are asleep."""
        first = self._switches()
        return first if first and first == self._switches() else None  # One may have been born during the first.

    def _switches(self) -> dict[str, bytes] | None:
        """Give for each thread how often it has left the processor. Only Linux tells."""
        self._take_in_new_members()
        found = {}
        try:
            for pid in self._members:
                for thread in os.listdir(f"/proc/{pid}/task"):
                    status = Path(f"/proc/{pid}/task/{thread}/status").read_bytes()
                    _, tells, counts = status.partition(b"\nvoluntary_ctxt_switches:")
                    if not tells or not re.search(rb"\nState:\s+[STZ]", status):
                        return None
                    found[thread] = counts
        except OSError:
            return None
        return found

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
                target = os.readlink(descriptor)
                if target.endswith(_DELETED):
                    status = os.stat(descriptor)
                    file = DeletedFile(target.removesuffix(_DELETED), status.st_dev, status.st_blocks * 512)
                    yield (status.st_dev, status.st_ino), file


class PassedCap(NamedTuple):
    ended_by: str
    explanation: str


@dataclass(frozen=True)
class Caps:
    memory_bytes: int
    processes: int
    """Threads count too."""
    folders: tuple[str, ...]
    """The command may not fill the disks that hold these."""

    @classmethod
    def of(cls, memory_megabytes: int, processes: int, folders: tuple[str, ...]) -> "Caps":
        """Give the caps for these settings on this machine. No megabytes means half of its memory."""
        memory = memory_megabytes * MEGABYTE or _machine_memory_bytes() // 2
        return cls(memory, min(processes, group_limit("pids.max") // 2), folders)


@cache
def _machine_memory_bytes() -> int:
    return min(int(psutil.virtual_memory().total), group_limit("memory.max"))


@cache
def group_limit(name: str, groups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """Give the tightest such limit that a container or systemd has set for the bridge and its commands together."""
    limits = [sys.maxsize]
    with suppress(OSError):
        group = Path(os.fsdecode(own.read_bytes()).rpartition("0::/")[2].strip())
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # It reads "max" where there is none.
                limits.append(int((groups / folder / name).read_bytes()))
    return min(limits)


def users_process_limit(cap: int | None) -> int | None:
    """Give the limit on all of the user's processes that a child starts with, or None to leave it as it is.

    It keeps a quarter of the user's own limit for the bridge and the owner. A `cap` lowers it further, for a command
    whose processes the kernel does not count apart.
    """
    if sys.platform == "win32":
        return None
    import resource

    limits = []
    inherited = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if inherited != resource.RLIM_INFINITY:
        limits.append(inherited - inherited // 4)
    if cap and sys.platform == "linux":
        with suppress(OSError):
            running = int(Path("/proc/loadavg").read_bytes().split()[3].partition(b"/")[2])
            limits.append(running + cap + _OTHERS_NEW_PROCESSES)
    return min(limits, default=None)


class _Disk:
    def __init__(self, folder: str) -> None:
        self.folder, self.room = folder, files.room(folder)
        self.kept = min(KEPT_DISK_BYTES, self.room // 2)
        self._room_then, self._written_then = self.room, 0

    def look(self) -> None:
        with suppress(OSError):  # The command has removed the folder.
            self.room = files.room(self.folder)

    def is_filled_by(self, usage: Usage) -> bool:
        """Tell whether the disk is nearly full, and the command has had a real part in that since it last was not."""
        if self.room >= 2 * self.kept:
            self._room_then, self._written_then = self.room, usage.written_bytes or 0
        if self.room >= self.kept:
            return False
        if usage.written_bytes is None:
            return True
        return usage.written_bytes - self._written_then >= (self._room_then - self.room) * _LEAST_SHARE


class Meter:
    """Only one thread may call its methods. Any may read its attributes."""

    def __init__(self, caps: Caps, pid: int, family: ProcessFamily) -> None:
        self.most_threads = 0
        self.deleted_files: list[DeletedFile] = []
        self._caps, self._pid, self._family = caps, pid, family
        self._look_at = time.monotonic() + _LOOK_SECONDS
        self._open_files_at = 0.0
        self._yields = sys.platform != "linux"
        self._disks: dict[int, _Disk] = {}
        for folder in caps.folders:
            with suppress(OSError):
                self._disks.setdefault(os.stat(folder).st_dev, _Disk(folder))
        self._yield_the_processor()

    def pause(self) -> float:
        """Give the seconds until the next `check`."""
        until_filled = [(disk.room - disk.kept) / _FASTEST_WRITING for disk in self._disks.values()]
        until_look = self._look_at - time.monotonic()
        return max(min([until_look, *until_filled]), _SHORTEST_PAUSE_SECONDS)

    def check(self) -> PassedCap | None:
        """Give the cap that the command has passed, if it has."""
        is_due = time.monotonic() >= self._look_at
        for disk in self._disks.values():
            before = disk.room
            disk.look()
            if disk.room < min(before, disk.kept):
                is_due = True
        if not is_due:
            return None
        began = time.thread_time()
        self._yield_the_processor()
        overrun = self._overrun(self._family.usage())
        self._look_at = time.monotonic() + min(max(_REST * (time.thread_time() - began), _LOOK_SECONDS), 2)
        return overrun

    def _overrun(self, usage: Usage) -> PassedCap | None:
        caps = self._caps
        self.most_threads = max(self.most_threads, usage.threads)
        if usage.threads > caps.processes + 1:  # Bubblewrap itself is the one more.
            return PassedCap("processes", f"It was ended. {too_many_processes(caps)}")
        for disk in self._disks.values():
            if disk.is_filled_by(usage):
                left = f"which had {disk.room // MEGABYTE:,} MB left"
                return PassedCap("disk", f"It was ended, because it was filling the disk of {disk.folder}, {left}.")
        if time.monotonic() >= self._open_files_at:
            self.deleted_files = self._family.deleted_files()
            self._open_files_at = time.monotonic() + _OPEN_FILES_SECONDS
        in_files = sum(file.size for file in self.deleted_files if file.path.startswith("/memfd:"))
        is_near = usage.resident_bytes + in_files > caps.memory_bytes
        if is_near and max(self._family.own_memory_bytes(), in_files) > caps.memory_bytes:
            megabytes = caps.memory_bytes // MEGABYTE
            return PassedCap(
                "memory",
                f"It was ended, because it used over {megabytes:,} MB of memory. The owner can raise that with "
                f"`{program.NAME} config set command_memory_megabytes {megabytes * 2}`.",
            )
        return None

    def _yield_the_processor(self) -> None:
        """Lower the priority of its whole session, since Linux weighs sessions before it looks at a process's own."""
        if self._yields:
            return
        try:
            Path(f"/proc/{self._pid}/autogroup").write_bytes(b"%d" % NICENESS)
            self._yields = True
        except OSError as error:
            self._yields = error.errno != errno.EAGAIN  # The kernel takes ten such changes a second.


def too_many_processes(caps: Caps) -> str:
    return (
        f"A command may have {caps.processes:,} processes and threads. The owner can raise that with "
        f"`{program.NAME} config set command_processes {caps.processes * 2}`."
    )
