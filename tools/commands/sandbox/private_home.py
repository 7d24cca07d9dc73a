"""A private home is furnished with links: to copies of the owner's settings, and to what the command may read."""

import glob
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from hermesbridge.fields import lines
from tools.access import git_folders
from tools.commands.permits import Permit
from tools.commands.sandbox import git_lists, owner_settings, toolchains
from tools.commands.sandbox.levels import Level
from tools.commands.sandbox.policy import Policy, inside_any, resolved
from tools.fs.paths import is_inside
from tools.models import workbench_settings

_MAX_LINKS = 300
"""A folder has at most this many of its entries linked."""
_PLACES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "CARGO_HOME", "GOPATH")
_GIT_LISTS = (("core.excludesfile", "ignore", ""), ("core.attributesfile", "attributes", " filter=protected"))


@dataclass
class PrivateHome:
    permit: Permit
    policy: Policy
    path: str
    """The command sees its home here."""
    copies: str
    """The bridge writes its copies of settings in this folder."""
    copies_inside: str
    """The command sees that folder here."""

    def __post_init__(self) -> None:
        self._packages = owner_settings.package_files(self.policy.changeable)

    def authorities(self) -> list[str]:
        return owner_settings.authorities(self._packages.values())

    def write(self, name: str, text: str) -> str:
        """Write one of the copies, and give its path as the command sees it. A running command never sees half."""
        draft = os.path.join(self.copies, "draft")
        with open(draft, "wb") as file:
            file.write(os.fsencode(text))
        os.replace(draft, os.path.join(self.copies, name))
        return os.path.join(self.copies_inside, name)

    def links(self) -> dict[str, str]:
        """Give each link's path and target. An empty target means that no link may be there."""
        home, terms = toolchains.home(), self.permit.terms
        targets = {name: self.write(name.replace("/", "-"), text) for name, text in self._packages.items()}
        known = {*toolchains.DOWNLOADED, *toolchains.REWRITTEN, *toolchains.PACKAGES, "go/pkg"}
        names = {os.path.relpath(path, home) for path in self.policy.read if is_inside(path, home)} - known - {"."}
        for folder, patterns in toolchains.DOWNLOADED.items():
            names.update(name for pattern in patterns for name in _entries(home, f"{folder}/{pattern}"))
        may_download = terms.network or (self.permit.level is Level.FULL and lines(workbench_settings().sandbox_hosts))
        targets |= {name: "" if may_download else os.path.join(home, name) for name in toolchains.PACKAGES}
        for folder in (*self.policy.granted, *terms.read_folders, *terms.write_folders):
            if is_inside(home, folder):
                names.update(_entries(home, "*"))
            elif is_inside(folder, home):
                names.add(os.path.relpath(folder, home))
        if ".cache" in names and not self.policy.may_write(os.path.join(home, ".cache")):
            names.update(set(_entries(home, ".cache/*")) - {*toolchains.REWRITTEN, ".cache/node", *known})
            names.remove(".cache")
        targets |= {name: os.path.join(home, name) for name in names}
        targets = {name: target for name, target in targets.items() if self._is_there(target)}
        linked = {name for name, target in targets.items() if target}
        return {
            os.path.join(self.path, name): target
            for name, target in targets.items()
            if not inside_any(os.path.dirname(name), linked)
        }

    def _is_there(self, target: str) -> bool:
        if not target or is_inside(target, self.copies_inside):
            return True
        return os.path.exists(target) and self.policy.may_read(os.path.realpath(target))

    def variables(self, given: dict[str, str], masked: list[str]) -> dict[str, str]:
        """Change a command's variables so that its programs use this home."""
        granted = self.policy.granted
        places = {name: os.path.realpath(given[name]) for name in _PLACES if name in given}
        holding = {name for name, path in places.items() if any(is_inside(each, path) for each in granted)}
        shut = [name for name, path in places.items() if name not in holding and not inside_any(path, granted)]
        kept = {name: value for name, value in given.items() if name not in (*shut, "GIT_CONFIG_GLOBAL")}
        if (agent := os.environ.get("SSH_AUTH_SOCK")) and inside_any(agent, self.permit.terms.write_folders):
            kept["SSH_AUTH_SOCK"] = agent
        own = {"HOME": self.path, "XDG_CACHE_HOME": f"{self.path}/.cache"}
        own["GIT_CONFIG_SYSTEM"] = self.write_git_settings(masked)
        return kept | owner_settings.package_variables() | own

    def write_git_settings(self, masked: list[str]) -> str:
        """Write git's settings as the system's, so that `git config --global` stays free for the command."""
        changeable, terms = self.policy.changeable, self.permit.terms
        settings = [("include.path", "/etc/gitconfig"), ("gc.autodetach", "false")]
        settings += owner_settings.git_settings(self.permit.workdir, changeable, with_secrets=terms.read_protected)
        # The other worktrees of a repository may be out of sight, and are not gone for that.
        settings += [("gc.worktreepruneexpire", "never"), *git_lists.FILTER]
        owners = {key: self._owners_list(dict(settings).get(key), name, masked) for key, name, _ in _GIT_LISTS}
        copies = [f"{pattern} filter=copied" for pattern in git_lists.names_of_copies(masked)]
        owners["core.attributesfile"] = [*copies, *owners["core.attributesfile"]]
        settings += self._git_lists("git", owners, [])
        for git_folder, patterns in git_lists.by_git_folder(masked, self.permit.reach.readable).items():
            prefix = f"git-{hashlib.sha256(os.fsencode(git_folder)).hexdigest()}"
            included = self.write(prefix, owner_settings.as_git_file(self._git_lists(prefix, owners, patterns)))
            settings.append((f"includeif.gitdir:{git_folder}.path", included))
        return self.write("gitconfig", owner_settings.as_git_file(settings))

    def _owners_list(self, chosen: str | None, name: str, masked: list[str]) -> list[str]:
        own = resolved([chosen or toolchains.in_config_home(f"git/{name}")], self.policy.changeable)
        # A file in a root may be protected, and a client may have named it.
        trusted = [path for path in own if self.policy.may_read(path) and not inside_any(path, masked)]
        return [os.fsdecode(git_folders.read(path)) for path in trusted]

    def _git_lists(self, prefix: str, owners: dict[str, list[str]], patterns: list[str]) -> list[tuple[str, str]]:
        """Write the owner's lists with these patterns added, and give the settings that name them."""
        settings = []
        for key, name, ending in _GIT_LISTS:
            parts = [*owners[key], *(pattern + ending for pattern in patterns)]
            settings.append((key, self.write(f"{prefix}-{name}", "".join(f"{part}\n" for part in parts))))
        return settings


def _entries(home: str, pattern: str) -> list[str]:
    with suppress(OSError):
        return list(islice(glob.iglob(pattern, root_dir=home, include_hidden=True), _MAX_LINKS))
    return []
