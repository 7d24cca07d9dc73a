"""A policy says what a confined command may read and write, whichever system enforces it."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass

from tools.access import write_policy
from tools.access.view import Confinement, data_folders, hermes_homes
from tools.commands import environment, rules
from tools.commands.rules import RuleSnapshot
from tools.commands.sandbox import toolchains
from tools.fs.links import links_on_the_way
from tools.fs.paths import is_inside

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/snap", "/proc", "/sys")
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private")


@dataclass(frozen=True)
class Reach:
    """These are the folders that a client's roots open to a command, and those inside them that they do not."""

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
            writable=frozenset(root.real for root in roots if root.allows_commands),
            shut=frozenset(shut),
            frozen=frozenset(shut | {root.real for root in every if not root.allows_commands}),
        )

    def covers(self, earlier: "Reach") -> bool:
        """Tell whether all that was open then still is."""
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
    """Its paths are real, and each stands for all that lies below it. A denial inside an allowed folder wins."""

    read: list[str]
    write: list[str]
    deny_read: list[str]
    deny_write: list[str]
    network: bool
    granted: list[str]
    """The owner opened these by name, as roots or as a rule's folders."""
    named: list[str]
    """Programs know the allowed paths by these names, which may lead through links."""
    changeable: list[str]
    """A client can have put links in these folders, now or earlier."""

    @classmethod
    def of(cls, confinement: Confinement, rule: RuleSnapshot, program: str) -> "Policy":
        reach, own = Reach.of(confinement), write_policy.own_files()
        # A root that is read-only now may have been writable when a link was made in it.
        changeable = [root.real for root in confinement.every_root]
        changeable += [os.path.realpath(folder) for each in (rule, *rules.current()) for folder in each.write_folders]
        folders = [*rule.read_folders, *rule.write_folders]
        configuration, named_by_git = git_files(changeable)
        needed = [*SYSTEM, *_toolchains(program, changeable), *named_by_git, *configuration * rule.read_protected]
        needed += map(toolchains.in_config_home, ("git/ignore", "git/attributes"))
        granted = [*reach.readable, *resolved(folders, changeable)]
        write = [*reach.writable, *resolved(rule.write_folders, changeable)]
        # Only a bridge that runs as root could read these.
        secrets = [path for path in (*_SYSTEM_SECRETS, *glob.glob("/etc/ssh/*_key")) if os.access(path, os.R_OK)]
        return cls(
            read=list(dict.fromkeys([*granted, *resolved(needed, changeable)])),
            write=[folder for folder in dict.fromkeys(write) if not inside_any(folder, own)],
            deny_read=[*reach.shut, *secrets * (not rule.read_protected)],
            deny_write=[*reach.frozen, *own],
            network=rule.network,
            granted=granted,
            named=[*needed, *folders, *environment.owners_path(), *(root.path for root in confinement.roots)],
            changeable=changeable,
        )

    def may_read(self, path: str) -> bool:
        return _depth(path, self.read) > _depth(path, self.deny_read)

    def may_write(self, path: str) -> bool:
        return _depth(path, self.write) > _depth(path, self.deny_write)


def inside_any(path: str, folders: Iterable[str]) -> bool:
    return _depth(path, folders) >= 0


def _depth(path: str, folders: Iterable[str]) -> int:
    # This is asked hundreds of times for each command, so the cheap test comes first.
    return max([len(folder) for folder in folders if path.startswith(folder) and is_inside(path, folder)], default=-1)


def _toolchains(program: str, changeable: list[str]) -> list[str]:
    """List the toolchains on PATH, in the home and around the program, and the certificates that they trust."""
    folders = set(resolved(environment.owners_path(), changeable))
    folders.update(each for each in resolved([os.path.dirname(program)], changeable) if os.path.basename(each) == "bin")
    folders = {folder for folder in folders if not inside_any(folder, ("/usr/bin", "/usr/sbin", "/bin", "/sbin"))}
    folders.update(*(toolchains.linked_from(folder, lambda link: resolved([link], changeable)) for folder in folders))
    certificates = filter(None, map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")))
    around = (path for folder in folders for path in toolchains.beside(folder))
    return [program, *around, *toolchains.in_the_home(), *certificates]


def git_files(changeable: list[str]) -> tuple[list[str], list[str]]:
    """List the owner's files of git configuration, and the other files that those name."""
    waiting = toolchains.git_configuration()
    named: list[str] = []
    seen: list[str] = []
    while waiting and len(seen) < 50:
        seen.append(configuration := waiting.pop())
        # What a client may have written cannot be allowed to name more to read.
        if not inside_any(os.path.realpath(configuration), changeable):
            for path, is_included in toolchains.named_by_git(configuration):
                if path not in seen:
                    (waiting if is_included else named).append(path)
    return seen, named


def resolved(paths: Iterable[str], changeable: list[str]) -> list[str]:
    """Resolve the links in these paths.

    One that a command could have made is followed only within the folder that it is in.
    """
    found = []
    for path in map(os.path.abspath, paths):
        real = os.path.realpath(path)
        holders = (os.path.dirname(link) for link in links_on_the_way(path)) if real != path else ()
        if all(is_inside(real, folder) for holder in holders for folder in changeable if is_inside(holder, folder)):
            found.append(real)
    return found
