"""Git in the sandbox must leave masks alone. Each repository gets lists of its own, which name just its masks."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from tools.access import stand_in_text
from tools.commands.sandbox.policy import inside_any
from tools.commands.sandbox.stand_ins import Repository
from tools.fs import repository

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


def by_git_folder(masked: Iterable[str], roots: Iterable[str]) -> dict[str, list[str]]:
    """Give a pattern for each git folder, with those of its masks.

    For a mask that lies in no repository, each folder above it may become one.
    """
    present: dict[str, list[str]] = {}
    future: dict[str, list[str]] = {}
    for path in masked:
        top = repository.top_of(os.path.dirname(path))
        if top and (found := Repository.at(str(top))):
            present.setdefault(found.own, []).append(_from(top, path))
            continue
        for folder in Path(path).parents:
            if inside_any(str(folder), roots):
                future.setdefault(str(folder / ".git"), []).append(_from(folder, path))
    present |= {folder: future[folder] for folder in sorted(future, key=len)[:MAX_FUTURE_REPOSITORIES]}
    return {_escaped(folder): patterns for folder, patterns in present.items()}


def names_of_copies(masked: list[str]) -> list[str]:
    """Give patterns for the names that a copy of a stand-in is likely to have, in any folder."""
    names = sorted({os.path.basename(path) for path in masked if "/.git/" not in path and not os.path.isdir(path)})
    if any(map(os.path.isdir, masked)):
        names.append("HIDDEN.txt")
    return [f"**/{_escaped(name)}{ending}" for name in names for ending in ("", ".*")]


def _from(top: Path, path: str) -> str:
    return "/" + _escaped(os.path.relpath(path, top))


def _escaped(path: str) -> str:
    """A list of attributes cannot hold white space in a pattern, so any character stands in for that."""
    return re.sub(r"\s", "?", re.sub(r"([*?\[\\])", r"\\\1", path), flags=re.ASCII)
