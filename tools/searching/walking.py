"""Listing the files that `rg` would, for a machine without it, and the tracked files that `rg` leaves out."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from tools.fs import repository, safe_open
from tools.fs.gitignore import Gitignore
from tools.searching.query import Query

MAX_IGNORE_BYTES = 1024 * 1024

Rules = list[tuple[str, Gitignore]]
"""Each with the folder that its patterns start from. Later ones win."""


def in_repository(folder: str, query: Query) -> Path | None:
    """Find the repository whose rules apply. None do to a folder that they ignore, since it was asked for by name."""
    top = repository.top_of(folder)
    rules: Rules = []
    for each in _down_to(folder, top) if top else ():
        if _ignored(each, True, rules):
            return None
        rules += _rules_of(each, query) if each != folder else []
    return top


def files(folder: str, query: Query) -> Iterator[str]:
    """List regular files, relative to the folder and with `/`. No link is followed."""
    top = in_repository(folder, query)
    above = _down_to(folder, top)[:-1] if top and not query.include_ignored else []
    pending = [(folder, "", [rule for each in above for rule in _rules_of(each, query)])]
    while pending:
        current, prefix, rules = pending.pop()
        if not query.include_ignored:
            # A repository inside another has only its own rules.
            rules = ([] if top and os.path.lexists(os.path.join(current, ".git")) else rules) + _rules_of(
                current, query
            )
        try:
            with safe_open.scan_folder(current) as scan:
                entries = [(e.name, e.is_dir(follow_symlinks=False), e.is_file(follow_symlinks=False)) for e in scan]
        except OSError:
            query.left_out.unreadable = True
            continue
        for name, is_folder, is_file in entries:
            path = os.path.join(current, name)
            is_ignored = name == ".git" or _ignored(path, is_folder, rules)
            if query.out_of_time():
                return
            if is_ignored:
                continue
            if is_folder:
                pending.append((path, f"{prefix}{name}/", rules))
            elif is_file:
                yield prefix + name


def tracked_but_unlisted(folder: str, listed: Collection[str], query: Query) -> Iterator[str]:
    """List the files that git tracks although a .gitignore matches them, in each repository in or above the folder."""
    with_rules = (os.path.join(folder, name.rpartition("/")[0]) for name in listed if name.endswith("/.gitignore"))
    for top in filter(None, {repository.top_of(each) for each in (folder, *with_rules)}):
        is_above = Path(folder).is_relative_to(top)
        between = (Path(folder).relative_to(top) if is_above else top.relative_to(folder)).as_posix() + "/"
        drop, add = ("", "") if between == "./" else (between, "") if is_above else ("", between)
        for name in repository.tracked(top):
            if query.out_of_time():
                return
            if name.startswith(drop) and (relative := add + name[len(drop) :]) not in listed:
                yield relative


def is_regular_file(folder: str, relative: str) -> bool:
    """Say whether a name from git's index, which anyone may have written, is that of a file below the folder."""
    path = os.path.join(folder, relative.replace("/", os.sep))
    is_plain = not os.path.isabs(relative) and ".git" not in relative.lower().split("/")
    return is_plain and os.path.isfile(path) and os.path.realpath(path) == path


def _down_to(folder: str, top: Path) -> list[str]:
    return [str(each) for each in (*reversed(Path(folder).parents), Path(folder)) if each.is_relative_to(top)]


def _rules_of(folder: str, query: Query) -> Rules:
    rules = []
    for name in (os.path.join(".git", "info", "exclude"), ".gitignore"):
        with suppress(OSError), safe_open.open_file(os.path.join(folder, name)) as file:
            text = file.read(0 if query.out_of_time() else MAX_IGNORE_BYTES).decode("utf-8-sig", "surrogateescape")
            rules.append((folder, Gitignore(text, query.out_of_time)))
    return rules


def _ignored(path: str, is_folder: bool, rules: Rules) -> bool:
    for folder, patterns in reversed(rules):
        verdict = patterns.verdict(path[len(folder) :].lstrip(os.sep).replace(os.sep, "/"), is_folder)
        if verdict is not None:
            return verdict
    return False
