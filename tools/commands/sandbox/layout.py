"""A layout is the file system of the full sandbox, made from a policy."""

import os
from contextlib import suppress

from tools.commands import launcher
from tools.commands.sandbox import landlock
from tools.commands.sandbox.bubblewrap import OWN, FileSystem, Mount, identity
from tools.commands.sandbox.policy import Policy, inside_any
from tools.commands.sandbox.scratch import Scratch
from tools.fs.paths import is_inside

HOME, SETTINGS, SPARE_TMP = f"{OWN}/home", f"{OWN}/settings", f"{OWN}/tmp"


def of(policy: Policy, empty_file: str) -> FileSystem:
    system = FileSystem.minimal()
    services = landlock.NAME_SERVICES * policy.network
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
            if not os.path.isdir(point := os.path.join(source, name)) or os.path.islink(point):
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
        if mount.writable:
            found.append((path, launcher.WRITE & ~(launcher.RESOLVE_UNIX * inside_any(path, without_sockets))))
        elif path in map(os.path.realpath, landlock.NAME_SERVICES):
            found.append((path, launcher.RESOLVE_UNIX))
    return found
