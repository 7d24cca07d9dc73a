"""The files that other programs run, or obey, without anyone asking them to."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile

from tools.fs.paths import fold, folders_above, is_inside
from tools.git import config

_FILES = {
    *(".envrc", ".mcp.json", "opencode.json", "opencode.jsonc", ".pre-commit-config.yaml", ".lazy.lua", ".nvim.lua"),
    *("lefthook.yml", "lefthook.yaml", "lefthook.toml", "lefthook.json", ".lefthook.yml", ".lefthook.yaml"),
    *("lefthook-local.yml", ".lefthook-local.yml", ".pre-commit-config.yml", "prek.toml", ".huskyrc", ".huskyrc.js"),
    *("mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml", ".exrc", ".nvimrc", ".vimrc", ".lvimrc"),
    *(".dir-locals.el", ".devcontainer.json", ".aider.conf.yml", ".gitconfig", ".ripgreprc", ".gdbinit", ".lldbinit"),
    *(".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile", ".hgrc"),
}
_FOLDERS = {
    *(".husky", ".githooks", ".lefthook", ".lefthook-local", ".direnv", ".mise"),
    *(".vscode", ".idea", ".zed", ".helix", ".devcontainer"),
    *(".claude", ".codex", ".cursor", ".gemini", ".opencode", ".windsurf", ".continue", ".hermes"),
    *(".agent", ".agents", ".amazonq", ".kilocode", ".kiro", ".qwen", ".roo"),
}
_PATHS = (
    *("/.hg/hgrc/", "/.hg/hgrc-not-shared/", "/.sl/config/", "/.jj/repo/config.toml/", "/.jj/workspace-config.toml/"),
    *("/.github/hooks/", "/.clinerules/hooks/", "/.config/mise/", "/.config/mise.toml/"),
)
"""Files in folders whose other files are harmless, or change all the time."""
NAMES = _FILES | _FOLDERS
NOT_RUN = {"node_modules", "site-packages", "worktrees"}
"""A package's own settings are not the project's, and `.claude/worktrees` holds whole checkouts."""

MAX_HOLDERS = 200

_PASSED_OVER = {"node_modules", "site-packages", ".git"}
"""A repository has a guard of its own."""
_MAX_ENTRIES = 2000
"""How many entries of a folder are looked at."""
_LINK_DEPTH = 2
"""A link such as `.claude/skills/NAME` lies this deep in its folder."""


class AutorunPaths:
    """The real paths that other programs run unasked: by their names, through a link, or as git is configured."""

    def __init__(self, roots: Iterable[str], holders: Iterable[str] = ()) -> None:
        """The links at the top of each root and repository count, and so do those in the folders `holders`."""
        self._roots, self._holders = set(roots), list(holders)
        self._folders: dict[str, tuple[str, frozenset[str]]] = {}
        """Each has its root, and what links and git's configuration name at or above it."""

    def __contains__(self, path: str) -> bool:
        folder = os.path.dirname(path)
        root, named = self._folders.get(folder) or self._learn(folder)
        if any(is_inside(fold(path), each) for each in named):
            return True
        return has_such_a_name(path[len(root or folder) :].lstrip(os.sep))

    def forget(self) -> None:
        """Read the links and the configurations anew."""
        self._folders.clear()

    def _learn(self, folder: str) -> tuple[str, frozenset[str]]:
        new = list(takewhile(lambda each: each not in self._folders, chain([folder], folders_above(folder))))
        for each in reversed(new):
            root, named = self._folders.get(os.path.dirname(each)) or ("", self._linked_from_holders())
            is_a_root = each in self._roots
            named = named.union(map(fold, named_in(each, is_a_root=is_a_root)))
            self._folders[each] = each if is_a_root else root, named
        return self._folders[folder]

    def _linked_from_holders(self) -> frozenset[str]:
        nested = (each for each in self._holders if not os.path.lexists(os.path.join(each, ".git")))
        return frozenset(fold(target) for each in islice(nested, MAX_HOLDERS) for target in _linked_from(each))


def holders_of(places: Iterable[str]) -> list[str]:
    """Give the folders in which a survey found such names, the shallowest first, but for those of packages."""
    folders = {os.path.dirname(place) for place in places if _PASSED_OVER.isdisjoint(place.split(os.sep))}
    return sorted(folders, key=len)


def among(paths: Iterable[str], roots: Iterable[str]) -> list[str]:
    """Pick the real paths that other programs run unasked."""
    guarded = AutorunPaths(roots)
    return [path for path in paths if path in guarded]


def named_in(folder: str, *, is_a_root: bool) -> Iterator[str]:
    """Give what the links and git's configuration of a root or a repository have other programs run."""
    is_a_repository = os.path.lexists(os.path.join(folder, ".git"))
    if is_a_repository:
        yield from config.programs(folder)
    if is_a_repository or is_a_root:
        yield from _linked_from(folder)


def files_at(place: str) -> Iterator[str]:
    """List a file or link, or those that lie in a folder."""
    waiting = [place]
    while waiting:
        path = waiting.pop(0)
        if os.path.islink(path) or not os.path.isdir(path):
            yield path
        elif os.path.basename(path) not in NOT_RUN:
            waiting += [entry.path for entry in entries(path)]


def is_such_a_name(name: str) -> bool:
    return fold(name) in NAMES or fold(name).endswith(".code-workspace")


def has_such_a_name(path: str) -> bool:
    """Judge a path that starts at its root."""
    parts = [part.rstrip(". ") for part in fold(path).split("/")]  # Windows drops the dots and spaces at the end.
    if not _PASSED_OVER.isdisjoint(parts[:-1]):
        return False
    if "worktrees" in parts[:-1]:
        parts = parts[parts.index("worktrees") :]
    if is_such_a_name(parts[-1]) or not _FOLDERS.isdisjoint(parts):
        return True
    return any(known in f"/{'/'.join(parts)}/" for known in _PATHS)


def _linked_from(top: str) -> Iterator[str]:
    """Give what such files and folders at the top of a project, and the first levels in them, are links to."""
    level = [entry for entry in entries(top) if fold(entry.name) in NAMES]
    for depth in range(_LINK_DEPTH, -1, -1):
        targets = (os.path.realpath(entry.path) for entry in level if entry.is_symlink())
        # A link back up to the project, as to share its skills, does not make all of it a hook.
        yield from (target for target in targets if not is_inside(top, target))
        folders = [entry.path for entry in level if depth and entry.name not in NOT_RUN and os.path.isdir(entry)]
        level = list(islice(chain.from_iterable(map(entries, folders)), _MAX_ENTRIES))


def entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as found:
        return list(islice(found, _MAX_ENTRIES))
    return []
