"""What a confined command may read and write, whichever system enforces it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tools.access import write_policy
from tools.access.view import Confinement, data_folders, hermes_homes, writable_roots
from tools.commands import environment
from tools.commands.rules import RuleSnapshot
from tools.commands.sandbox import toolchains
from tools.fs.paths import is_inside

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/snap", "/proc", "/sys")


@dataclass(frozen=True)
class Reach:
    """The folders that a client's roots open to a command, and those inside them that they do not."""

    readable: frozenset[str]
    writable: frozenset[str]
    shut: frozenset[str]
    frozen: frozenset[str]

    @classmethod
    def of(cls, confinement: Confinement) -> "Reach":
        roots = [root for root in confinement.roots if not confinement.hides(root.real, is_folder=True)]
        every = confinement.every_root
        shut = {*data_folders(), *hermes_homes(), *(root.real for root in every if not root.enabled)}
        return cls(
            readable=frozenset(root.real for root in roots),
            writable=frozenset(root.real for root in roots if not root.read_only),
            shut=frozenset(shut),
            frozen=frozenset(shut | {root.real for root in every if root.read_only}),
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


@dataclass(frozen=True)
class Policy:
    """Real paths, each with all that lies below it. A denial inside an allowed folder wins."""

    read: list[str]
    write: list[str]
    deny_read: list[str]
    deny_write: list[str]
    network: bool

    @classmethod
    def of(cls, confinement: Confinement, rule: RuleSnapshot, program: str) -> "Policy":
        reach, own = Reach.of(confinement), write_policy.own_files()
        changeable = [*writable_roots(), *rule.write_folders]
        needed = _needed(program, changeable)
        read = [*reach.readable, *_resolved([*SYSTEM, *needed, *rule.read_folders, *rule.write_folders], changeable)]
        write = [*reach.writable, *_resolved(rule.write_folders, changeable)]
        return cls(
            read=list(dict.fromkeys(read)),
            write=[folder for folder in dict.fromkeys(write) if not any(is_inside(folder, each) for each in own)],
            deny_read=list(reach.shut),
            deny_write=[*reach.frozen, *own],
            network=rule.network,
        )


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
    """Resolve the links in these paths.

    One that a command could have made is followed only within the folder that it is in.
    """
    for path in map(os.path.abspath, paths):
        real = os.path.realpath(path)
        if all(is_inside(real, folder) for folder in changeable if is_inside(os.path.dirname(path), folder)):
            yield real
