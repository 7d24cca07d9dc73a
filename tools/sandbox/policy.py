"""What a confined command may read and write, whichever system enforces it.

Its `Rights` and the client's roots decide most of that. It may also read what the programs on PATH, and git, need.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from hermesbridge.fields import lines
from hermesbridge.storage import config_cache
from tools.access import paths
from tools.access.paths import PathAccess, data_folders, hermes_homes
from tools.fs.paths import is_inside, links_on_the_way
from tools.models import Rule
from tools.shell import environment

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/snap", "/proc", "/sys")
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private")
_MAX_ENTRIES = 1000
# A folder with one of these is a toolchain and nothing else.
_MARKS = ("pyvenv.cfg", "conda-meta", "go.env", "release", "shims")
# Elsewhere only these are taken, since what holds a `bin` may hold credentials too, as ~/.cargo does.
_PARTS = (
    *("lib", "lib64", "libexec", "include", "share", "etc", "opt", "Cellar"),
    *("versions", "tools", "registry", "git", "pkg"),
)
INSTALLED = (
    *(".pyenv/versions", ".nvm/versions", ".rustup", ".asdf/installs", ".local/share/mise/installs"),
    *(".local/share/fnm/node-versions", ".volta/tools", ".sdkman/candidates", ".rbenv/versions"),
)
"""Version managers keep toolchains in these folders of the home, and a project may link to any of them."""
DOWNLOADED = {
    ".local/share/uv/python": ("[!.]*",),
    ".cache/node/corepack": ("*/*/*",),
    ".cache/ms-playwright": ("[!._]*",),
    ".cache/puppeteer": ("*/*",),
    ".cache/Cypress": ("*",),
}
"""Tools are downloaded to these. A private home links to each entry that matches, so that more can be added."""
PACKAGES = ("go/pkg/mod", ".cargo/registry", ".cargo/git", ".m2/repository")
"""A build can use these caches read-only, unless it has to add to them."""
REWRITTEN = (".cache/pip", ".cache/uv", ".cache/go-build", ".cache/yarn", ".cache/pnpm", ".npm/_cacache")
"""These caches can be read where they are, but their tools fail without one that they can write."""
_GIT_PATH = re.compile(
    r"^[ \t]*(path|excludesfile|attributesfile|hookspath|template(?:dir)?)\s*+=\s*+\"?([^\"#;\n]+)", re.I | re.M
)


@dataclass(frozen=True)
class Rights:
    """What a command may do beyond its client's roots. The defaults are the rights of a line that no rule matches."""

    sandbox: bool = True
    network: bool = False
    read_folders: tuple[str, ...] = ()
    write_folders: tuple[str, ...] = ()
    read_protected: bool = False
    git_config: bool = False

    @property
    def are_extended(self) -> bool:
        """Whether they allow anything that an unlisted line in the sandbox may not do."""
        return not Rights().covers(self)

    def joined_with(self, other: "Rights") -> "Rights":
        return Rights(
            sandbox=self.sandbox and other.sandbox,
            network=self.network or other.network,
            read_folders=tuple(dict.fromkeys([*self.read_folders, *other.read_folders])),
            write_folders=tuple(dict.fromkeys([*self.write_folders, *other.write_folders])),
            read_protected=self.read_protected or other.read_protected,
            git_config=self.git_config or other.git_config,
        )

    def covers(self, other: "Rights") -> bool:
        """Tell whether these allow all that the others do."""
        if not self.sandbox:
            return True
        return (
            other.sandbox
            and (self.network or not other.network)
            and (self.read_protected or not other.read_protected)
            and (self.git_config or not other.git_config)
            and {*self.read_folders, *self.write_folders} >= set(other.read_folders)
            and set(self.write_folders) >= set(other.write_folders)
        )


@dataclass(frozen=True)
class OpenFolders:
    """The folders that a client's roots open to a command, and those inside them that they do not."""

    readable: frozenset[str]
    writable: frozenset[str]
    shut: frozenset[str]
    frozen: frozenset[str]

    @classmethod
    def of(cls, path_access: PathAccess) -> "OpenFolders":
        roots = [root for root in path_access.roots if not path_access.hides_root(root)]
        every = path_access.every_root
        shut = {*data_folders(), *hermes_homes(), *(root.real for root in every if not root.enabled)}
        return cls(
            readable=frozenset(root.real for root in roots),
            writable=frozenset(root.real for root in roots if root.allows_commands),
            shut=frozenset(shut),
            frozen=frozenset(shut | {root.real for root in every if not root.allows_commands}),
        )

    def covers(self, earlier: "OpenFolders") -> bool:
        """Tell whether all that was open then still is."""
        if self == earlier:
            return True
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

    write: list[str]
    deny_read: list[str]
    deny_write: list[str]
    read: list[str] = field(default_factory=list)
    rights: Rights = Rights()
    roots: frozenset[str] = frozenset()
    """The client's roots, writable or not."""
    granted: list[str] = field(default_factory=list)
    """The owner opened these by name, as roots or as a rule's folders."""
    named: list[str] = field(default_factory=list)
    """Programs know the allowed paths by these names, which may lead through links."""
    changeable: list[str] = field(default_factory=list)
    """A client can have put links in these folders, now or earlier."""

    @classmethod
    def of(cls, path_access: PathAccess, rights: Rights, program: str) -> "Policy":
        folders, own = OpenFolders.of(path_access), paths.bridge_files()
        # A root that is read-only now may have been writable when a link was made in it.
        changeable = [root.real for root in path_access.every_root]
        changeable += map(os.path.realpath, [*rights.write_folders, *_write_folders_of_rules()])
        further = [*rights.read_folders, *rights.write_folders]
        configuration, beside_configuration = git_files(changeable)
        needed = [*SYSTEM, *_toolchains(program, changeable), *beside_configuration]
        needed += map(in_config_home, ("git/ignore", "git/attributes"))
        deny_read = list(folders.shut)
        if rights.read_protected:
            needed += configuration
        else:  # Only a bridge that runs as root could read these.
            deny_read += [path for path in (*_SYSTEM_SECRETS, *glob.glob("/etc/ssh/*_key")) if os.access(path, os.R_OK)]
        granted = [*folders.readable, *resolved(further, changeable)]
        write = [*folders.writable, *resolved(rights.write_folders, changeable)]
        return cls(
            read=list(dict.fromkeys([*granted, *resolved(needed, changeable)])),
            write=[folder for folder in dict.fromkeys(write) if not inside_any(folder, own)],
            deny_read=deny_read,
            deny_write=[*folders.frozen, *own],
            rights=rights,
            roots=folders.readable,
            granted=granted,
            named=[*needed, *further, *environment.owners_path(), *(root.path for root in path_access.roots)],
            changeable=changeable,
        )

    def may_read(self, path: str) -> bool:
        return _is_allowed(path, self.read, self.deny_read)

    def may_write(self, path: str) -> bool:
        return _is_allowed(path, self.write, self.deny_write)


@config_cache.cached
def _write_folders_of_rules() -> list[str]:
    return [os.path.expanduser(folder) for rule in Rule.objects.all() for folder in lines(rule.write_folders)]


def inside_any(path: str, folders: Iterable[str]) -> bool:
    # This is asked hundreds of times for each command, so the cheap test comes first.
    folders = tuple(folders)
    if not path.startswith(folders):
        return False
    return path in folders or any(is_inside(path, folder) for folder in filter(path.startswith, folders))


def _is_allowed(path: str, allowed: list[str], denied: list[str]) -> bool:
    """The deepest folder that holds the path decides."""
    while path:
        if path in denied:
            return False
        if path in allowed:
            return True
        path = path.rpartition("/")[0]
    return "/" in allowed and "/" not in denied


def _toolchains(program: str, changeable: list[str]) -> list[str]:
    """List the toolchains on PATH, in the home and around the program, and the certificates that they trust."""
    folders = set(resolved(environment.owners_path(), changeable))
    folders.update(each for each in resolved([os.path.dirname(program)], changeable) if os.path.basename(each) == "bin")
    folders = {folder for folder in folders if not inside_any(folder, ("/usr/bin", "/usr/sbin", "/bin", "/sbin"))}
    folders.update(*(_linked_from(folder, lambda link: resolved([link], changeable)) for folder in folders))
    certificates = filter(None, map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")))
    around = (path for folder in folders for path in beside(folder))
    return [program, *around, *_in_the_home(), *certificates]


def git_files(changeable: list[str]) -> tuple[list[str], list[str]]:
    """List the owner's files of git configuration, and the other files that those name."""
    waiting = _git_configuration()
    named: list[str] = []
    seen: list[str] = []
    while waiting and len(seen) < 50:
        configuration = waiting.pop()
        seen.append(configuration)
        # What a client may have written cannot be allowed to name more to read.
        if inside_any(os.path.realpath(configuration), changeable):
            continue
        for path, is_included in _named_by_git(configuration):
            if path in seen:
                continue
            if is_included:
                waiting.append(path)
            else:
                named.append(path)
    return seen, named


def resolved(paths: Iterable[str], changeable: list[str]) -> list[str]:
    """Resolve the links in these paths.

    One that a command could have made is followed only within the folder that it is in.
    """
    found = []
    for path in map(os.path.abspath, paths):
        real = os.path.realpath(path)
        links = links_on_the_way(path) if real != path else []
        holders = [holder for holder in map(os.path.dirname, links) if inside_any(holder, changeable)]
        if all(is_inside(real, folder) for holder in holders for folder in changeable if is_inside(holder, folder)):
            found.append(real)
    return found


def outside_projects(folders: Iterable[str]) -> list[str]:
    """Leave out the folders of programs that a client can write."""
    # A root that holds the home folder has the shell's start-up files anyway, and perhaps the only copy of a program.
    projects = [root for root in paths.writable_roots() if not is_inside(owners_home(), root)]
    return [each for each in folders if not any(inside_any(form, projects) for form in (each, os.path.realpath(each)))]


def owners_home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def _in_the_home() -> list[str]:
    """List the toolchains and package caches that any command may read."""
    top = owners_home()
    paths = (os.path.join(top, name) for name in (*INSTALLED, *DOWNLOADED, *PACKAGES, *REWRITTEN))
    return list(filter(os.path.exists, paths))


def beside(folder: str) -> list[str]:
    """List a folder of programs and the rest of its installation."""
    above, name = os.path.split(folder)
    if name not in ("bin", "sbin", "shims") or (owners_home() + "/").startswith(above.rstrip("/") + "/"):
        return [folder]
    if above == os.path.join(owners_home(), ".local"):  # Its `share` is every application's data.
        return [folder, os.path.join(above, "lib")]
    if any(os.path.exists(os.path.join(above, mark)) for mark in _MARKS):
        return [above]
    parts = [os.path.join(above, part) for part in _PARTS]
    if os.path.exists(os.path.join(folder, "rustup")):
        parts.append(os.environ.get("RUSTUP_HOME") or os.path.join(owners_home(), ".rustup"))
    return [folder, *parts]


def _linked_from(folder: str, resolve: Callable[[str], list[str]]) -> set[str]:
    """Find the other `bin` folders that a folder's programs are links into, as a venv's python is.

    `resolve` gives a link's target, or nothing for a link that cannot be trusted.
    """
    found: set[str] = set()
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, _MAX_ENTRIES):
            if entry.is_symlink() and os.path.isfile(entry.path) and os.access(entry.path, os.X_OK):
                found.update(map(os.path.dirname, resolve(entry.path)))
    return {each for each in found if os.path.basename(each) == "bin"}


def in_config_home(name: str) -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), name)


def _git_configuration() -> list[str]:
    """List the owner's files of git configuration. The rest of ~/.config/git may hold stored credentials."""
    main = os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig")
    return [main, in_config_home("git/config")]


def _named_by_git(configuration: str) -> Iterator[tuple[str, bool]]:
    """Give the files that a configuration names, and whether each is configuration too."""
    with suppress(OSError), open(configuration, encoding="utf-8", errors="surrogateescape") as file:
        for key, value in _GIT_PATH.findall(file.read(256 * 1024)):
            path, is_included = os.path.expanduser(value.strip()), key.lower() == "path"
            if is_included or os.path.isabs(path):
                yield os.path.normpath(os.path.join(os.path.dirname(configuration), path)), is_included
