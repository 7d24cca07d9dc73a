"""Taking back what changes did to a repository's refs, their logs and its indexes, entry by entry.

Git moves a ref between its own file and `packed-refs` as it likes, so only its value counts. Nothing comes back unless
all the objects that it leads to are there.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

from tools.changes import states, summary
from tools.changes.git_rescue import content
from tools.changes.states import PathState, Step, present
from tools.changes.store import MissingContent
from tools.fs import disk
from tools.git import index, operations, refs, reftable, repository
from tools.git.history import History
from tools.git.objects import ObjectFolder
from tools.git.refs import BRANCHES, HEAD, PACKED, STASH, SYMBOLIC, LogLine
from tools.undo.reftable_reversal import Tables
from tools.undo.reversal import Reversal, listed

_HEAD = re.compile(r"(worktrees/[^/]+/)?HEAD")
_INDEX = re.compile(r"(worktrees/[^/]+/)?index")
_LOG = re.compile(r"(worktrees/[^/]+/)?logs/(HEAD|refs/.+)")
_TABLE = re.compile(r"(worktrees/[^/]+/)?reftable/[^/]+")
_CHECKED_OUT = "is a branch that is checked out"
_GONE = "would name objects that git has since deleted"

Chains = dict[str, list[Step]]


class _Move(NamedTuple):
    """What one change did to one ref. None stands for no such ref."""

    step: Step
    before: str | None
    after: str | None
    is_unbroken: bool
    """False if someone else moved it in between."""


class RefReversal:
    """The names here start at the repository's main folder, so a worktree's HEAD is `worktrees/NAME/HEAD`."""

    def __init__(self, reversal: Reversal, folder: str, objects: ObjectFolder) -> None:
        self._reversal, self._folder, self._objects = reversal, folder, objects
        worktrees = [repository.name_in(folder, path) for path in listed(os.path.join(folder, "worktrees"))]
        heads = [HEAD, *(f"{worktree}/{HEAD}" for worktree in worktrees)]
        self._read = {name: disk.digest_of(self._path(name)) for name in (PACKED, *heads)}
        self._packed = refs.packed_in(refs.read(folder, PACKED))
        self._now = refs.current(folder)
        self._now |= {name: refs.value_in(refs.read(folder, name)) for name in heads if self._read[name]}
        self._goal = dict(self._now)
        self._moves: dict[str, list[_Move]] = {}
        self._chains: Chains = {}
        self._named: Chains = {}
        self._has_tables = os.path.lexists(self._path(reftable.LIST))

    def take_back(self, chains: Chains, changes: Sequence[Sequence[Step]]) -> Chains:
        """Reverse the chains of refs, logs and indexes, and give the others."""
        self._named = {repository.name_in(self._folder, path): chain for path, chain in chains.items()}
        if self._has_tables:
            return self._take_back_tables(chains)
        self._chains = {name: chain for name, chain in self._named.items() if _has_entries(name, chain)}
        paths = {chain[0].path for chain in self._chains.values()}
        if not paths:
            return chains
        for name in list(self._read):
            if name != PACKED and self._path(name) in self._reversal.steps:  # Its worktree goes.
                self._goal.pop(name, None)
                self._now.pop(name, None)
        try:
            for steps in changes:
                own = states.by_path(step for step in steps if step.path in paths)
                self._note_moves({repository.name_in(self._folder, path): chain for path, chain in own.items()})
            self._walk_back()
            stash = self._stash()
            self._require_sound_refs()
            self._write_indexes()
        except MissingContent:
            self._reversal.refuse(
                next(iter(self._chains.values()))[-1], "is too large, or no longer kept", self._folder
            )
            return {}
        self._write_refs()
        self._write_logs(stash)
        self._reversal.relied_on |= {self._path(name): digest for name, digest in self._read.items()}
        return {path: chain for path, chain in chains.items() if path not in paths}

    def _take_back_tables(self, chains: Chains) -> Chains:
        """Do the same where the refs lie in reftables. A change of the format is left among the others."""
        self._chains = {name: chain for name, chain in self._named.items() if _INDEX.fullmatch(name)}
        own = self._named.get(reftable.LIST, [])
        if not chains or not all(step.before and step.after for step in own):
            return chains
        starts = {name.removesuffix(HEAD) for name in self._read if name != PACKED}
        starts |= {found[1] or "" for found in map(_TABLE.fullmatch, self._named) if found}
        self._now, self._goal = {}, {}
        try:
            named = [self._take_back_list(start, chains) for start in sorted(starts)]
            self._require_sound_refs()
            for chain, ids in named:
                if not self._is_whole(*ids):
                    self._reversal.refuse(chain[-1], _GONE)
            self._write_indexes()
        except (MissingContent, reftable.UnreadableTable):
            step = (own or next(iter(chains.values())))[-1]
            self._reversal.refuse(step, "has refs or an index that are damaged, too large or not kept", self._folder)
            return {}
        paths = {chain[0].path for chain in self._chains.values()}
        return {path: chain for path, chain in chains.items() if path not in paths}

    def _take_back_list(self, start: str, chains: Chains) -> tuple[list[Step], set[str]]:
        """Reverse the tables whose names start so. Give the chain of their list, and the ids that come back."""
        folder, path = os.path.dirname(self._path(start + HEAD)), self._path(start + reftable.LIST)
        if path in self._reversal.steps:  # Its worktree goes.
            return [], set()
        self._reversal.relied_on[path] = disk.digest_of(path)
        tables, now = Tables(self._reversal.store, folder, chains), reftable.current(folder)
        goal = tables.take_back(self._reversal) if tables.chain else now
        self._now |= {start + name: value for name, value in now.tips.items()}
        self._goal |= {start + name: value for name, value in goal.tips.items()}
        for name, _ in now.tips.items() ^ goal.tips.items():
            move = _Move(tables.chain[-1], goal.tips.get(name), now.tips.get(name), is_unbroken=True)
            self._moves[start + name] = [move]
        if tables.chain:
            inside = f"{start}{reftable.FOLDER}/"
            self._chains |= {name: chain for name, chain in self._named.items() if name.startswith(inside)}
        return tables.chain, goal.ids - now.ids

    @property
    def tips(self) -> list[str]:
        """The values of the refs once the undo is done."""
        return list(self._goal.values())

    def refuse_held_refs(self) -> None:
        """Move nothing under a rebase or the like that goes on. Call this once git's other files are planned."""
        moved = self._moves.keys() & self._changed()
        for name, operation in operations.held_refs(self._folder, self._now, self._reversal.steps):
            if name in moved:
                reason, remedy = f"is in use by a {operation} in progress", "Finish or abort that first."
                self._reversal.refuse(self._moves[name][-1].step, reason, self._path(name), remedy)

    @cached_property
    def _history(self) -> History:
        return History(self._objects, self._now.values())

    def _path(self, name: str) -> str:
        return refs.path_of(self._folder, name)

    def _value(self, state: PathState | None) -> str | None:
        return refs.value_in(content(state, self._reversal.store)) if state and state.is_file else None

    def _log(self, state: PathState | None) -> list[LogLine]:
        try:
            return refs.log_in(content(state, self._reversal.store))
        except MissingContent:  # A log is never a reason to refuse.
            return []

    def _added_lines(self, chain: list[Step]) -> list[LogLine]:
        return [line for step in chain for line in refs.lines_only_in(self._log(step.after), self._log(step.before))]

    def _note_moves(self, own: Chains) -> None:
        """Work out the moves of one change."""
        store, packings = self._reversal.store, own.get(PACKED, [])
        before = after = dict[str, str]()
        repacked: dict[str, Step] = {}
        for step in packings:
            old, new = refs.packed_in(content(step.before, store)), refs.packed_in(content(step.after, store))
            before = before | {name: old[name] for name in old if name not in repacked}
            repacked |= {name: step for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
            after = new
        for name in {*repacked, *filter(_is_ref, own)}:
            chain = own.get(name)
            if chain:
                move = self._loose_move(name, own, before.get(name), after.get(name), is_repacked=name in repacked)
            elif name in after and os.path.isfile(self._path(name)) and self._now.get(name) == after[name]:
                continue  # It was only copied from its file.
            else:
                move = _Move(repacked[name], before.get(name), after.get(name), is_unbroken=True)
            if move.before != move.after:
                self._moves.setdefault(name, []).append(move)

    def _loose_move(
        self, name: str, own: Chains, packed_before: str | None, packed_after: str | None, *, is_repacked: bool
    ) -> _Move:
        chain = own[name]
        before, after = self._value(chain[0].before), self._value(chain[-1].after)
        if after is None:
            after = packed_after
        if before is None and is_repacked:
            before = packed_before
        elif before is None:
            before = self._hidden_value(name, after, packed_before, self._added_lines(own.get(_log_of(name), [])))
        is_unbroken = all(states.same_content(one.after, other.before) for one, other in pairwise(chain))
        return _Move(chain[-1], before, after, is_unbroken)

    def _hidden_value(self, name: str, after: str | None, packed: str | None, lines: list[LogLine]) -> str | None:
        """Give what a ref held in `packed-refs` when it got a file of its own."""
        if lines and lines[0].old != lines[0].new and not (after or "").startswith(SYMBOLIC):
            if refs.is_nothing(lines[0].old):
                return None
            if packed or name in self._packed:  # A renamed branch brings along a log of values that it never had.
                return lines[0].old
        if packed is None and os.path.isfile(self._path(name)):
            packed = self._packed.get(name)
        return None if packed == after else packed

    def _walk_back(self) -> None:
        for name, moves in self._moves.items():
            moves.sort(key=lambda move: move.step.order)
            value = self._now.get(name)
            is_unbroken = all(one.after == other.before for one, other in pairwise(moves))
            if (is_unbroken and value == moves[0].before) or (name == STASH and _log_of(STASH) in self._chains):
                continue
            for move in reversed(moves):
                if value == move.after and move.is_unbroken:
                    value = move.before
                elif value != move.before:
                    self._reversal.refuse(move.step, path=self._path(name))
                    break
            else:
                self._set(name, value)

    def _set(self, name: str, value: str | None) -> None:
        if value is None:
            self._goal.pop(name, None)
        else:
            self._goal[name] = value

    def _stash(self) -> list[LogLine]:
        """Work out the stash, which is a list that lies in its log."""
        lines = now = refs.log_in(refs.read(self._folder, _log_of(STASH)))
        chain = self._chains.get(_log_of(STASH), [])
        for step in reversed(chain):
            before, after = self._log(step.before), self._log(step.after)
            lines = _with_lost_lines(refs.lines_only_in(lines, refs.lines_only_in(after, before)), before, after)
        if lines == now:
            return now
        if not all(self._history.is_whole(line.new) for line in refs.lines_only_in(lines, now)):
            self._reversal.refuse(chain[-1], _GONE, self._path(STASH))
        self._set(STASH, lines[-1].new if lines else None)
        olds = [self._nothing, *(line.new for line in lines)]
        return [line._replace(old=old) for line, old in zip(lines, olds, strict=False)]

    @property
    def _nothing(self) -> str:
        return "00" * self._objects.id_bytes

    def _changed(self) -> list[str]:
        return sorted(name for name in {*self._now, *self._goal} if self._now.get(name) != self._goal.get(name))

    def _require_sound_refs(self) -> None:
        for name in self._changed():
            reason = self._flaw(name, self._goal.get(name))
            if reason == _CHECKED_OUT and name in self._moves:
                remedy = "Check out another branch, and try again."
                self._reversal.refuse(self._moves[name][-1].step, reason, self._path(name), remedy)
            elif reason and name in self._moves:
                self._reversal.refuse(self._moves[name][-1].step, reason, self._path(name))

    def _flaw(self, name: str, value: str | None) -> str:
        has_branches = any(other.startswith(BRANCHES) for other in self._goal)
        if value is None:
            is_checked_out = any(self._goal[head] == SYMBOLIC + name for head in filter(_HEAD.fullmatch, self._goal))
            is_first_commit = not has_branches and (self._has_tables or _log_of(HEAD) in self._chains)
            return _CHECKED_OUT if is_checked_out and not is_first_commit else ""
        if value.startswith(SYMBOLIC):
            is_dangling = has_branches and value.removeprefix(SYMBOLIC) not in self._goal
            return "would name a branch that is gone" if is_dangling and _HEAD.fullmatch(name) else ""
        if name not in self._now:
            if any(other.startswith(f"{name}/") or name.startswith(f"{other}/") for other in self._goal):
                return "clashes with the name of a newer ref"
        if self._objects.is_id(value) and not self._history.is_whole(value):
            return _GONE
        return ""

    def _write_refs(self) -> None:
        for name in self._changed():
            path, value = self._path(name), self._goal.get(name)
            earlier = self._chains[name][0].before if name in self._chains else None
            now = present(path)
            if value is not None:
                self._reversal.write(now, path, os.fsencode(f"{value}\n"), earlier)
            elif now is None or summary.is_folder(now):
                continue
            elif any(other.startswith(f"{name}/") for other in self._goal):
                self._reversal.steps[path] = Step((0, 0), path, now, PathState(disk.FOLDER, 0o755))
            else:
                self._reversal.write(now, path, None)
        dropped = self._packed.keys() - self._goal.keys()
        if dropped:
            now = present(self._path(PACKED))
            self._reversal.write(now, self._path(PACKED), refs.packed_without(refs.read(self._folder, PACKED), dropped))

    def _write_logs(self, stash: list[LogLine]) -> None:
        """Bring back lost lines, and note each move. A line that a change added stays, and keeps its commit alive."""
        logged = {"".join(found.groups("")) for found in map(_LOG.fullmatch, self._chains) if found}
        for name in sorted({*self._changed(), *logged, *filter(_HEAD.fullmatch, self._goal)}):
            path = self._path(_log_of(name))
            now = present(path)
            if now and (not now.is_file or now.size > refs.MAX_BYTES):
                continue
            if name not in self._goal:
                if name in self._now:
                    self._reversal.write(now, path, None)
                continue
            data = refs.read(self._folder, _log_of(name))
            lines = refs.log_in(data)
            wanted = stash if name == STASH else self._mended(name, lines)
            if wanted[: len(lines)] != lines:
                self._write_log(now, path, refs.log_bytes(wanted))
            elif wanted != lines:
                self._write_log(now, path, data + refs.log_bytes(wanted[len(lines) :]))

    def _write_log(self, now: PathState | None, path: str, data: bytes) -> None:
        folder = os.path.dirname(path)
        while not os.path.lexists(folder):
            folder = os.path.dirname(folder)
        if summary.is_folder(present(folder)):
            self._reversal.write(now, path, data)

    def _mended(self, name: str, now: list[LogLine]) -> list[LogLine]:
        lines = now
        for step in reversed(self._chains.get(_log_of(name), [])):
            lines = _with_lost_lines(lines, self._log(step.before), self._log(step.after))
        lost = refs.lines_only_in(lines, now)
        lines = refs.lines_only_in(lines, [line for line in lost if not self._is_whole(line.old, line.new)])
        old, new = self._resolved(name, self._now), self._resolved(name, self._goal)
        if lines and old != new and self._is_whole(old, new):
            return [*lines, refs.new_log_line(old, new, "undo")]
        return lines

    def _is_whole(self, *ids: str) -> bool:
        return all(refs.is_nothing(each) or self._history.is_whole(each) for each in ids)

    def _resolved(self, name: str, values: dict[str, str]) -> str:
        value = values.get(name, "")
        value = values.get(value.removeprefix(SYMBOLIC), value)
        return value if self._objects.is_id(value) else self._nothing

    def _write_indexes(self) -> None:
        for name in filter(_INDEX.fullmatch, self._chains):
            chain, path = self._chains[name], self._path(name)
            now, status = present(path), disk.status_of(path)
            read = partial(self._entries, name)
            try:
                stages = [[read(content(each, self._reversal.store), each) for each in step[2:]] for step in chain]
                entries = read(refs.read(self._folder, name), now)
            except index.SharedIndexMissing:
                self._reversal.refuse(chain[-1], "rests on a shared index that git has since deleted")
                continue
            if entries is None or any(None in pair for pair in stages):
                self._reversal.take_back(chain)
                continue
            goal = dict(entries)
            for step, (before, after) in zip(reversed(chain), reversed(stages), strict=True):
                clash = _unstage(goal, before or {}, after or {})
                if clash:
                    self._reversal.refuse(step, f"has had {os.fsdecode(clash)[:200]} staged anew")
            restored = [file for file in goal if not index.are_same(goal[file], entries.get(file))]
            if not restored and goal.keys() == entries.keys():
                continue
            reason = self._flaw_of_index(name, goal, restored)
            if reason:
                self._reversal.refuse(chain[-1], reason)
            data = index.as_bytes(_trustworthy(goal, restored, status), self._objects.id_bytes)
            self._reversal.write(now, path, data if goal or chain[0].before else None, chain[0].before)

    def _entries(self, name: str, data: bytes, state: PathState | None) -> index.Entries | None:
        def read_shared(file: str) -> Iterator[bytes]:
            shared = name.removesuffix("index") + file
            yield refs.read(self._folder, shared)
            for step in self._named.get(shared, []):
                yield content(step.before, self._reversal.store)
                yield content(step.after, self._reversal.store)

        return index.entries_in(data, self._objects.id_bytes, read_shared) if state else {}

    def _flaw_of_index(self, name: str, goal: index.Entries, restored: list[bytes]) -> str:
        blobs = {entry.blob(self._objects.id_bytes) for file in restored for entry in goal[file]}
        empty = repository.blob_id_of(b"", "sha1" if self._objects.id_bytes == repository.SHA1_BYTES else "sha256")
        if not self._objects.is_partial and not all(self._objects.has(each) for each in blobs - {empty.hex()} if each):
            return _GONE
        folders = {file[:at] for file in goal for at in _slashes(file)}
        if any(file in folders or any(file[:at] in goal for at in _slashes(file)) for file in restored):
            return "has a file staged where a folder was, or the other way round"
        head = name.removesuffix("index") + HEAD
        lines = self._added_lines(self._chains.get(_log_of(head), []))
        reached = self._resolved(head, self._goal)
        if lines and head not in self._moves and lines[-1].new == reached != lines[0].old:
            if any(each.startswith(BRANCHES) for each in self._changed()):
                return "belongs to another branch now, which has the same commit"
        return ""


def _is_ref(name: str) -> bool:
    return refs.is_name(name) or _HEAD.fullmatch(name) is not None


def _has_entries(name: str, chain: list[Step]) -> bool:
    if not (name == PACKED or _is_ref(name) or _INDEX.fullmatch(name) or _LOG.fullmatch(name)):
        return False
    found = [state for step in chain for state in (step.before, step.after) if state]
    return any(state.is_file for state in found) and all(state.is_file or summary.is_folder(state) for state in found)


def _log_of(name: str) -> str:
    if _HEAD.fullmatch(name):
        return f"{name.removesuffix(HEAD)}logs/{HEAD}"
    return f"logs/{name}"


def _with_lost_lines(lines: list[LogLine], before: list[LogLine], after: list[LogLine]) -> list[LogLine]:
    """Put the lines that one step removed back among those of a log."""
    lost = refs.lines_only_in(refs.lines_only_in(before, after), lines)
    if not lost:
        return lines
    wanted = {line.identity for line in (*lines, *lost)}
    joined = [line for line in before if line.identity in wanted] + refs.lines_only_in(lines, before)
    return sorted(joined, key=lambda line: line.time)


def _unstage(goal: index.Entries, before: index.Entries, after: index.Entries) -> bytes:
    """Put back the entries that one step altered. Give the name of one that has been altered again, if there is one."""
    refolded = tuple(index.sparse_folders(goal) ^ index.sparse_folders(after))
    altered = [file for file in {*before, *after} if not index.are_same(before.get(file), after.get(file))]
    if all(index.are_same(goal.get(file), before.get(file)) for file in altered):
        refolded = tuple(index.sparse_folders(goal) ^ index.sparse_folders(before))
    for file in altered:
        if file.startswith(refolded):  # Its folder has become one entry since, or many.
            return file
        if index.are_same(goal.get(file), before.get(file)):
            continue
        if not index.are_same(goal.get(file), after.get(file)):
            return file
        if file in before:
            goal[file] = before[file]
        else:
            del goal[file]
    return b""


def _trustworthy(entries: index.Entries, restored: list[bytes], status: os.stat_result | None) -> index.Entries:
    """Drop what git cached of each file that is restored, or that may have changed as the index was last written."""
    written_at, stale = int(status.st_mtime) if status else 0, set(restored)
    return {
        file: [entry.without_cache if file in stale or entry.modified_at >= written_at else entry for entry in stages]
        for file, stages in entries.items()
    }


def _slashes(file: bytes) -> list[int]:
    return [found.start() for found in re.finditer(b"/", file)]
