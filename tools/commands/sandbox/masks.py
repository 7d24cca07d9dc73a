"""A mask is a read-only mount that hides a protected file or folder from a command."""

import glob
import os
import re
from dataclasses import dataclass, field
from functools import lru_cache

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from tools.access import git_folders
from tools.access.view import Confinement
from tools.commands.sandbox.bubblewrap import FileSystem, Identity, Mount, identity
from tools.commands.sandbox.git_guard import made_by_commands
from tools.commands.sandbox.stand_ins import Repository, Tree
from tools.commands.sandbox.survey import Survey
from tools.fs.paths import is_inside

MAX_MASKS = 500
"""Bubblewrap's time grows faster than the number of its mounts."""

_IN_A_NODE_PACKAGE = re.compile(r"(.*/node_modules/(?:@[^/]+/)?[^/]+)/.")
_IN_A_PYTHON_PACKAGE = re.compile(r"(.*/site-packages)/(.+)")


@dataclass
class Masks:
    hidden: dict[str, Identity | None] = field(default_factory=dict)
    """Each masked path has what was there when it was masked."""
    trees: list[Tree] = field(default_factory=list)

    def fallen(self) -> list[str]:
        """List the masks that have gone, as a mount does when the host replaces the file under it."""
        return [path for path, was in self.hidden.items() if identity(path) not in (was, None)]


def put_on(system: FileSystem, found: Survey, confinement: Confinement, empty_file: str) -> Masks:
    """Mask what is protected among the things that a survey found."""
    paths: list[str] = []
    named = [path for path in found.suspects if confinement.hides(path, os.path.isdir(path))]
    # A branch may be named like a protected file.
    wanted = {os.path.realpath(path) for path in named if "/.git/" not in path and not _is_published(path)}
    for path in sorted(wanted | set(found.unlisted), key=lambda each: each.split("/")):
        is_covered = bool(paths) and is_inside(path, paths[-1])
        # A command can make a link with a protected name, which must not be able to hide a whole mount.
        is_a_whole_mount = path in system.mounts and path not in system.incidental
        if is_covered or is_a_whole_mount or not system.shows(path) or not identity(path):
            continue
        if not _is_a_certificate(path):
            paths.append(path)
        elif not (_IN_A_PYTHON_PACKAGE.match(path) or _IN_A_NODE_PACKAGE.match(path)):
            system.freeze(path)
    if len(paths) > MAX_MASKS:
        raise BridgeError(
            "too_large",
            f"The roots hold {len(paths):,} protected files, such as {clip(paths[-1], 300)}. "
            f"The sandbox hides at most {MAX_MASKS}.",
            f"The owner can protect their folder as a whole, or spare it with a ! pattern, in protected_patterns "
            f"(`{program.NAME} config show`).",
            status=413,
        )
    masks = Masks()
    tracked = _stand_ins(system, paths, masks.trees)
    for path in paths:
        if tracked.get(path) != path:
            masks.hidden[path] = identity(path)
            for below in [each for each in system.incidental if is_inside(each, path)]:
                system.mounts.pop(below, None)
            system.mounts[path] = Mount(tracked.get(path) or (None if os.path.isdir(path) else empty_file))
    return masks


def _stand_ins(system: FileSystem, paths: list[str], trees: list[Tree]) -> dict[str, str]:
    """Find a stand-in for each path that git tracks. With an empty mask there, git would see a change.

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


def _is_a_certificate(path: str) -> bool:
    data = git_folders.read(path) if path.lower().endswith(".pem") else b""
    kinds = set(re.findall(rb"-----BEGIN ([^-\n]*)-----", data))
    return bool(kinds) and len(data) < git_folders.MAX_BYTES and kinds <= {b"CERTIFICATE", b"TRUSTED CERTIFICATE"}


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
