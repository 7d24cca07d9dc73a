"""An index is what the scanner knows of one folder tree. It is held in memory, and each change goes to the store."""

import heapq
import json
import logging
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tools.access import secret_content
from tools.changes import rebuildable, states
from tools.changes.states import PathState
from tools.changes.store import Store
from tools.fs.disk import FOLDER
from tools.git import repository
from tools.scanner.copies import Copies
from tools.scanner.watcher import Subscription, Watcher

logger = logging.getLogger(__name__)

MAX_NAMED_GAPS = 20

_NO_GAPS = (states.PROTECTED, states.IGNORED, states.SPECIAL)

Stamp = tuple[int, int, int, int, int]


def stamp_of(status: os.stat_result, scan_began: int) -> Stamp | None:
    """Give what changes whenever a file does, or None if a write within the same tick of its clock could follow."""
    changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    tick = 50_000_000 if changed % 1_000_000_000 else 2_100_000_000
    if scan_began - tick < changed < time.time_ns() + tick:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode


def _differing(stamps: Iterable[tuple[str, Stamp | None]]) -> list[str]:
    """List the paths that no longer have these stamps. Nearly all the time of a scan is spent here."""
    lstat, found = os.lstat, []
    for path, stamp in stamps:
        try:
            now = lstat(path)
        except OSError:
            found.append(path)
        else:
            if (now.st_ctime_ns, now.st_mtime_ns, now.st_size, now.st_ino, now.st_mode) != stamp:
                found.append(path)
    return found


def _inode_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class TreeWatch:
    """Tells which paths of a tree were written, so that a command need not wait for a whole scan before it starts.

    After any failure it is closed, and knows nothing from then on.
    """

    def __init__(self, watcher: Watcher, top: str) -> None:
        self._top = top
        self._inode: tuple[int, int] | None = None
        """That of the top when it was watched. Nothing watches the folders above it."""
        self._subscription = Subscription(watcher, "scans") if watcher.room else None

    def add(self, folder: str) -> None:
        """Watch a folder. This must come before it is listed."""
        if not self._subscription:
            return
        if folder == self._top:
            self._inode = _inode_of(folder)
        try:
            self._subscription.add(folder, with_writes=True)
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # The scan cannot list it either.
            return
        except OSError as error:
            logger.warning("%s is not watched, so each command waits for a scan: %s.", self._top, error.strerror)
            self.close()

    def remove(self, path: str) -> None:
        if self._subscription:
            self._subscription.remove(path)

    def written(self) -> set[str] | None:
        """Give the paths that were written since this was last asked, with their folders, or None if it is unsure."""
        if not self._subscription:
            return None
        events = self._subscription.take()
        if events is None or any(event.is_about_a_folder for event in events):
            return None
        if self._subscription.watcher.mounts.has_foreign_in(self._top) or self._inode != _inode_of(self._top):
            return None
        return {path for event in events for path in (event.folder, os.path.join(event.folder, event.name))}

    def close(self) -> None:
        if self._subscription:
            self._subscription.close()
        self._subscription = None


class Findings(NamedTuple):
    """What a scan's result says of the whole tree."""

    repositories: list[str]
    gaps: dict[str, str]
    gap_count: int


class TreeIndex:
    def __init__(self, store: Store, top: str, watcher: Watcher) -> None:
        self.top = top
        store.sql("INSERT OR IGNORE INTO trees (top, status, at) VALUES (?, '', 0)", [top])
        found = store.sql("SELECT id, policy, version, is_whole, is_mounted FROM trees WHERE top = ?", [top]).fetchone()
        self.id, self.policy, self.version = found[:3]
        self.is_whole = bool(found[3])
        """Whether its first scan has come to an end."""
        self.is_mounted = bool(found[4])
        self.states: dict[str, PathState] = {}
        self.stamps: dict[str, Stamp | None] = {}
        self.unstamped: set[str] = set()
        self.children: dict[str, set[str]] = {}
        self.skipped: dict[str, PathState] = {}
        self.not_kept: dict[str, str] = {}
        """The reason for each identity that is skipped, or lately was."""
        self.crowded: set[str] = set()
        """The folders of which some entries are left out. The size of such a state says how many."""
        self.repositories: set[str] = set()
        self.file_bytes = self.history_bytes = 0
        self.is_changed = False
        self.last_change = -1
        """The newest change at the last whole scan."""
        self._findings: Findings | None = None
        self._outer_evidence: object = None

        # The work of a scan, which may take several slices.
        self.to_visit: deque[str] = deque()
        self.arriving: set[str] = set()
        """The new paths that are listed, and have no state yet."""
        self.to_read: dict[str, int] = {}
        """The size of each file that is waiting to be read."""
        self.unfit: set[str] = set()
        """Those of them that are not to be kept."""
        self.to_copy: dict[str, os.stat_result] = {}
        self.copies = Copies(store.folder)
        self.is_judged = self.is_fitted = True

        for path, fields in store.sql("SELECT path, fields FROM entries WHERE tree = ?", [self.id]):
            stamp, state = json.loads(fields)
            self._add(os.fsdecode(path), stamp and tuple(stamp), PathState(*state))
        self.to_judge: set[str] = set()
        """The folders of which it must be decided again whether they are covered, once no checkpoint is open."""
        self._doubt(self.states)
        self.watch = TreeWatch(watcher, top)
        for folder in filter(self.is_folder, self.states):
            self.watch.add(folder)

    def close(self) -> None:
        self.watch.close()
        self.copies.close()

    def has_work(self) -> bool:
        return bool(self.to_visit or self.to_read or self.to_copy)

    def finish(self) -> None:
        """Note that all work is done."""
        self.arriving.clear()
        if not self.is_whole:
            self.is_whole = self.is_changed = True
        if len(self.not_kept) > 2 * len(self.skipped):
            self.not_kept = {state.identity: state.reason for state in self.skipped.values()}

    def stale(self, *, trusts_the_watch: bool, with_skipped: bool) -> list[str]:
        """List the known paths whose stamps have changed. The watch does not tell of the folders that are skipped."""
        written = self.watch.written()
        if written is None or not trusts_the_watch:
            return _differing(self.stamps.items())
        doubtful = {self.top, *written, *self.unstamped}
        if with_skipped:
            doubtful.update(self.skipped)
        return _differing((path, self.stamps[path]) for path in doubtful if path in self.stamps)

    def note_evidence(self, path: str) -> None:
        """Take note of a path that has changed, if it bears on which folders can be rebuilt."""
        folder, name = os.path.split(path)
        if name in rebuildable.MARKERS:
            self._doubt([folder, *self.below(folder)])
        elif name == "exclude" and repository.dot_git_of(path):
            self._doubt(self.states)
        elif repository.is_index(path):
            self._doubt(each for each, state in self.skipped.items() if state.reason == states.IGNORED)

    def note_outer_evidence(self, evidence: object) -> None:
        if evidence != self._outer_evidence:
            self._outer_evidence = evidence
            self._doubt(self.states)

    def _doubt(self, paths: Iterable[str]) -> None:
        for path in paths:
            state = self.states.get(path)
            if state and (state.digest == FOLDER or state.is_skipped_folder):
                self.to_judge.add(path)

    def is_folder(self, path: str) -> bool:
        return path in self.states and self.states[path].digest == FOLDER

    def kept_size(self, path: str) -> int:
        state = self.states.get(path)
        return state.size if state and _kept_digest(state) else 0

    def covers(self, path: str) -> bool:
        if path not in self.states and os.path.dirname(path) in self.crowded:
            return False
        while path not in self.states and path != self.top:
            path = os.path.dirname(path)
        return path not in self.skipped

    def below(self, folder: str) -> Iterator[str]:
        pending = [folder]
        while pending:
            children = list(self.children.get(pending.pop(), ()))
            pending += children
            yield from children

    def forget_arrivals_in(self, folder: str) -> None:
        start = folder + os.sep
        self.arriving = {path for path in self.arriving if not path.startswith(start)}
        self.to_read = {path: size for path, size in self.to_read.items() if not path.startswith(start)}

    def findings(self) -> Findings:
        if self._findings is None:
            self._findings = self._work_out_findings()
        return self._findings

    def _work_out_findings(self) -> Findings:
        lacking = [*self.crowded, *(path for path, state in self.skipped.items() if state.reason != states.SPECIAL)]
        incomplete = {repository.dot_git_of(path) for path in lacking if not secret_content.is_settings_file(path)}
        repositories = set(self.repositories)
        if repository.dot_git_of(self.top) and not incomplete:
            repositories.add(self.top)
        gaps = dict.fromkeys(self.crowded, states.TOO_LARGE)
        gaps |= {path: state.reason for path, state in self.skipped.items() if state.reason not in _NO_GAPS}
        named = heapq.nlargest(MAX_NAMED_GAPS, sorted(gaps), key=self._weight)
        return Findings(sorted(repositories - incomplete), {path: gaps[path] for path in named}, len(gaps))

    def _weight(self, path: str) -> tuple[bool, int]:
        state = self.states[path]
        return state.digest == FOLDER or state.is_skipped_folder, state.size

    def put(self, store: Store, path: str, stamp: Stamp | None, state: PathState) -> None:
        known = self.states.get(path)
        if (known, self.stamps.get(path)) == (state, stamp):
            return
        self._subtract(store, path)
        self._add(path, stamp, state)
        if known and known.digest == FOLDER and state.digest != FOLDER:
            self.watch.remove(path)
            self.children.pop(path, None)
        row = [self.id, os.fsencode(path), _kept_digest(state), json.dumps([stamp, states.to_json(state)])]
        store.sql("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", row)
        self.is_changed = True

    def drop(self, store: Store, path: str) -> None:
        self.arriving.discard(path)
        if path not in self.states:
            return
        self._subtract(store, path)
        self.watch.remove(path)
        self.copies.drop(path)
        self.children.get(os.path.dirname(path), set()).discard(path)
        for table in (self.states, self.stamps, self.children, self.to_copy):
            table.pop(path, None)
        store.sql("DELETE FROM entries WHERE tree = ? AND path = ?", [self.id, os.fsencode(path)])
        self.is_changed = True

    def save(self, store: Store, status: str) -> None:
        """Write the tree's own row. A scan that found nothing writes it once an hour, to show that it is in use."""
        before, at = store.sql("SELECT status, at FROM trees WHERE id = ?", [self.id]).fetchone() or ("", 0)
        if not self.is_changed and status == before and abs(time.time() - at) < 3600:
            return
        self.version = os.urandom(8).hex()
        self.is_changed = False
        row = {
            "policy": self.policy,
            "version": self.version,
            "status": status,
            "done": len(self.states),
            "total": len(self.states) + len(self.arriving),
            "at": time.time(),
            "is_whole": self.is_whole,
            "is_mounted": self.is_mounted,
            "gaps": json.dumps([self.findings().gaps, self.findings().gap_count]),
        }
        columns = ", ".join(f"{name} = ?" for name in row)
        store.sql(f"UPDATE trees SET {columns} WHERE id = ?", [*row.values(), self.id])

    def _add(self, path: str, stamp: Stamp | None, state: PathState) -> None:
        self.states[path], self.stamps[path] = state, stamp
        self.arriving.discard(path)
        if stamp is None:
            self.unstamped.add(path)
        if path != self.top:
            self.children.setdefault(os.path.dirname(path), set()).add(path)
        if state.reason:
            self.skipped[path] = state
            self.not_kept[state.identity] = state.reason
        elif state.digest == FOLDER:
            if state.size:
                self.crowded.add(path)
            if path.endswith(f"{os.sep}.git"):
                self.repositories.add(path)
        self._count(path, 1)

    def _subtract(self, store: Store, path: str) -> None:
        if path not in self.states:
            return
        self._count(path, -1)
        self.skipped.pop(path, None)
        for paths in (self.repositories, self.unstamped, self.crowded):
            paths.discard(path)
        if digest := _kept_digest(self.states[path]):
            store.loosen([digest])

    def _count(self, path: str, sign: int) -> None:
        if path in self.skipped or path in self.crowded or path in self.repositories:
            self._findings = None
        elif repository.is_object(path):
            self.history_bytes += sign * self.kept_size(path)
        else:
            self.file_bytes += sign * self.kept_size(path)


def _kept_digest(state: PathState) -> str | None:
    return state.digest if state.is_file and not state.reason else None
