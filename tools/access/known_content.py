"""The contents that the owner has had, or has approved, in the files that other programs run unasked.

A content is known under its name throughout a root, so that a project can be moved or copied, or have a worktree.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tools.access import autorun, paths
from tools.access.facts import MAX_FACTS, Facts
from tools.fs import disk
from tools.fs.disk import DiskNode, FileContent, Folder, Symlink
from tools.fs.paths import deepest_holder, fold
from tools.git import repository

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
    return f"{node.digest} {disk.is_executable(node)}"


def add(path: str, node: DiskNode | None) -> None:
    if describe(node):
        _facts.add(_place_of(path), describe(node))


def has(path: str, node: DiskNode | None) -> bool:
    if not describe(node) or _facts.has(_place_of(path), describe(node)):
        return True
    if not isinstance(node, FileContent):
        return False
    blob_ids = (repository.blob_id_of(node.data, algorithm).hex() for algorithm in ("sha1", "sha256"))
    return any(_facts.has(_place_of(path), f"blob {blob_id} {disk.is_executable(node)}") for blob_id in blob_ids)


def add_blob(path: str, blob_id: str, *, is_executable: bool) -> None:
    """Note a content by the id that git has for it."""
    _facts.add(_place_of(path), f"blob {blob_id} {is_executable}")


def _place_of(path: str) -> str:
    """Give a path's root, and its end from the name that other programs look for."""
    root = deepest_holder(path, paths.writable_roots(), "")
    names = path[len(root) :].split(os.sep)
    start = next((number for number, name in enumerate(names) if fold(name) in autorun.NAMES), 0)
    return "\0".join([root, *names[start:]])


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
