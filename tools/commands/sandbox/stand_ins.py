"""A stand-in is a tracked file as git's index has it, shown in place of the real one.

A command could get that content from git anyway. With it in place, git sees no change that it might commit.
"""

import glob
import os
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from tools.access import git_folders
from tools.commands import child, launcher
from tools.commands.sandbox import levels, scratch
from tools.commands.sandbox.bubblewrap import OWN, FileSystem, Mount, enclose
from tools.fs import safe_open, trees

MAX_FILES = 50_000
_MAX_INDEX_BYTES = 32 * 1024 * 1024


class Tree:
    """This folder of stand-ins lasts for as long as anything refers to it."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="tracked-", dir=scratch.top())
        weakref.finalize(self, trees.remove, self.path)


@dataclass(frozen=True)
class Repository:
    top: str
    own: str
    """This git folder holds its index."""
    common: str
    """This one holds its objects and configuration. They differ for a worktree."""

    @classmethod
    def at(cls, top: str) -> "Repository | None":
        """Find the repository whose `.git` lies directly in a folder. A client may have written that `.git`."""
        dot = os.path.join(top, ".git")
        own = os.path.realpath(dot) if os.path.isdir(dot) else git_folders.named_in(dot, "gitdir: ")
        if not own or not git_folders.is_git_folder(own):
            return None
        return cls(top, own, git_folders.named_in(os.path.join(own, "commondir")) or own)

    def may_track(self, names: Iterable[str]) -> bool:
        """Tell cheaply whether the index could hold any of these files, or anything in these folders."""
        with suppress(OSError), safe_open.open_file(os.path.join(self.own, "index")) as file:
            index = file.read(_MAX_INDEX_BYTES)
            # Version 4 shortens its names, and a split index keeps most of them in another file.
            is_plain = index[4:8] in (b"\0\0\0\2", b"\0\0\0\3") and not glob.glob("sharedindex.*", root_dir=self.own)
            return not is_plain or any(os.fsencode(name) + end in index for name in names for end in (b"\0", b"/"))
        return False

    def stand_ins(self, names: list[str], *, beside: bool) -> Tree | None:
        """Write out the tracked files at and below these names, or else all those `beside` them.

        Those beside come with an empty place for each name, to mount on. It gives None if git fails, or for too many.
        """
        version, starts = None, tuple(f"{name}/" for name in names)
        places = tuple(name + "/" * os.path.isdir(os.path.join(self.top, name)) for name in names if beside)
        with suppress(OSError):
            status = os.lstat(os.path.join(self.own, "index"))
            version = (status.st_ino, status.st_size, status.st_ctime_ns)
        try:
            every = _entries(self, version)
            wanted = tuple(each for each in every if (each.partition("\t")[2] + "/").startswith(starts) != beside)
            return _tree(self, wanted, places, scratch.top()) if len(wanted) <= MAX_FILES else None
        except OSError:
            return None


@lru_cache(maxsize=4)
def _entries(repository: Repository, _version: object) -> list[str]:
    """List the index's entries, each with its mode and content's id, then a tab and its name."""
    listed = os.fsdecode(_git(repository, Tree(), ["ls-files", "--stage", "-t", "-z"]))
    return [entry for entry in listed.split("\0") if entry.startswith("H ")]


@lru_cache(maxsize=8)
def _tree(repository: Repository, entries: tuple[str, ...], places: tuple[str, ...], _in_folder: str) -> Tree:
    tree = Tree()
    for path in (os.path.join(tree.path, place) for place in places):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not path.endswith("/"):
            os.close(os.open(path, os.O_CREAT, 0o600))
    if names := "".join(entry.partition("\t")[2] + "\0" for entry in entries):
        _git(repository, tree, ["checkout-index", "-z", "--stdin"], os.fsencode(names))
    return tree


def _git(repository: Repository, tree: Tree, arguments: list[str], given: bytes = b"") -> bytes:
    """Run git where it sees only the repository, since a client may have written its configuration."""
    system, out = FileSystem.minimal(), f"{OWN}/tree"
    system.show(repository.common)
    system.show(repository.own)
    system.mounts[out] = Mount(tree.path, writable=True)
    quietly = ["/bin/sh", "-c", 'exec git -c core.fsmonitor=false -c core.bare=false "$@" 2>/dev/null', "git"]
    variables = {"PATH": "/usr/local/bin:/usr/bin:/bin", "GIT_DIR": repository.own, "GIT_WORK_TREE": out}
    grants = [("/", launcher.READ), ("/dev/null", launcher.DEVICE), (out, launcher.WRITE)]
    orders = child.SpawnSpec([*quietly, *arguments], "/", variables, False, grants, False)
    bubblewrap = levels.bubblewrap()
    worked, said = child.run(enclose(orders, bubblewrap, system), given) if bubblewrap else (False, b"")
    if not worked:
        raise OSError(f"git {arguments[0]} failed.")
    return said
