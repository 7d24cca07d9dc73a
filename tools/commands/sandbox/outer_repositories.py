"""A root's repository may lie outside it: the root is a worktree or a submodule, or lies below the top."""

import os

from tools.access import git_folders
from tools.access.view import Confinement
from tools.commands.sandbox import toolchains
from tools.commands.sandbox.bubblewrap import FileSystem, Mount, identity
from tools.commands.sandbox.stand_ins import Repository, Tree
from tools.fs.paths import is_inside


def find(root: str, confinement: Confinement) -> Repository | None:
    """Find the repository of a root, if its git folder lies outside the root and belongs to it beyond doubt."""
    top = root
    while not os.path.lexists(os.path.join(top, ".git")):
        top = os.path.dirname(top)
        if is_inside(toolchains.home(), top):  # A repository of dotfiles is no project's.
            return None
    repository = Repository.at(top)
    if not repository or is_inside(repository.common, root) or confinement.hides(repository.common, is_folder=True):
        return None
    # A client can write anything in a root, so what lies in one can vouch for nothing beyond it.
    holders = [each.real for each in confinement.every_root if is_inside(repository.own, each.real)]
    if not all(is_inside(repository.common, holder) for holder in holders):
        return None
    return repository if _names_its_top(repository) and git_folders.is_git_folder(repository.common) else None


def _names_its_top(repository: Repository) -> bool:
    """Tell whether the git folder points back. A client can write a `.git` file, but not the folder that it names."""
    dot = os.path.join(repository.top, ".git")
    if repository.own != repository.common:
        is_worktree = os.path.dirname(repository.own) == os.path.join(repository.common, "worktrees")
        return is_worktree and git_folders.named_in(os.path.join(repository.own, "gitdir")) == dot
    settings = git_folders.settings(git_folders.read(os.path.join(repository.own, "config")))
    tops = (git_folders.path_in(each.value, repository.own) for each in settings if each.name == "core.worktree")
    return repository.own == dot or repository.top in map(os.path.realpath, tops)


def fill_in(system: FileSystem, repository: Repository) -> Tree | None:
    """Show stand-ins for the tracked files beside the root, or git would take them for deleted.

    If that cannot be done, the repository is taken out of sight, and it gives None.
    """
    top = repository.top
    system.show(os.path.join(top, ".git"))
    below = [path for path in system.mounts if is_inside(path, top) and _is_first_below(system, path, top)]
    names = sorted({os.path.relpath(path, top) for path in below})
    tree = repository.stand_ins(names, beside=True)
    if tree and all(identity(os.path.join(tree.path, name)) for name in names):
        system.mounts[top] = Mount(tree.path)
        return tree
    for path in [path for path in system.mounts if is_inside(path, os.path.join(top, ".git"))]:
        del system.mounts[path]
    return None


def _is_first_below(system: FileSystem, path: str, top: str) -> bool:
    return not is_inside(system.holder(os.path.dirname(path)) or "/", top)
