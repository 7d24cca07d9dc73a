"""The folders that can plainly be rebuilt: dependencies, caches and build output. Undo passes over only these.

A folder is known by its name, since a command could put a marker such as CACHEDIR.TAG into any folder. One in which
git tracks anything is never passed over.
"""

import math
import os
from contextlib import suppress

from tools.fs.paths import folders_above, is_inside
from tools.git import repository
from tools.git.ignore import Gitignore, read_rules

MAX_RULE_BYTES = 256 * 1024
MARKERS = (".gitignore", "pyvenv.cfg")
"""A file of such a name bears on its folder, and on those below it."""

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".import_linter_cache"}
_ALWAYS = _CACHES | {
    *("node_modules", "bower_components", ".pnpm-store", ".venv", "site-packages", "__pypackages__"),
    *(".tox", ".nox", ".eggs"),
    *(".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".vite", ".dart_tool", ".stack-work", ".zig-cache"),
}
_IF_IGNORED = {"build", "dist", "_build", "htmlcov", ".cache", ".gradle", ".angular", ".hypothesis", "DerivedData"}
_IF_IGNORED_BESIDE = {
    "target": ("Cargo.toml", "pom.xml", "build.sbt", "project.clj"),
    "vendor": ("composer.json", "go.mod", "Gemfile"),
    "coverage": ("package.json",),
    "deps": ("mix.exs",),
    "Pods": ("Podfile",),
    ".build": ("Package.swift",),
}
"""These names are plain only beside the file that tells a tool to make the folder."""


def is_rebuildable(folder: str, as_of: float = math.inf) -> bool:
    """Judge a folder by itself, without those above it. It need not exist.

    Ignore rules that were written after the time `as_of` ignore nothing, so that a command cannot hide its own work.
    """
    if not has_such_a_name(os.path.basename(folder)):
        return False
    if not _looks_rebuildable(folder, as_of) or repository.dot_git_of(folder):
        return False
    return not _is_tracked(folder)


def is_a_cache(folder: str) -> bool:
    """Tell whether nobody would keep anything of their own in a folder, as they may among dependencies or output."""
    return os.path.basename(folder) in _CACHES and is_rebuildable(folder)


def has_such_a_name(name: str) -> bool:
    """Tell whether a folder of this name could be rebuildable, whatever lies in it or beside it."""
    if name in _ALWAYS or name in _IF_IGNORED or name in _IF_IGNORED_BESIDE or name == "env":
        return True
    return name.startswith(("venv", ".venv", "cmake-build-")) or name.endswith(".egg-info")


def evidence_above(top: str) -> list[object]:
    """Give what changes whenever something outside a tree may have changed which of its folders can be rebuilt."""
    repository_top = repository.top_of(top)
    if repository_top is None:
        return []
    own_folder = repository.git_folder(repository_top)
    above = [folder for folder in folders_above(top) if is_inside(folder, str(repository_top))]
    if not above and is_inside(own_folder, top):
        return []
    return [repository.index_stamp(own_folder), *map(_rules_written_at, above)]


def _looks_rebuildable(folder: str, as_of: float) -> bool:
    above, name = os.path.split(folder)
    if name in _ALWAYS:
        return True
    if name == "env" or name.startswith(("venv", ".venv")):
        return os.path.isfile(os.path.join(folder, "pyvenv.cfg"))
    if name in _IF_IGNORED or name.endswith(".egg-info") or name.startswith("cmake-build-"):
        return _is_ignored(folder, as_of)
    if any(os.path.isfile(os.path.join(above, manifest)) for manifest in _IF_IGNORED_BESIDE.get(name, ())):
        return _is_ignored(folder, as_of)
    return False


def _rules_written_at(folder: str) -> float:
    times = [0.0]
    for name in (os.path.join(".git", "info", "exclude"), ".gitignore"):
        with suppress(OSError):
            status = os.lstat(os.path.join(folder, name))
            times += [status.st_mtime if os.name == "nt" else status.st_ctime]
    return max(times)


def _is_ignored(folder: str, as_of: float) -> bool:
    for above in folders_above(folder):
        rules = Gitignore(read_rules(above, MAX_RULE_BYTES))
        verdict = rules.verdict(_from(above, folder), is_folder=True)
        if verdict is not None:
            return verdict and _rules_written_at(above) < as_of
        if os.path.lexists(os.path.join(above, ".git")):
            break
    return False


def _is_tracked(folder: str) -> bool:
    top = repository.top_of(os.path.dirname(folder))
    return top is not None and repository.tracks_anything_in(repository.git_folder(top), _from(str(top), folder))


def _from(above: str, folder: str) -> str:
    return folder[len(above) :].replace(os.sep, "/").lstrip("/")
