"""A scan brings the index of a tree up to date, and tells each open checkpoint what changed.

It leaves out ignored folders. Their rules are read when a command begins, so that it cannot hide its own work.
"""

import errno
import hashlib
import itertools
import json
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from tools.access import secret_content
from tools.changes import states, store
from tools.changes.states import SKIPPED, PathState, Step
from tools.changes.store import Store
from tools.fs import disk, safe_open
from tools.fs.disk import FOLDER, LINK
from tools.git import repository
from tools.git.ignore import Gitignore, read_rules
from tools.scanner.index import TreeIndex, stamp_of
from tools.scanner.protocol import ScanQuestion, ScanRequest, ScanResult, ScanStatus
from tools.scanner.watcher import Watcher

RETRY_SECONDS = 3600
"""A tree that was too large is not counted again for this long."""
MAX_INDEXES = 32
MAX_RULE_BYTES = 256 * 1024
_OWN_REPOSITORY = "#repository\n"
_JUNCTION = 0x20000000
_AT_A_TIME = 500
_SPARE_BYTES = 64 * 1024 * 1024
_MAX_HASHED_BYTES = 1024**3

_ticks = itertools.count(time.time_ns())


AskServer = Callable[[ScanQuestion, list[str]], dict[str, str]]


class Indexes:
    """The indexes that were used most lately, which stay in memory from one scan to the next."""

    def __init__(self, watcher: Watcher, ask: AskServer) -> None:
        self._watcher = watcher
        self._ask = ask
        self._by_top: dict[str, TreeIndex] = {}

    def scan(self, request: ScanRequest) -> ScanResult:
        """Scan in one transaction. If that fails, what is in memory is ahead of the store, and is dropped."""
        try:
            with store.opened(Path(request.data_folder)) as opened:
                opened.sql("BEGIN IMMEDIATE")
                return self._scan(opened, request)
        except (OSError, sqlite3.Error) as error:
            self._forget(request.top)
            return ScanResult(ScanStatus.FAILED, getattr(error, "strerror", None) or str(error))

    def _scan(self, opened: Store, request: ScanRequest) -> ScanResult:
        top, is_free = request.top, not request.checkpoints
        found = opened.sql("SELECT policy, version, status, at FROM trees WHERE top = ?", [top]).fetchone()
        policy, version, earlier_status, at = found or (None, None, None, 0)
        was_just_too_large = earlier_status == ScanStatus.TOO_LARGE and abs(time.time() - at) < RETRY_SECONDS
        if is_free and policy != request.policy:
            opened.drop_tree(top)
            version = None
        elif is_free and was_just_too_large:
            return ScanResult(ScanStatus.TOO_LARGE)
        index = self._index(opened, request, version)
        status = Scan(opened, index, request, self._ask).run()
        if status == ScanStatus.TOO_LARGE and is_free:
            opened.drop_tree(top)
            self._index(opened, request, None).save(opened, status)
            return ScanResult(status)
        index.save(opened, status if status == ScanStatus.SCANNING else ScanStatus.READY)
        return _result(index, status, request.wanted)

    def _index(self, opened: Store, request: ScanRequest, version: str | None) -> TreeIndex:
        """Give the index that is in memory if it has the store's version, and else read it from the store."""
        top = request.top
        if top in self._by_top and (version is None or self._by_top[top].version != version):
            self._forget(top)
        index = self._by_top.pop(top, None) or TreeIndex(opened, top, self._watcher)
        index.policy = index.policy or request.policy
        self._by_top[top] = index  # The newest goes last.
        for unused in list(self._by_top)[:-MAX_INDEXES]:
            self._forget(unused)
        return index

    def _forget(self, top: str) -> None:
        if index := self._by_top.pop(top, None):
            index.watch.close()


class Scan:
    def __init__(
        self,
        store: Store,
        index: TreeIndex,
        request: ScanRequest,
        ask: AskServer,
    ) -> None:
        self.store, self.index, self.request, self.ask = store, index, request, ask
        self.began = time.time_ns()
        # What is covered may change only while no checkpoint is open, or it would pass for a command's work.
        self.may_rejudge = request.begins and not request.checkpoints
        self.not_kept = {state.identity: state.reason for state in index.skipped.values()}
        self.is_too_large = False

    def run(self) -> ScanStatus:
        """Work for the time that the request gives. Only a scan that did everything in one go is READY."""
        index, is_whole = self.index, not (self.index.to_visit or self.index.to_read)
        if is_whole:
            self._find_work()
        deadline = time.monotonic() + self.request.seconds
        while index.to_visit and time.monotonic() < deadline:
            batch = [index.to_visit.popleft() for _ in range(min(_AT_A_TIME, len(index.to_visit)))]
            hidden = self.ask(ScanQuestion.BY_NAME, batch)
            for path in batch:
                self._visit(path, hidden.get(path, ""))
        if not index.to_visit:
            self._check_room()
        if self.is_too_large and not self.request.checkpoints:
            return ScanStatus.TOO_LARGE
        while index.to_read and not index.to_visit and time.monotonic() < deadline:
            self._read(index.to_read.popitem()[0])
        if index.to_visit or index.to_read:
            return ScanStatus.SCANNING
        if is_whole and index.last_change != self.request.last_change:
            # A step of the top itself marks this scan: after a patch, it is news that a path is as it was before.
            index.last_change = self.request.last_change
            self._send(index.top, None, None)
        if self.is_too_large:
            return ScanStatus.TOO_LARGE
        return ScanStatus.READY if is_whole else ScanStatus.CAUGHT_UP

    def _find_work(self) -> None:
        index = self.index
        work = {index.top, *index.stale(trusts_the_watch=self.may_rejudge)}
        if os.name == "nt":  # On FAT, a folder's time does not follow its entries.
            work.update(index.children)
        if self.request.begins:
            for folder in {*index.rules, *_folders_above(index.top)}:
                self._read_rules(folder)
        if self.may_rejudge:
            ignored = {path for path in index.to_judge if index.is_folder(path) and self._is_ignored(path)}
            work |= ignored | (index.to_judge & index.skipped.keys())
            index.to_judge.clear()
        index.to_visit.extend(sorted(work))

    def _read_rules(self, folder: str) -> None:
        index = self.index
        text = _rules_in(folder)
        if text != index.rules.get(folder):
            index.rules[folder], index.is_changed = text, True
            index.to_judge.update(index.below(max(folder, index.top, key=len)))

    def _is_ignored(self, folder: str) -> bool:
        return folder != self.index.top and _is_ignored_by(folder, self.index.rules)

    def _visit(self, path: str, hidden_as: str) -> None:
        index, known = self.index, self.index.states.get(path)
        if path != index.top and not index.is_folder(os.path.dirname(path)):
            return
        try:
            status = os.lstat(path)
            target = disk.target_of(path) if stat.S_ISLNK(status.st_mode) else ""
        except (FileNotFoundError, NotADirectoryError):
            return self._set(path, None)
        except OSError:  # Its folder is shut, which tells nothing of the path itself.
            return
        if known is None and len(index.states) + len(index.to_read) >= self.request.limits.entries:
            self.is_too_large = True
            return self._look_again(os.path.dirname(path))
        # What is not kept stays so under a new name: undo would otherwise delete the only copy.
        reason = "" if self.may_rejudge else self.not_kept.get(_identity(status), "")
        if hidden_as:
            self._skip(path, status, states.PROTECTED, hidden_as)
        elif reason in (states.PROTECTED, states.IGNORED):
            self._skip(path, status, reason)
        elif target:
            self._set(path, PathState(LINK + target), status)
        elif stat.S_ISREG(status.st_mode):
            if index.is_folder(path):
                self._set(path, None)
            index.to_read[path] = status.st_size
        elif stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0) & _JUNCTION:
            self._visit_folder(path, status, known)
        else:
            self._skip(path, status, states.SPECIAL)

    def _visit_folder(self, path: str, status: os.stat_result, known: PathState | None) -> None:
        index, state = self.index, PathState(FOLDER, stat.S_IMODE(status.st_mode))
        if path in self.request.fences:
            return self._set(path, state, status)
        if known and known.is_skipped_folder and not self.may_rejudge:
            return self._skip(path, status, known.reason)
        if (self.may_rejudge or not index.is_folder(path)) and self._is_ignored(path):
            return self._skip(path, status, states.IGNORED)
        index.watch.add(path)
        try:
            with safe_open.scan_folder(path) as entries:
                names = {entry.name for entry in entries}
        except OSError:
            if index.is_folder(path):
                return self._set(path, state)
            return self._skip(path, status, states.UNREADABLE)
        if names & {".git", ".gitignore"} and path not in index.rules:
            index.rules[path] = ""
            if self.request.begins:
                self._read_rules(path)
        present, before = {os.path.join(path, name) for name in names}, index.children.get(path, set())
        new = sorted(child for child in present - before if not repository.is_lock(child))
        for child in before - present:
            self._set(child, None)
        # It is saved as unfinished until all that is in it is known, so that an interrupted scan misses nothing.
        self._set(path, state, None if new else status)
        index.to_visit.extend(new)

    def _look_again(self, folder: str) -> None:
        if self.index.is_folder(folder):
            self.index.put(self.store, folder, None, self.index.states[folder])

    def _check_room(self) -> None:
        index, limits = self.index, self.request.limits
        sizes = {path: size for path, size in index.to_read.items() if size <= self._most_bytes(path)}
        new = {path: size for path, size in sizes.items() if path not in index.states}
        new_files = sum(size for path, size in new.items() if not repository.is_object(path))
        if index.file_bytes + new_files > limits.tree_bytes:
            self.is_too_large = True
            for path in new:
                del index.to_read[path]
        needed = sum(sizes.get(path, 0) for path in index.to_read)
        if needed > _SPARE_BYTES and shutil.disk_usage(Path(self.request.data_folder)).free < needed + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if needed and self.store.size() + needed > limits.store_bytes:
            raise OSError(errno.ENOSPC, "The store of undo data is full")

    def _most_bytes(self, path: str) -> int:
        limits = self.request.limits
        if not repository.is_object(path):
            return limits.file_bytes
        known = self.index.states.get(path)
        room = limits.history_bytes - self.index.history_bytes
        if known and not known.reason:
            room += known.size
        return room

    def _read(self, path: str) -> None:
        if not self.index.is_folder(os.path.dirname(path)):
            return
        known = self.index.states.get(path)
        try:
            with safe_open.open_file(path) as file:
                status = os.fstat(file.fileno())
                stamp, mode = stamp_of(status, self.began), stat.S_IMODE(status.st_mode)
                if digest := self._digest_if_secret(path, file, status.st_size):
                    # With its digest, a file that has only now gained a secret can still be given its old content.
                    is_hashed = known and not known.reason
                    return self._skip(path, status, states.PROTECTED, digest if is_hashed else SKIPPED)
                if status.st_size <= self._most_bytes(path):
                    digest, size = self.store.put(file, compress=not repository.is_object(path))
                    file.seek(0)
                    staged = repository.staged(file.read()) if repository.is_index(path) else ""
                    state = PathState(digest, mode, size, staged)
                else:
                    # With its digest, a file that has only now grown too large can still be given its old content.
                    is_hashed = known and not known.reason and status.st_size <= _MAX_HASHED_BYTES
                    digest = hashlib.file_digest(file, "sha256").hexdigest() if is_hashed else SKIPPED  # type: ignore[arg-type]
                    state = PathState(digest, mode, status.st_size, "", states.TOO_LARGE, _identity(status))
        except (FileNotFoundError, NotADirectoryError):
            return self._set(path, None)
        except OSError:
            stamp, state = None, PathState(SKIPPED, reason=states.UNREADABLE, identity="unreadable")
        self._tell(path, state)
        self.index.put(self.store, path, stamp, state)

    def _digest_if_secret(self, path: str, file: BinaryIO, size: int) -> str:
        if size > secret_content.MAX_BYTES or not secret_content.is_searched(path[len(self.index.top) :]):
            return ""
        data = file.read(size)
        file.seek(0)
        if secret_content.in_data(path, data) and self.ask(ScanQuestion.BY_CONTENT, [path]):
            return hashlib.sha256(data).hexdigest()
        return ""

    def _skip(self, path: str, status: os.stat_result, reason: str, digest: str = SKIPPED) -> None:
        self._set(path, PathState(digest, stat.S_IMODE(status.st_mode), 0, "", reason, _identity(status)), status)
        self.index.to_judge.add(path)

    def _set(self, path: str, state: PathState | None, status: os.stat_result | None = None) -> None:
        index = self.index
        if state is None or state.digest != FOLDER:
            for child in reversed(list(index.below(path))):
                if state is None or not state.is_skipped_folder:
                    self._tell(child, None)
                index.drop(self.store, child)
        self._tell(path, state)
        if state:
            index.put(self.store, path, status and stamp_of(status, self.began), state)
        elif path in index.states:
            index.drop(self.store, path)

    def _tell(self, path: str, state: PathState | None) -> None:
        known = self.index.states.get(path)
        if self.request.checkpoints and path != self.index.top and not states.same(known, state):
            self._send(path, known, state)

    def _send(self, path: str, before: PathState | None, after: PathState | None) -> None:
        step = Step((self.request.last_change, next(_ticks)), path, before, after)
        for token in self.request.checkpoints:
            self.store.sql("INSERT INTO seen VALUES (?, ?)", [token, json.dumps(step.as_json())])
            self.store.hold(token, states.kept_files([step]))


def _identity(status: os.stat_result) -> str:
    kind = FOLDER if stat.S_ISDIR(status.st_mode) else "file"
    return f"{kind} {status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _result(index: TreeIndex, status: ScanStatus, wanted: list[str]) -> ScanResult:
    lacking = (path for path, state in index.skipped.items() if state.reason != states.SPECIAL)
    incomplete = {repository.dot_git_of(path) for path in lacking if not secret_content.is_settings_file(path)}
    repositories = set(index.repositories)
    if repository.dot_git_of(index.top) and not incomplete:
        repositories.add(index.top)
    return ScanResult(
        status,
        repositories=sorted(repositories - incomplete),
        ignored=sorted(path for path, state in index.skipped.items() if state.reason == states.IGNORED),
        states={path: states.to_json(index.states.get(path)) for path in wanted if _is_covered(index, path)},
    )


def _is_covered(index: TreeIndex, path: str) -> bool:
    while path not in index.states and path != index.top:
        path = os.path.dirname(path)
    return path not in index.skipped


def _rules_in(folder: str) -> str:
    """Read a folder's own ignore rules, marked if it is the top of a repository."""
    mark = _OWN_REPOSITORY if os.path.lexists(os.path.join(folder, ".git")) else "\n"
    return mark + read_rules(folder, MAX_RULE_BYTES)


def _folders_above(top: str) -> list[str]:
    """List the folders above a tree whose ignore rules reach into it, which are those of its repository."""
    above = []
    for folder in Path(top).parents:
        above.append(str(folder))
        if os.path.lexists(folder / ".git"):
            return above
    return []


def _is_ignored_by(folder: str, rules: dict[str, str]) -> bool:
    if repository.dot_git_of(folder):
        return False
    above = folder
    while above != os.path.dirname(above):
        above = os.path.dirname(above)
        if text := rules.get(above):
            verdict = _compiled(text).verdict(folder[len(above) :].replace(os.sep, "/").lstrip("/"), is_folder=True)
            if verdict is not None or text.startswith(_OWN_REPOSITORY):
                return bool(verdict)
    return False


_compiled = lru_cache(maxsize=1000)(Gitignore)
