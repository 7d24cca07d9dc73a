"""A mask is a read-only mount that hides a protected file or folder from a command."""

import glob
import os
import re
from functools import lru_cache

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from tools.access import clients_own, git_folders, secret_content, settings_files, stand_in_text
from tools.access.view import Confinement
from tools.commands.sandbox.bubblewrap import FileSystem, Mount, identity
from tools.commands.sandbox.git_guard import made_by_commands
from tools.commands.sandbox.own_files import OwnFiles
from tools.commands.sandbox.private_home import PrivateHome
from tools.commands.sandbox.stand_ins import Repository, Tree
from tools.commands.sandbox.survey import Survey
from tools.fs.paths import is_inside

MAX_MASKS = 500
"""Bubblewrap's time grows faster than the number of its mounts."""

_IN_A_NODE_PACKAGE = re.compile(r"(.*/node_modules/(?:@[^/]+/)?[^/]+)/.")
_IN_A_PYTHON_PACKAGE = re.compile(r"(.*/site-packages)/(.+)")


class Masks:
    """These are one command's masks."""

    def __init__(self, home: PrivateHome) -> None:
        self.hidden: list[str] = []
        self.trees: list[Tree] = []
        self.own = OwnFiles(home.permit.line)
        self._home = home
        self._public: set[str] = set()

    def put_on(self, system: FileSystem, found: Survey, confinement: Confinement) -> None:
        """Mask what is protected among the things that a survey found."""
        for path in found.holders:  # A build copies the public keys of the source into its output.
            self._public |= secret_content.in_file(path) - confinement.secrets_in(path)
        self.own.learn(self._public)
        wanted = self.wanted(found, confinement, claims=False) | dict.fromkeys(found.unlisted, False)
        paths: list[str] = []
        for path in sorted(wanted, key=lambda each: each.split("/")):
            is_covered = bool(paths) and is_inside(path, paths[-1])
            if not is_covered and may_cover(system, path):
                paths.append(path)
        _require_few(paths)
        tracked = _stand_ins(system, paths, self.trees)
        for path in paths:
            if tracked.get(path) == path:
                continue
            self.hidden.append(path)
            for below in [each for each in system.incidental if is_inside(each, path)]:
                system.mounts.pop(below, None)
            if path in tracked:
                system.mounts[path] = Mount(tracked[path])
            elif os.path.isdir(path) and any(each.startswith(f"{path}/") for each in system.mounts):
                system.mounts[path] = Mount(None)  # Only there can places be made for the mounts below.
            else:
                system.mounts[path] = Mount(self.stand_in(path, is_settings=wanted[path]))

    def wanted(self, found: Survey, confinement: Confinement, *, claims: bool) -> dict[str, bool]:
        """Give the real paths to mask, each with whether it is a file of settings, which loses only its secrets.

        `claims` means that these have changed since the command began, so that they may be its own.
        """
        wanted, own = {}, set()
        for path in found.suspects:
            # A branch may be named like a protected file.
            if "/.git/" in path or not confinement.hides(path, os.path.isdir(path)) or _is_published(path):
                continue
            real = os.path.realpath(path)
            if (content := clients_own.content_of(real)) is not None:
                self.own.learn([content.decode(errors="replace")])
                own.add(real)
            elif claims and real not in self.hidden and self.own.claim_whole(real):
                own.add(real)
            else:
                wanted[real] = False
        for path in set(found.holders) - own - wanted.keys():
            secrets = confinement.secrets_in(path)
            may_be_own = secrets <= self._public or (claims and path not in self.hidden)
            if secrets and not (may_be_own and self.own.claim_secrets(path, secrets)):
                wanted[path] = settings_files.is_one(path)
        return wanted

    def stand_in(self, path: str, *, is_settings: bool) -> str:
        """Write what is shown in place of a path, and give where that lies on the host."""
        if os.path.isdir(path):
            folder = os.path.join(self._home.copies, "stand-in-folder")
            if not os.path.isdir(folder):
                os.mkdir(folder)
                self._home.write(os.path.join("stand-in-folder", "HIDDEN.txt"), stand_in_text.FOLDER)
            return folder
        text = stand_in_text.of_settings(path) if is_settings else stand_in_text.of_hidden_file(path)
        name = f"stand-in-{clients_own.digest(text.encode())}"
        if not os.path.exists(os.path.join(self._home.copies, name)):
            self._home.write(name, text)
            self.own.learn([text])
        return os.path.join(self._home.copies, name)

    def hide_from_git(self, paths: list[str]) -> None:
        """Add masks to those that the running command's git leaves alone."""
        self.hidden = list(dict.fromkeys([*self.hidden, *paths]))
        self._home.write_git_settings(self.hidden)


def may_cover(system: FileSystem, path: str) -> bool:
    """A command can make a link with a protected name, which must not be able to hide a whole mount."""
    is_a_whole_mount = path in system.mounts and path not in system.incidental and not settings_files.is_one(path)
    return not is_a_whole_mount and system.shows(path) and identity(path) is not None


def _require_few(paths: list[str]) -> None:
    if len(paths) > MAX_MASKS:
        raise BridgeError(
            "too_large",
            f"The roots hold {len(paths):,} protected files, such as {clip(paths[-1], 300)}. "
            f"The sandbox hides at most {MAX_MASKS}.",
            f"The owner can protect their folder as a whole, or spare it with a ! pattern, in protected_patterns "
            f"(`{program.NAME} config show`).",
            status=413,
        )


def _stand_ins(system: FileSystem, paths: list[str], trees: list[Tree]) -> dict[str, str]:
    """Find a stand-in for each path that git tracks. With any other there, git would see a change.

    What a command has itself cloned or checked out stands for itself, so that the command can remove it again.
    """
    by_top: dict[str, list[str]] = {}
    for path in paths:
        top = os.path.dirname(path)
        while top != "/" and not os.path.lexists(os.path.join(top, ".git")):
            top = os.path.dirname(top)
        by_top.setdefault(top, []).append(os.path.relpath(path, top))
    found = {}
    for top, names in by_top.items():
        repository = Repository.at(top)
        if not repository or not all(map(system.shows, (repository.own, repository.common))):
            continue
        if repository.may_track(names) and (tree := repository.stand_ins(names, beside=False)):
            trees.append(tree)
            is_new = (repository.own, identity(repository.own)) in made_by_commands
            for name in names:
                path, stand_in = os.path.join(top, name), os.path.join(tree.path, name)
                if identity(stand_in) and os.path.isdir(stand_in) == os.path.isdir(path):
                    found[path] = path if is_new and _is_same(path, stand_in) else stand_in
    return found


def _is_same(path: str, other: str) -> bool:
    return 0 < len(data := git_folders.read(path)) < git_folders.MAX_BYTES and data == git_folders.read(other)


def _is_published(path: str) -> bool:
    """Tell whether a file came with an installed package, as a test's key does.

    A mask there would keep the package from being removed. No command can move a masked file into a package.
    """
    if found := _IN_A_NODE_PACKAGE.match(path):
        return os.path.isfile(os.path.join(found[1], "package.json"))
    if found := _IN_A_PYTHON_PACKAGE.match(path):
        return _is_recorded(found[1], found[2], os.stat(found[1]).st_mtime_ns)
    return False


@lru_cache(maxsize=1024)
def _is_recorded(folder: str, name: str, _version: int) -> bool:
    records = (git_folders.read(os.path.join(folder, each)) for each in glob.glob("*-info/RECORD", root_dir=folder))
    return any(b"\n" + os.fsencode(name) + b",sha256=" in b"\n" + record for record in records)
