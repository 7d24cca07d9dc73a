"""A repository's history: which objects a commit needs beyond those that the refs keep alive."""

import heapq
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tools.git import refs
from tools.git.objects import ObjectFolder, UnreadableObject

SECONDS = 5
"""A walk ends after this much CPU time, with what it has found."""
MAX_TIPS = 2000

_TREE, _SUBMODULE = b"40000", b"160000"
_COMMITTED_AT = re.compile(rb"^committer .*> (\d{1,18}) ", re.MULTILINE)


class _Commit(NamedTuple):
    tree: str
    parents: list[str]
    time: int


class History:
    def __init__(self, objects: ObjectFolder, tips: Iterable[str], shallow: set[str] | None = None) -> None:
        """`tips` are the ids that the refs hold, the likeliest first. `shallow` stands in for git's own list."""
        self._objects = objects
        self._tips = list(islice(dict.fromkeys(tips), MAX_TIPS))
        self._alive = set(self._tips)
        self._whole: set[str] = set()
        self._frontier: list[tuple[int, list[str]]] = []
        self._deadline = time.thread_time() + SECONDS
        self._entry = re.compile(rb"([0-7]+) ([^\0]+)\0(.{%d})" % objects.id_bytes, re.DOTALL)
        if shallow is None:
            shallow = refs.shallow_in(refs.read(os.path.dirname(objects.folder), refs.SHALLOW))
        self._shallow = shallow

    def is_alive(self, commit: str) -> bool:
        """Tell whether a ref leads to a commit."""
        try:
            return self._is_alive(commit, self._commit(commit).time)
        except UnreadableObject:
            return commit in self._alive

    def true_parents(self, commit: str) -> list[str]:
        """Give the parents that a commit names, also where history is cut off at it."""
        return _fields(self._objects.read(commit).data, b"parent")

    def is_whole(self, tip: str) -> bool:
        """Tell whether git can read all that an id leads to."""
        if self._objects.borrows(tip):
            return True
        try:
            self.needed_by(tip)
        except UnreadableObject:
            return False
        return True

    def needed_by(self, tip: str) -> set[str]:
        """Give the objects that only this id may keep alive, less those given before. A missing one raises.

        Where git may find objects elsewhere, only the first must be here.
        """
        needed: set[str] = set()
        waiting = [tip]
        if not self._objects.has(tip):
            raise UnreadableObject(tip)
        while waiting and time.thread_time() < self._deadline:
            object_id = waiting.pop()
            if object_id in needed or object_id in self._whole or object_id in self._alive:
                continue
            if self._is_elsewhere(object_id):
                continue
            kind, data = self._objects.read(object_id)
            if kind == "commit":
                commit = self._commit(object_id)
                if self._is_alive(object_id, commit.time):
                    continue
                waiting += commit.parents
                trees = [self._commit(parent).tree for parent in commit.parents if not self._is_elsewhere(parent)]
                self._add_tree(commit.tree, trees, needed)
            elif kind == "tag":
                waiting += _fields(data, b"object")
            elif kind == "tree":
                self._add_tree(object_id, [], needed)
            needed.add(object_id)
        self._whole |= needed
        return needed

    def files_of(self, commit: str, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, int, str]]:
        """Give the name, mode and id of each file at or below the wanted entries at the top of a commit."""
        waiting = [("", self._commit(commit).tree)]
        while waiting:
            if time.thread_time() > self._deadline:
                raise UnreadableObject(commit)
            folder, tree = waiting.pop()
            for name, (mode, object_id) in self._entries(tree):
                if not folder and not is_wanted(os.fsdecode(name)):
                    continue
                if mode == _TREE:
                    waiting.append((f"{folder}{os.fsdecode(name)}/", object_id))
                elif mode.startswith(b"100"):
                    yield folder + os.fsdecode(name), int(mode, 8), object_id

    def changed_by(self, commit: str) -> Iterator[str]:
        """Name the files in which a commit differs from its first parent."""
        own = self._commit(commit)
        waiting = [("", self._commit(own.parents[0]).tree if own.parents else "", own.tree)]
        while waiting:
            if time.thread_time() > self._deadline:
                raise UnreadableObject(commit)
            folder, *trees = waiting.pop()
            old, new = (dict(self._entries(tree)) if tree else {} for tree in trees)
            for name in sorted({name for name, _ in old.items() ^ new.items()}):
                sides = [side.get(name, (b"", "")) for side in (old, new)]
                if any(mode not in (b"", _TREE) for mode, _ in sides):
                    yield folder + os.fsdecode(name)
                before, after = (object_id if mode == _TREE else "" for mode, object_id in sides)
                if before or after:
                    waiting.append((f"{folder}{os.fsdecode(name)}/", before, after))

    def _is_elsewhere(self, object_id: str) -> bool:
        return self._objects.is_partial and not self._objects.has(object_id)

    def _commit(self, object_id: str) -> _Commit:
        kind, data = self._objects.read(object_id)
        trees, committed_at = _fields(data, b"tree"), _COMMITTED_AT.search(data)
        if kind != "commit" or not trees:
            raise UnreadableObject(object_id)
        parents = [] if object_id in self._shallow else _fields(data, b"parent")
        return _Commit(trees[0], parents, int(committed_at[1]) if committed_at else 0)

    def _is_alive(self, object_id: str, committed_at: int) -> bool:
        """Walk back from the refs as far as this time. A wrong clock can only make a live commit pass for dead."""
        while self._tips:
            self._reach(self._tips.pop())
        while self._frontier and -self._frontier[0][0] >= committed_at and time.thread_time() < self._deadline:
            if object_id in self._alive:
                break
            for parent in heapq.heappop(self._frontier)[1]:
                if parent not in self._alive:
                    self._reach(parent)
        return object_id in self._alive

    def _reach(self, object_id: str) -> None:
        self._alive.add(object_id)
        try:
            commit = self._commit(object_id)
        except UnreadableObject:  # A tag, whose commit is then only checked as if it were dead.
            return
        heapq.heappush(self._frontier, (-commit.time, commit.parents))

    def _add_tree(self, top: str, parents_trees: list[str], needed: set[str]) -> None:
        """Add what a tree has that the parents' trees do not have under the same name."""
        waiting = [(top, parents_trees)]
        while waiting and time.thread_time() < self._deadline:
            tree, others = waiting.pop()
            if tree in others or tree in needed or tree in self._whole:
                continue
            if self._is_elsewhere(tree):
                continue
            needed.add(tree)
            known = [dict(self._entries(other)) for other in others if not self._is_elsewhere(other)]
            for name, (mode, object_id) in self._entries(tree):
                namesakes = [entries[name] for entries in known if name in entries]
                if mode == _SUBMODULE or (mode, object_id) in namesakes:
                    continue
                if mode == _TREE:
                    waiting.append((object_id, [each for its_mode, each in namesakes if its_mode == _TREE]))
                elif self._objects.has(object_id):
                    needed.add(object_id)
                elif not self._objects.is_partial:
                    raise UnreadableObject(object_id)

    def _entries(self, tree: str) -> Iterator[tuple[bytes, tuple[bytes, str]]]:
        data = self._objects.read(tree).data
        entry = self._entry.match(data)
        while entry:
            yield entry[2], (entry[1].lstrip(b"0"), entry[3].hex())
            entry = self._entry.match(data, entry.end())


def _fields(data: bytes, name: bytes) -> list[str]:
    header = data.partition(b"\n\n")[0]
    return [value.decode() for value in re.findall(rb"^%s ([0-9a-f]+)$" % name, header, re.MULTILINE)]
