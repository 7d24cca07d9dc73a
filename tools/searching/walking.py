"""Listing the files that `rg` would, for a machine without it."""

import os
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from tools.fs import safe_open
from tools.searching.query import Query

MAX_IGNORE_BYTES = 1024 * 1024

Rules = list[tuple[str, GitIgnoreSpec]]
"""Each with the folder that its patterns start from. Later ones win."""


def in_repository(folder: str) -> Path | None:
    """The repository whose rules apply. None for a folder that they ignore, since it was asked for by name."""
    top = next((each for each in (Path(folder), *Path(folder).parents) if os.path.lexists(each / ".git")), None)
    return None if top and _ignored(folder, True, _rules_above(folder, top)) else top


def candidates(folder: str, query: Query) -> Iterator[str]:
    """Regular files, relative to the folder and with `/`. No link is followed."""
    top = in_repository(folder)
    inherited = _rules_above(folder, top) if top and not query.include_ignored else []
    pending = [(folder, "", inherited)]
    while pending and not query.out_of_time():
        current, prefix, rules = pending.pop()
        if not query.include_ignored:
            # A repository inside another has only its own rules.
            rules = ([] if top and os.path.lexists(os.path.join(current, ".git")) else rules) + _rules_of(current)
        try:
            with safe_open.scan_folder(current) as scan:
                entries = [(e.name, e.is_dir(follow_symlinks=False), e.is_file(follow_symlinks=False)) for e in scan]
        except OSError:
            continue
        for name, is_folder, is_file in entries:
            path = os.path.join(current, name)
            if name == ".git" or _ignored(path, is_folder, rules):
                continue
            if is_folder:
                pending.append((path, f"{prefix}{name}/", rules))
            elif is_file:
                yield prefix + name


def _rules_above(folder: str, top: Path) -> Rules:
    above = (each for each in reversed(Path(folder).parents) if each.is_relative_to(top))
    return [rule for each in above for rule in _rules_of(str(each))]


def _rules_of(folder: str) -> Rules:
    rules = []
    for name in (os.path.join(".git", "info", "exclude"), ".gitignore"):
        try:
            with safe_open.open_file(os.path.join(folder, name)) as file:
                patterns = file.read(MAX_IGNORE_BYTES).decode("utf-8-sig", "replace").splitlines()
        except OSError:
            continue
        rules.append((folder, GitIgnoreSpec.from_lines(filter(_is_valid, patterns))))
    return rules


def _is_valid(pattern: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except ValueError:
        return False
    return True


def _ignored(path: str, is_folder: bool, rules: Rules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path[len(folder) :].lstrip(os.sep) + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False
