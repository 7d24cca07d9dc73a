"""Landlock confines a command by itself where bubblewrap does not work.

It cannot take anything back, so what must stay shut is granted around.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from tools.fs.paths import is_inside
from tools.sandbox import launcher
from tools.sandbox.policy import Policy

Grant = tuple[str, int]

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
NAME_SERVICES = ("/etc/resolv.conf", "/run/systemd/resolve", "/run/nscd")


@cache
def absence() -> str:
    """Say why there is no sandbox on this machine, or nothing if there is one."""
    if launcher.landlock_version():
        return ""
    return "this kernel has no Landlock" if sys.platform == "linux" else "the sandbox needs Linux"


def gaps() -> list[str]:
    """List what Landlock alone cannot stop on this kernel, though it can on the newest."""
    version = launcher.landlock_version()
    known = {3: "emptying a file outside it", 6: "signalling other processes", 9: "connecting to Unix sockets"}
    found = [gap for since, gap in known.items() if version < since]
    if os.uname().machine not in launcher.SECCOMP_MACHINES:
        found.append("using UDP" if version >= 4 else "using the network")
    return found


def grants(policy: Policy) -> list[Grant]:
    found = [(device, launcher.DEVICE) for device in _DEVICES]
    for folder in policy.read:
        found += around(folder, policy.deny_read, launcher.READ, launcher.READ_DIR)
    for folder in policy.write:
        found += around(folder, policy.deny_write, launcher.WRITE, 0)
    if policy.rights.network:
        found += [(os.path.realpath(path), launcher.READ | launcher.RESOLVE_UNIX) for path in NAME_SERVICES]
    return found


def around(path: str, holes: Iterable[str], rights: int, on_the_way: int) -> Iterator[Grant]:
    """Grant all of a folder but the holes.

    A folder that leads to one gets only `on_the_way`, which the hole inherits.
    """
    inside = [hole for hole in holes if is_inside(hole, path)]
    if not inside:
        yield path, rights
    elif path not in inside:
        yield path, on_the_way
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    yield from around(entry.path, inside, rights, on_the_way)
