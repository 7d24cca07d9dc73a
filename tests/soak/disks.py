"""A data folder that fills up, turns read-only or is damaged, for root and for an ordinary user alike."""

import os
import resource
import shutil
import subprocess
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from hermesbridge.storage import reserve
from tests.support.processes import eventually

PAGE = 4096
LEAST_TO_START = 32768
"""The size of SQLite's -shm file."""
_PRIVATE_MOUNTS = ("unshare", "--user", "--map-root-user", "--mount")
_MOUNT = 'mount -t tmpfs -o size=16m,mode=700 tmpfs "$0"'


def without_privilege(command):
    """Root would write to a read-only folder all the same."""
    if os.geteuid() != 0:
        return command
    dropped = "-dac_override,-dac_read_search"
    return (shutil.which("setpriv") or "setpriv", f"--bounding-set={dropped}", f"--inh-caps={dropped}", *command)


@cache
def may_mount(folder):
    return subprocess.run([*_PRIVATE_MOUNTS, "sh", "-c", _MOUNT, folder], capture_output=True).returncode == 0


class SmallDisk:
    """A file system of 16 MiB over the data folder, which only the bridge sees. Stop the bridge to enter or leave."""

    def __init__(self, bridge):
        self.bridge, self.command = bridge, bridge.command

    def __enter__(self):
        home = self.bridge.home
        self.holder = subprocess.Popen(
            [*_PRIVATE_MOUNTS, "sh", "-c", f"{_MOUNT} && echo mounted && exec cat", home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline()
        self.inside = Path(f"/proc/{self.holder.pid}/root{home}")
        shutil.copytree(home, self.inside, dirs_exist_ok=True)
        enter = ("nsenter", f"--target={self.holder.pid}", "--user", "--mount", "--preserve-credentials")
        self.bridge.command = (*enter, *self.command)
        return self

    def __exit__(self, *_):
        self.bridge.command = self.command
        moved = shutil.copytree(self.inside, self.bridge.folder / "moved")
        self.holder.communicate()
        shutil.rmtree(self.bridge.home)
        moved.rename(self.bridge.home)

    @contextmanager
    def full(self, room=0, *, spares_the_reserve=False):
        filler = self.inside / "filler"
        with open(filler, "wb", buffering=0) as file:
            if spares_the_reserve:
                self.wait_for_the_reserve()
                file.write(bytes(shutil.disk_usage(self.inside).free))  # No more, as the server may free it at once.
            else:
                _fill(file)
                (self.inside / reserve.FILE).unlink(missing_ok=True)
                _fill(file)
            file.truncate(file.tell() - room)
        try:
            yield
        finally:
            filler.unlink()

    def wait_for_the_reserve(self):
        eventually(lambda: reserve.is_whole(self.inside / reserve.FILE), "the reserve to be made again")


def _fill(file):
    with suppress(OSError):
        while True:
            file.write(bytes(64 * PAGE))


class FileLimit:
    """For a system that allows no private mount: no file of the bridge's may grow, as under a quota."""

    def __init__(self, bridge):
        self.bridge = bridge

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    @contextmanager
    def full(self, room=0):
        command, usual = self.bridge.command, resource.getrlimit(resource.RLIMIT_FSIZE)
        self.bridge.command = ("prlimit", f"--fsize={room}:", *command)
        self._limit((room, usual[1]))
        try:
            yield
        finally:
            self.bridge.command = command
            self._limit(usual)

    def _limit(self, limits):
        if self.bridge.process.poll() is None:
            psutil.Process(self.bridge.process.pid).rlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def read_only(folder):
    """As `chmod -R a-w`, and afterwards `chmod -R u+w`."""
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


@contextmanager
def damaged_table(bridge, table):
    """Its first page is overwritten, and put back afterwards: whatever is missing then, the bridge lost."""
    [(number,)] = bridge.sql("SELECT rootpage FROM sqlite_master WHERE name = ?", table)
    eventually(lambda: bridge.sql("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0, "the bridge's own checkpoint to end")
    with open(bridge.home / "db.sqlite3", "r+b", buffering=0) as file:
        offset = (number - 1) * PAGE
        page = os.pread(file.fileno(), PAGE, offset)
        os.pwrite(file.fileno(), b"\xff" * PAGE, offset)
        _empty_caches(bridge)
        try:
            yield
        finally:
            os.pwrite(file.fileno(), page, offset)
            _empty_caches(bridge)


def _empty_caches(bridge):
    """Any write by another process makes each of the server's connections read its pages afresh."""
    bridge.sql("PRAGMA user_version = 0")
