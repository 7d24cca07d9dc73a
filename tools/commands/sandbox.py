"""What a confined command is granted. Landlock cannot take anything back, so what must stay shut is granted around."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from tools.access import write_policy
from tools.access.view import Confinement, data_folders, hermes_homes, writable_roots
from tools.commands import environment, launcher, toolchains
from tools.commands.rules import Terms
from tools.fs.paths import is_inside
from tools.models import Rule

Grant = tuple[str, int]

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/snap", "/proc", "/sys")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_NAME_SERVICES = ("/etc/resolv.conf", "/run/systemd/resolve", "/run/nscd")

_NETWORK_TROUBLE = re.compile(
    r"resolve host|name resolution|getaddrinfo|EAI_AGAIN|ENOTFOUND|network is unreachable|(couldn't|failed to) connect"
    r"|new connection|(connect|listen|bind) EACCES|urlopen error|dial (tcp|udp)|socket\.(py|socket)|socket: permission",
    re.IGNORECASE,
)
_FILE_TROUBLE = re.compile(r"permission denied|operation not permitted|EACCES|EPERM|cross-device link", re.IGNORECASE)


@cache
def absence() -> str:
    """Why there is no sandbox on this machine. Empty if there is one."""
    if launcher.landlock_version():
        return ""
    return "this kernel has no Landlock" if sys.platform == "linux" else "the sandbox needs Linux"


def confines(rule: Rule | Terms) -> bool:
    return rule.sandbox and not absence()


def gaps() -> list[str]:
    """What a sandbox on this kernel cannot stop, though one on the newest can."""
    version = launcher.landlock_version()
    known = {3: "emptying a file outside it", 6: "signalling other processes", 9: "connecting to Unix sockets"}
    found = [gap for since, gap in known.items() if version < since]
    if os.uname().machine not in launcher.SECCOMP_MACHINES:
        found.append("using UDP" if version >= 4 else "using the network")
    return found


@dataclass(frozen=True)
class Reach:
    """The folders that a client's roots open to a command, and those inside them that they do not."""

    readable: frozenset[str]
    writable: frozenset[str]
    shut: frozenset[str]
    frozen: frozenset[str]

    @classmethod
    def of(cls, confinement: Confinement) -> "Reach":
        areas = [area for area in confinement.areas if not confinement.hides(area.real, is_folder=True)]
        every = confinement.every_area
        shut = {*data_folders(), *hermes_homes(), *(area.real for area in every if not area.enabled)}
        return cls(
            readable=frozenset(area.real for area in areas),
            writable=frozenset(area.real for area in areas if not area.read_only),
            shut=frozenset(shut),
            frozen=frozenset(shut | {area.real for area in every if area.read_only}),
        )

    def covers(self, earlier: "Reach") -> bool:
        """Whether all that was open then still is."""
        pairs = (
            (earlier.readable, self.readable, self.shut - earlier.shut),
            (earlier.writable, self.writable, self.frozen - earlier.frozen),
        )
        return all(
            any(is_inside(folder, each) for each in now) and not any(is_inside(hole, folder) for hole in new_holes)
            for then, now, new_holes in pairs
            for folder in then
        )


def grants(confinement: Confinement, terms: Terms, program: str) -> list[Grant]:
    reach = Reach.of(confinement)
    changeable = [*writable_roots(), *terms.write_folders]
    own = write_policy.own_files()
    needed = _needed(program, changeable)
    read = [*reach.readable, *_resolved([*SYSTEM, *needed, *terms.read_folders, *terms.write_folders], changeable)]
    write = [*reach.writable, *_resolved(terms.write_folders, changeable)]
    found = [(device, launcher.DEVICE) for device in _DEVICES]
    for folder in dict.fromkeys(read):
        found += _around(folder, reach.shut, launcher.READ, launcher.READ_DIR)
    for folder in dict.fromkeys(write):
        if not any(is_inside(folder, each) for each in own):
            found += _around(folder, [*reach.frozen, *own], launcher.WRITE, 0)
    if terms.network:
        found += [(os.path.realpath(path), launcher.READ | launcher.RESOLVE_UNIX) for path in _NAME_SERVICES]
    return found


def hint(output: str, terms: Terms, granted: list[Grant], workdir: str) -> str:
    """What to tell a model about a failure that looks like the sandbox's doing."""
    if not terms.network and _NETWORK_TROUBLE.search(output):
        return (
            "This looks like the sandbox, which has no network, not even on this machine. "
            "The owner can allow the network on this command's rule (--network)."
        )
    if _FILE_TROUBLE.search(output):
        around = (
            "The workdir holds a folder that commands may not change, so nothing can be created or removed directly "
            "in it: work in a subfolder. "
        )
        return around * ((workdir, 0) in granted) + (
            "This may be the sandbox: a command writes only in writable roots and $TMPDIR, and reads little else. "
            "The owner can add the folder to this command's rule in the admin, "
            + ("" if terms.network else "allow the network on it (--network), ")
            + "or opt it out (--no-sandbox)."
        )
    return ""


def _needed(program: str, changeable: list[str]) -> list[str]:
    """The toolchains on PATH and that of the program, and git's configuration."""
    folders = set(_resolved(environment.owners_path(), changeable))
    own_folder = list(_resolved([os.path.dirname(program)], changeable))
    folders.update(folder for folder in own_folder if os.path.basename(folder) == "bin")
    folders = {folder for folder in folders if not folder.startswith(("/usr/bin", "/usr/sbin", "/bin", "/sbin"))}
    folders = folders.union(*map(toolchains.linked_from, folders))
    needed = [program, *(path for folder in folders for path in toolchains.beside(folder))]

    waiting = toolchains.git_configuration()
    seen: set[str] = set()
    while waiting and len(seen) < 50:
        seen.add(configuration := waiting.pop())
        # What a client may have written cannot be allowed to name more to read.
        if not any(is_inside(os.path.realpath(configuration), folder) for folder in changeable):
            for path, is_included in toolchains.named_by_git(configuration):
                (waiting if is_included and path not in seen else needed).append(path)
    return [*needed, *seen]


def _resolved(paths: Iterable[str], changeable: list[str]) -> Iterator[str]:
    """Without links. One that a command could have made is followed only within the folder that it is in."""
    for path in map(os.path.abspath, paths):
        real = os.path.realpath(path)
        if all(is_inside(real, folder) for folder in changeable if is_inside(os.path.dirname(path), folder)):
            yield real


def _around(path: str, holes: Iterable[str], rights: int, on_the_way: int) -> Iterator[Grant]:
    """All of a folder but the holes. A folder that leads to one gets only `on_the_way`, which the hole inherits."""
    inside = [hole for hole in holes if is_inside(hole, path)]
    if not inside:
        yield path, rights
    elif path not in inside:
        yield path, on_the_way
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    yield from _around(entry.path, inside, rights, on_the_way)
