"""The sandbox on Linux. Landlock cannot take anything back, so what must stay shut is granted around."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from tools.commands import launcher
from tools.commands.rules import RuleSnapshot
from tools.commands.sandbox.policy import Policy
from tools.fs.paths import is_inside
from tools.models import Rule

Grant = tuple[str, int]

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_NAME_SERVICES = ("/etc/resolv.conf", "/run/systemd/resolve", "/run/nscd")


@cache
def absence() -> str:
    """Why there is no sandbox on this machine. Empty if there is one."""
    if launcher.landlock_version():
        return ""
    return "this kernel has no Landlock" if sys.platform == "linux" else "the sandbox needs Linux"


def confines(rule: Rule | RuleSnapshot) -> bool:
    return rule.sandbox and not absence()


def gaps() -> list[str]:
    """What a sandbox on this kernel cannot stop, though one on the newest can."""
    version = launcher.landlock_version()
    known = {3: "emptying a file outside it", 6: "signalling other processes", 9: "connecting to Unix sockets"}
    found = [gap for since, gap in known.items() if version < since]
    if os.uname().machine not in launcher.SECCOMP_MACHINES:
        found.append("using UDP" if version >= 4 else "using the network")
    return found


def grants(policy: Policy) -> list[Grant]:
    found = [(device, launcher.DEVICE) for device in _DEVICES]
    for folder in policy.read:
        found += _around(folder, policy.deny_read, launcher.READ, launcher.READ_DIR)
    for folder in policy.write:
        found += _around(folder, policy.deny_write, launcher.WRITE, 0)
    if policy.network:
        found += [(os.path.realpath(path), launcher.READ | launcher.RESOLVE_UNIX) for path in _NAME_SERVICES]
    return found


def _around(path: str, holes: Iterable[str], rights: int, on_the_way: int) -> Iterator[Grant]:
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
                    yield from _around(entry.path, inside, rights, on_the_way)
