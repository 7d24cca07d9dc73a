"""What git sees in the sandbox. It must find no change that the command did not make, or it might commit that.

So a tracked file that is masked, or lies beside the root, is shown as git's index has it: a command could get that
content from git anyway. Git is told to leave every other mask alone. And a root's repository is brought into sight
where it lies outside the root, as for a worktree, a submodule or a root below the top.
"""

import logging
import os
import re
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, takewhile
from pathlib import Path

from tools.access import stand_in_text
from tools.access.paths import PathAccess
from tools.fs import safe_open, trees
from tools.fs.paths import folders_above, is_inside
from tools.git import config, repository
from tools.git.repository import common_folder, git_folder, index_stamp, is_git_folder, may_track, named_in
from tools.sandbox import launcher, levels, policy, scratch, spawn
from tools.sandbox.mounts import OWN, FileSystem, Mount, enclose, identity
from tools.sandbox.policy import inside_any

logger = logging.getLogger(__name__)

MAX_FILES = 50_000
MAX_FUTURE_REPOSITORIES = 50

_MARK = f"'stand-in: {stand_in_text.MARK}'"
_IS_NEWLY_MARKED = f"grep -qsF {_MARK} -- %f && ! git cat-file blob :%f 2>/dev/null | grep -qF {_MARK}"
_REFUSE = "echo %f is a copy of a stand-in. Remove it, or the line in it that says so. >&2; exit 1"
FILTER = [
    # Forced to add a stand-in, git gets the tracked content, or fails.
    ("filter.protected.clean", f"if grep -qF {_MARK} -- %f; then git cat-file blob :%f; else cat; fi"),
    ("filter.protected.smudge", "cat"),
    ("filter.protected.required", "true"),
    ("filter.copied.clean", f"if {_IS_NEWLY_MARKED}; then {_REFUSE}; fi; cat"),
    ("filter.copied.smudge", "cat"),
    ("filter.copied.required", "true"),
]


class StandInTree:
    """A folder of tracked files, which lasts for as long as anything refers to it."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="tracked-", dir=scratch.top())
        weakref.finalize(self, trees.remove, self.path)


@dataclass(frozen=True)
class Checkout:
    top: str
    own: str
    """This git folder holds its index."""
    common: str
    """This one holds its objects and configuration. They differ for a worktree."""

    @classmethod
    def at(cls, top: str) -> "Checkout | None":
        """Find the repository whose `.git` lies directly in a folder. A client may have written that `.git`."""
        dot = os.path.join(top, ".git")
        own = os.path.realpath(dot) if os.path.isdir(dot) else git_folder(top)
        if not is_git_folder(own):
            return None
        return cls(top, own, common_folder(own))

    def may_track(self, names: Iterable[str]) -> bool:
        """Tell cheaply whether the index could hold any of these files, or anything in these folders."""
        return may_track(self.own, names)

    def stand_ins(self, names: list[str], *, beside: bool) -> StandInTree | None:
        """Write out the tracked files at and below these names, or else all those `beside` them.

        Those beside come with an empty place for each name, to mount on. It gives None if git fails, or for too many.
        """
        starts = tuple(f"{name}/" for name in names)
        places = tuple(map(self._place, names)) if beside else ()
        try:
            every = _entries(self, index_stamp(self.own))
            wanted = tuple(each for each in every if (each.partition("\t")[2] + "/").startswith(starts) != beside)
            return _tree(self, wanted, places, scratch.top()) if len(wanted) <= MAX_FILES else None
        except OSError as error:
            logger.warning("A sandbox cannot show the files that git tracks in %s: %s", self.top, error)
            return None

    def _place(self, name: str) -> str:
        return f"{name}/" if os.path.isdir(os.path.join(self.top, name)) else name


@lru_cache(maxsize=4)
def _entries(checkout: Checkout, _version: object) -> list[str]:
    """List the index's entries, each with its mode and content's id, then a tab and its name."""
    listed = os.fsdecode(_git(checkout, StandInTree(), ["ls-files", "--stage", "-t", "-z"]))
    return [entry for entry in listed.split("\0") if entry.startswith("H ")]


@lru_cache(maxsize=8)
def _tree(checkout: Checkout, entries: tuple[str, ...], places: tuple[str, ...], _in_folder: str) -> StandInTree:
    tree = StandInTree()
    for path in (os.path.join(tree.path, place) for place in places):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not path.endswith("/"):
            os.close(os.open(path, os.O_CREAT, 0o600))
    if names := "".join(entry.partition("\t")[2] + "\0" for entry in entries):
        _git(checkout, tree, ["checkout-index", "-z", "--stdin"], os.fsencode(names))
    return tree


def _git(checkout: Checkout, tree: StandInTree, arguments: list[str], given: bytes = b"") -> bytes:
    """Run git where it sees only the repository, since a client may have written its configuration."""
    system, out = FileSystem.minimal(), f"{OWN}/tree"
    system.show(checkout.common)
    system.show(checkout.own)
    system.mounts[out] = Mount(tree.path, writable=True)
    quietly = ["/bin/sh", "-c", 'exec git -c core.fsmonitor=false -c core.bare=false "$@" 2>/dev/null', "git"]
    variables = {"PATH": "/usr/local/bin:/usr/bin:/bin", "GIT_DIR": checkout.own, "GIT_WORK_TREE": out}
    grants = [("/", launcher.READ), ("/dev/null", launcher.DEVICE), (out, launcher.WRITE)]
    orders = spawn.SpawnSpec([*quietly, *arguments], "/", variables, False, grants, False)
    bubblewrap = levels.bubblewrap()
    worked, said = spawn.run(enclose(orders, bubblewrap, system), given) if bubblewrap else (False, b"")
    if not worked:
        raise OSError(f"git {arguments[0]} failed.")
    return said


def outer_checkout(root: str, path_access: PathAccess) -> Checkout | None:
    """Find the repository of a root, if its git folder lies outside the root and belongs to it beyond doubt."""
    if os.access(f"{root}/.git/HEAD", os.F_OK) and _is_plain(f"{root}/.git"):
        return None
    # A repository of dotfiles is no project's.
    above = takewhile(lambda folder: not is_inside(policy.owners_home(), folder), folders_above(root))
    top = next((folder for folder in chain([root], above) if os.path.lexists(os.path.join(folder, ".git"))), None)
    checkout = Checkout.at(top) if top else None
    if not checkout or is_inside(checkout.common, root) or path_access.hides(checkout.common, is_folder=True):
        return None
    # A client can write anything in a root, so what lies in one can vouch for nothing beyond it.
    holders = [each.real for each in path_access.every_root if is_inside(checkout.own, each.real)]
    if not all(is_inside(checkout.common, holder) for holder in holders):
        return None
    return checkout if _names_its_top(checkout) and is_git_folder(checkout.common) else None


def _is_plain(dot: str) -> bool:
    """Tell cheaply that a `.git` leads nowhere else, as nearly every one does."""
    return not os.path.islink(dot) and not os.access(f"{dot}/commondir", os.F_OK)


def _names_its_top(checkout: Checkout) -> bool:
    """Tell whether the git folder points back. A client can write a `.git` file, but not the folder that it names."""
    dot = os.path.join(checkout.top, ".git")
    if checkout.own != checkout.common:
        is_worktree = os.path.dirname(checkout.own) == os.path.join(checkout.common, "worktrees")
        return is_worktree and named_in(os.path.join(checkout.own, "gitdir")) == dot
    settings = config.settings(safe_open.read_start(os.path.join(checkout.own, "config")))
    tops = (config.path_in(each.value, checkout.own) for each in settings if each.name == "core.worktree")
    return checkout.own == dot or checkout.top in map(os.path.realpath, tops)


def fill_in(system: FileSystem, checkout: Checkout) -> StandInTree | None:
    """Show stand-ins for the tracked files beside the root, or git would take them for deleted.

    If that cannot be done, the repository is taken out of sight, and it gives None.
    """
    top = checkout.top
    system.show(os.path.join(top, ".git"))
    below = [path for path in system.mounts if is_inside(path, top) and _is_first_below(system, path, top)]
    names = sorted({os.path.relpath(path, top) for path in below})
    tree = checkout.stand_ins(names, beside=True)
    if tree and all(identity(os.path.join(tree.path, name)) for name in names):
        system.mounts[top] = Mount(tree.path)
        return tree
    for path in [path for path in system.mounts if is_inside(path, os.path.join(top, ".git"))]:
        del system.mounts[path]
    return None


def _is_first_below(system: FileSystem, path: str, top: str) -> bool:
    return not is_inside(system.holder(os.path.dirname(path)) or "/", top)


def by_git_folder(masked: Iterable[str], roots: Iterable[str]) -> dict[str, list[str]]:
    """Give a pattern for each git folder, with those of its masks.

    For a mask that lies in no repository, each folder above it may become one.
    """
    present: dict[str, list[str]] = {}
    future: dict[str, list[str]] = {}
    for path in masked:
        top = repository.top_of(os.path.dirname(path))
        found = Checkout.at(str(top)) if top else None
        if top and found:
            present.setdefault(found.own, []).append(_from(top, path))
            continue
        for folder in Path(path).parents:
            if inside_any(str(folder), roots):
                future.setdefault(str(folder / ".git"), []).append(_from(folder, path))
    present |= {folder: future[folder] for folder in sorted(future, key=len)[:MAX_FUTURE_REPOSITORIES]}
    return {escaped(folder): patterns for folder, patterns in present.items()}


def names_of_copies(masked: list[str]) -> list[str]:
    """Give patterns for the names that a copy of a stand-in is likely to have, in any folder."""
    names = sorted({os.path.basename(path) for path in masked if "/.git/" not in path and not os.path.isdir(path)})
    if any(map(os.path.isdir, masked)):
        names.append("HIDDEN.txt")
    return [f"**/{escaped(name)}{ending}" for name in names for ending in ("", ".*")]


def _from(top: Path, path: str) -> str:
    return "/" + escaped(os.path.relpath(path, top))


def escaped(path: str) -> str:
    """A list of attributes cannot hold white space in a pattern, so any character stands in for that."""
    return re.sub(r"\s", "?", re.sub(r"([*?\[\\])", r"\\\1", path), flags=re.ASCII)
