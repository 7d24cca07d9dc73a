"""The file system of the full sandbox: its mounts, which are made from a policy, and become bubblewrap's arguments."""

import os
import stat
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from tools.access.paths import SPARE_TMP
from tools.fs import safe_open
from tools.fs.paths import is_inside, links_on_the_way
from tools.sandbox import landlock, launcher, policy
from tools.sandbox.policy import Policy, inside_any
from tools.sandbox.scratch import Scratch
from tools.sandbox.spawn import SpawnSpec

OWN = "/run/hermesbridge"
"""The bridge's own files lie here inside the sandbox."""

Identity = tuple[int, int]

_LAUNCHER, _PINS = f"{OWN}/launcher.py", f"{OWN}/pins"
HOME, SETTINGS = f"{OWN}/home", f"{OWN}/settings"


@dataclass(frozen=True)
class Bubblewrap:
    """The program, with the flags that a trial run has shown to work on this machine."""

    program: str
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Mount:
    source: str | None
    """A real path on the host. None stands for an empty folder."""
    writable: bool = False

    def arguments(self, path: str) -> list[str]:
        if self.source is None:
            return ["--tmpfs", path]
        if not self.writable:
            return ["--ro-bind", self.source, path]
        return ["--dev-bind" if is_inside(self.source, "/dev") else "--bind", self.source, path]


@dataclass
class FileSystem:
    """All that a command sees, by the path at which it sees it. The deepest mount decides."""

    mounts: dict[str, Mount] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    incidental: set[str] = field(default_factory=set)
    """Mounted only to guard a file in or beside them. Nobody opened them by name, so a mask may hide them."""

    @classmethod
    def minimal(cls) -> "FileSystem":
        """Give the system's folders, and the Python that the launcher needs."""
        return cls(dict(_minimal().mounts), dict(_minimal().links))

    def holder(self, path: str) -> str | None:
        """Find the deepest mount at or above a path."""
        while path not in self.mounts:
            if path == "/":
                return None
            path = os.path.dirname(path)
        return path

    def shows(self, path: str) -> bool:
        """Tell whether the host's own file is seen at this path."""
        holder = self.holder(path)
        return holder is not None and self.mounts[holder].source == holder

    def lets_write(self, path: str) -> bool:
        holder = self.holder(path)
        return holder is not None and self.mounts[holder] == Mount(holder, writable=True)

    def show(self, path: str, *, writable: bool = False) -> None:
        """Mount a real path at its own place, if it exists and is not seen that way already."""
        is_seen = self.lets_write(path) if writable else self.shows(path)
        if not is_seen and _is_real(path):
            self.mounts[path] = Mount(path, writable)

    def freeze(self, path: str) -> None:
        if self.lets_write(path) and _is_real(path):
            self.mounts[path] = Mount(path)

    def keep_links(self, paths: Iterable[str]) -> None:
        """Make again the links by which these paths lead to something that is seen."""
        for path in filter(os.path.exists, set(paths) - self._own_places()):
            real = os.path.realpath(path)
            if real != path and self.shows(real):
                self.links |= {link: os.readlink(link) for link in links_on_the_way(path)}

    def _own_places(self) -> set[str]:
        """These paths are known to hold no link."""
        return {path for path, mount in self.mounts.items() if mount.source == path}

    def arguments(self) -> list[str]:
        words = self._pins()
        links = {path: target for path, target in self.links.items() if self._is_empty_at(path)}
        for path in sorted({*self.mounts, *links, "/dev", "/proc"}):
            if path == "/dev":
                words += ["--dev", path]
            elif path == "/proc":
                # Root could otherwise change the kernel's settings.
                words += ["--proc", path, "--ro-bind", "/proc/sys", "/proc/sys"]
            elif path in links:
                words += ["--symlink", links[path], path]
            else:
                words += self.mounts[path].arguments(path)
        empty = [path for path, mount in self.mounts.items() if mount.source is None]
        empty.append("/dev")
        if "/" not in self.mounts:
            empty.append("/")
        for path in empty:
            words += ["--remount-ro", path]
        return words

    def _is_empty_at(self, path: str) -> bool:
        holder = self.holder(path)
        return holder is None or self.mounts[holder].source is None

    def _pins(self) -> list[str]:
        """Keep the folders above a mount from being renamed, which would take what it guards out from under it.

        A folder that is mounted on anywhere cannot be renamed. So each is mounted on in a second view, which is then
        covered. A mount in the view that the command uses would make renames across it fail.
        """
        pinned: dict[str, set[str]] = {}
        for start in map(os.path.dirname, self.mounts):
            holder = self.holder(start)
            if holder and self.lets_write(start):
                while start != holder:
                    pinned.setdefault(holder, set()).add(start)
                    start = os.path.dirname(start)
        words = []
        for number, (holder, folders) in enumerate(pinned.items()):
            words += ["--ro-bind", holder, f"{_PINS}/{number}"]
            for folder in sorted(folders, reverse=True):
                words += ["--tmpfs", f"{_PINS}/{number}/{os.path.relpath(folder, holder)}"]
        return [*words, "--tmpfs", _PINS, "--remount-ro", _PINS] if words else []


@cache
def _minimal() -> FileSystem:
    system = FileSystem()
    library = [sysconfig.get_path("stdlib"), *(os.path.join(sys.base_prefix, name) for name in ("lib", "lib64"))]
    needed = [*(folder for folder in policy.SYSTEM if folder != "/proc"), python(), *library]
    for path in sorted(map(os.path.realpath, needed), key=len):
        system.show(path)
    system.keep_links(needed)
    system.mounts[_LAUNCHER] = Mount(os.path.realpath(launcher.__file__))
    return system


def identity(real: str) -> Identity | None:
    """Give the device and inode at a path, or None if nothing is there or a link is on the way."""
    try:
        with safe_open.parent_of(real) as (folder, name):
            found = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except OSError:
        return None
    return None if stat.S_ISLNK(found.st_mode) else (found.st_dev, found.st_ino)


def _is_real(path: str) -> bool:
    return identity(path) is not None and not is_inside(path, "/proc") and path != "/dev"


@cache
def python() -> str:
    return os.path.realpath(sys.executable)


def enclose(orders: SpawnSpec, bubblewrap: Bubblewrap, system: FileSystem) -> SpawnSpec:
    """Give orders that run the same command in this file system."""
    words = [bubblewrap.program, *bubblewrap.flags, "--unshare-pid", "--unshare-ipc", "--as-pid-1", "--die-with-parent"]
    if not orders.network and orders.loopback is None:
        words.append("--unshare-net")
    words += [*system.arguments(), "--chdir", orders.workdir, "--", python(), "-I", "-S", _LAUNCHER]
    mounted = {path: identity(mount.source) or (0, 0) for path, mount in system.mounts.items() if mount.source}
    return replace(orders, bubblewrap=words, mounted=mounted)


def for_policy(policy: Policy, empty_file: str) -> FileSystem:
    system = FileSystem.minimal()
    services = landlock.NAME_SERVICES if policy.rights.network else ()
    readable = {*policy.read, *policy.write, *map(os.path.realpath, services)}
    # The shallowest go first, so that each can be compared with what would be seen there without it.
    holes = [path for path in policy.deny_write if inside_any(path, policy.write)]
    there = filter(os.path.lexists, {*readable, *policy.deny_read, *holes})
    for path in sorted({part for each in there for part in _parts(each)}):
        if inside_any(path, policy.deny_read) and not policy.may_read(path):
            if system.shows(path) and identity(path):
                system.mounts[path] = Mount(None if os.path.isdir(path) else empty_file)
        elif policy.may_write(path):
            system.show(path, writable=True)
        elif inside_any(path, readable):
            system.show(path)
            system.freeze(path)
    opened = set(system.mounts)
    for path in holes:
        # A mount cannot guard a path that is missing, nor a file that the host replaces.
        if not (identity(path) and os.path.isdir(path)):
            _freeze_folder_of(path, system, policy)
    system.incidental = system.mounts.keys() - opened
    system.keep_links([*map(os.path.abspath, policy.named), *services])
    return system


def _parts(path: str) -> list[str]:
    """Take apart the folders in which the sandbox needs room for things of its own."""
    if path not in ("/", os.path.dirname(OWN)):
        return [path]
    return [part for name in os.listdir(path) for part in _parts(os.path.join(path, name))]


def _freeze_folder_of(hole: str, system: FileSystem, policy: Policy) -> None:
    """Keep anything from being made or replaced in the folder that leads to a hole. Its other entries stay writable."""
    folder = os.path.dirname(hole)
    while not (identity(folder) and os.path.isdir(folder)):
        folder = os.path.dirname(folder)
    if system.lets_write(folder):
        system.freeze(folder)
        with suppress(OSError):
            for path in (os.path.join(folder, name) for name in os.listdir(folder)):
                if policy.may_write(path) and path not in system.mounts:
                    system.show(path, writable=True)


def add_scratch(system: FileSystem, scratch: Scratch, settings: str) -> str:
    """Mount the private folders, and give the one for temporary files."""
    system.mounts |= {HOME: Mount(scratch.home, writable=True), SETTINGS: Mount(settings)}
    is_crowded = any(is_inside(path, "/tmp") for path in (*system.mounts, *system.links))
    for place, source in (("/tmp", scratch.tmp), ("/dev/shm", scratch.shm)):
        if place in system.mounts:
            continue
        # A command must not be able to redirect the way to a root that lies in here.
        below = (os.path.relpath(path, place) for path in (*system.mounts, *system.links) if is_inside(path, place))
        for name in {path.partition("/")[0] for path in below}:
            point = os.path.join(source, name)
            if not os.path.isdir(point) or os.path.islink(point):
                with suppress(OSError):
                    os.unlink(point)
            system.mounts.setdefault(os.path.join(place, name), Mount(None))
        system.mounts[place] = Mount(source, writable=True)
    if is_crowded:  # The same folder is shown again, with nothing mounted over its entries.
        system.mounts[SPARE_TMP] = Mount(scratch.tmp, writable=True)
    return SPARE_TMP if is_crowded else "/tmp"


def grants(system: FileSystem, without_sockets: list[str]) -> list[landlock.Grant]:
    """Give Landlock's rights inside. It stops what mounts do not: signals, mounting, and connecting to sockets."""
    found = [("/", launcher.READ), ("/dev", launcher.DEVICE)]
    for path, mount in system.mounts.items():
        if mount.writable and inside_any(path, without_sockets):
            found.append((path, launcher.WRITE & ~launcher.RESOLVE_UNIX))
        elif mount.writable:
            found.append((path, launcher.WRITE))
        elif path in map(os.path.realpath, landlock.NAME_SERVICES):
            found.append((path, launcher.RESOLVE_UNIX))
    return found
