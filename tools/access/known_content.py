"""The contents that the owner has had, or has approved, in the files that other programs run unasked.

A content is known under its name throughout a root, so that a project can be moved or copied, or have a worktree.
A link is known together with what it leads to.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from tools.access import autorun
from tools.access.facts import MAX_FACTS, Facts
from tools.fs import disk
from tools.fs.disk import DiskNode, FileContent, Folder, StoredFile, Symlink
from tools.fs.paths import deepest_holder, is_inside
from tools.git import repository

MAX_FILES_OF_A_PROJECT = 200
MAX_BYTES = 64 * 1024**2
"""A larger file is never known."""

_facts = Facts("known")
forget = _facts.forget
_noted: dict[str, tuple[int, int]] = {}


class KnownContent:
    def __init__(self, roots: Iterable[str]) -> None:
        self._roots = list(roots)

    def add(self, path: str, node: DiskNode | None) -> None:
        for its_path, its_node in self._with_what_it_leads_to(path, node):
            if _describe(its_node):
                _facts.add(self.place_of(its_path), _describe(its_node))

    def add_blob(self, path: str, blob_id: str, *, is_executable: bool) -> None:
        """Note a content by the id that git has for it."""
        _facts.add(self.place_of(path), f"blob {blob_id} {is_executable}")

    def note(self, path: str) -> None:
        """Note what a path holds now as the owner's."""
        with suppress(OSError):
            self.add(path, disk.load_node(path, MAX_BYTES))

    def note_project(self, project: str, surveyed: Iterable[str]) -> None:
        """Note such files at a project's top, and at the places in it that a survey found, if they have changed."""
        if len(_noted) > MAX_FACTS:
            _noted.clear()
        at_the_top = (entry.path for entry in autorun.entries(project) if autorun.is_such_a_name(entry.name))
        inside = (place for place in surveyed if is_inside(place, project))
        places = dict.fromkeys(
            [*at_the_top, *(each for each in inside if autorun.has_such_a_name(each[len(project) :]))]
        )
        for path in islice(chain.from_iterable(map(autorun.files_at, places)), MAX_FILES_OF_A_PROJECT):
            with suppress(OSError):  # It has gone meanwhile.
                status = os.lstat(path)
                if _noted.get(path) != (status.st_ino, status.st_ctime_ns):
                    _noted[path] = status.st_ino, status.st_ctime_ns
                    self.note(path)

    def has(self, path: str, node: DiskNode | None) -> bool:
        return all(self._has_by_itself(*each) for each in self._with_what_it_leads_to(path, node))

    def led_to(self, path: str, link: Symlink) -> Iterator[tuple[str, str, DiskNode | None]]:
        """Give the files in the roots that a link would lead to, each with its path through the link."""
        target = os.path.realpath(os.path.join(os.path.dirname(path), link.target))
        if is_inside(path, target) or not deepest_holder(target, self._roots, ""):
            return
        for file in islice(autorun.files_at(target), MAX_FILES_OF_A_PROJECT):
            with suppress(OSError):
                yield file, path + file[len(target) :], disk.load_node(file, MAX_BYTES)

    def _with_what_it_leads_to(self, path: str, node: DiskNode | None) -> Iterator[tuple[str, DiskNode | None]]:
        yield path, node
        if isinstance(node, Symlink):
            yield from ((through, content) for _, through, content in self.led_to(path, node))

    def _has_by_itself(self, path: str, node: DiskNode | None) -> bool:
        place = self.place_of(path)
        if isinstance(node, StoredFile):
            return False
        if not isinstance(node, FileContent):
            return not _describe(node) or _facts.has(place, _describe(node))
        if len(node.data) > MAX_BYTES:
            return False
        if not node.data or _facts.has(place, _describe(node)):
            return True
        blob_ids = (repository.blob_id_of(node.data, algorithm).hex() for algorithm in ("sha1", "sha256"))
        return any(_facts.has(place, f"blob {blob_id} {disk.is_executable(node)}") for blob_id in blob_ids)

    def place_of(self, path: str) -> str:
        """Give a path's root, and its end from the name that other programs look for."""
        root = deepest_holder(path, self._roots, "")
        names = path[len(root) :].split(os.sep)
        after = names.index("worktrees") if "worktrees" in names else 0  # `.claude/worktrees` holds whole checkouts.
        start = next((number for number in range(after, len(names)) if autorun.is_such_a_name(names[number])), 0)
        return "\0".join([root, *names[start:]])


def _describe(node: DiskNode | None) -> str:
    """Give all that decides what running a file does. Nothing runs a folder."""
    if isinstance(node, Folder | None):
        return ""
    if isinstance(node, Symlink):
        return node.digest
    return f"{node.digest} {disk.is_executable(node)}"
