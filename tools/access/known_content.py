"""The contents that the owner has had, or has approved, in the files that other programs run unasked."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tools.access import autorun
from tools.access.facts import MAX_FACTS, Facts
from tools.fs.disk import DiskNode, Folder, Symlink
from tools.fs.paths import fold

MAX_FILES_OF_A_PROJECT = 200

_facts = Facts("known")
forget = _facts.forget
_noted: dict[str, tuple[int, int]] = {}


def describe(node: DiskNode | None) -> str:
    """Give all that decides what running a file does. Nothing runs a folder."""
    if isinstance(node, Folder | None):
        return ""
    if isinstance(node, Symlink):
        return node.digest
    is_executable = node.executable or bool((node.mode or 0) & stat.S_IXUSR)
    return f"{node.digest} {is_executable}"


def add(path: str, node: DiskNode | None) -> None:
    if describe(node):
        _facts.add(path, describe(node))


def has(path: str, node: DiskNode | None) -> bool:
    return not describe(node) or _facts.has(path, describe(node))


def unnoted_in(project: str) -> Iterator[str]:
    """List such files at and below the top of a project that have changed since they were last listed."""
    if len(_noted) > MAX_FACTS:
        _noted.clear()
    for entry in islice(_files_of(project), MAX_FILES_OF_A_PROJECT):
        with suppress(OSError):  # It has gone meanwhile.
            status = entry.stat(follow_symlinks=False)
            if _noted.get(entry.path) != (status.st_ino, status.st_ctime_ns):
                _noted[entry.path] = status.st_ino, status.st_ctime_ns
                yield entry.path


def _files_of(project: str) -> Iterator[os.DirEntry[str]]:
    waiting = [entry for entry in autorun.entries(project) if fold(entry.name) in autorun.NAMES]
    while waiting:
        entry = waiting.pop(0)
        if not entry.is_dir(follow_symlinks=False):
            yield entry
        elif entry.name not in autorun.NOT_RUN:
            waiting += autorun.entries(entry.path)
