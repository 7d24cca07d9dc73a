"""An index is what the scanner knows of one folder tree. It is held in memory, and each change goes to the store."""

import json
import logging
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator

from tools.changes import states
from tools.changes.states import PathState
from tools.changes.store import Store
from tools.fs.disk import FOLDER
from tools.git import repository
from tools.scanner.watcher import Subscription, Watcher

logger = logging.getLogger(__name__)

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


class TreeWatch:
    """Tells which paths of a tree were written, so that a command need not wait for a whole scan before it starts.

    After any failure it is closed, and knows nothing from then on.
    """

    def __init__(self, watcher: Watcher, top: str) -> None:
        self._top = top
        self._subscription = Subscription(watcher, "scans") if watcher.room else None

    def add(self, folder: str) -> None:
        """Watch a folder. This must come before it is listed."""
        if not self._subscription:
            return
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
        if self._subscription.watcher.mounts.has_foreign_in(self._top):
            return None
        return {path for event in events for path in (event.folder, os.path.join(event.folder, event.name))}

    def close(self) -> None:
        if self._subscription:
            self._subscription.close()
        self._subscription = None


class TreeIndex:
    def __init__(self, store: Store, top: str, watcher: Watcher) -> None:
        self.top = top
        store.sql("INSERT OR IGNORE INTO trees (top, rules, status, at) VALUES (?, '{}', '', 0)", [top])
        found = store.sql("SELECT id, policy, version, rules FROM trees WHERE top = ?", [top]).fetchone()
        self.id, self.policy, self.version = found[:3]
        self.rules: dict[str, str] = json.loads(found[3])
        """The ignore rules of each folder that may have some, as they were when a command last began."""
        self.states: dict[str, PathState] = {}
        self.stamps: dict[str, Stamp | None] = {}
        self.unstamped: set[str] = set()
        self.children: dict[str, set[str]] = {}
        self.skipped: dict[str, PathState] = {}
        self.repositories: set[str] = set()
        self.file_bytes = self.history_bytes = 0
        self.to_visit: deque[str] = deque()
        self.to_read: dict[str, int] = {}
        """The size of each file that is waiting to be read."""
        self.is_changed = False
        self.last_change = -1
        """The newest change at the last whole scan."""
        for path, fields in store.sql("SELECT path, fields FROM entries WHERE tree = ?", [self.id]):
            stamp, state = json.loads(fields)
            self._add(os.fsdecode(path), stamp and tuple(stamp), PathState(*state))
        self.to_judge = {path for path, state in self.states.items() if state.digest == FOLDER} | set(self.skipped)
        """What must be held against the ignore rules again, once no checkpoint is open."""
        self.watch = TreeWatch(watcher, top)
        for folder in filter(self.is_folder, self.states):
            self.watch.add(folder)

    def stale(self, *, trusts_the_watch: bool) -> list[str]:
        """List the known paths whose stamps have changed."""
        written = self.watch.written()
        top_has_changed = _differing([(self.top, self.stamps.get(self.top))])
        if written is None or top_has_changed or not trusts_the_watch:
            return _differing(self.stamps.items())
        doubtful = {*written, *self.skipped, *self.unstamped}
        return _differing((path, self.stamps[path]) for path in doubtful if path in self.stamps)

    def is_folder(self, path: str) -> bool:
        return path in self.states and self.states[path].digest == FOLDER

    def below(self, folder: str) -> Iterator[str]:
        pending = [folder]
        while pending:
            children = list(self.children.get(pending.pop(), ()))
            pending += children
            yield from children

    def put(self, store: Store, path: str, stamp: Stamp | None, state: PathState) -> None:
        if (self.states.get(path), self.stamps.get(path)) == (state, stamp):
            return
        self._loosen(store, path)
        self._subtract(path)
        self._add(path, stamp, state)
        digest = state.digest if state.is_file and not state.reason else None
        fields = json.dumps([stamp, states.to_json(state)])
        store.sql("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", [self.id, os.fsencode(path), digest, fields])
        self.is_changed = True

    def drop(self, store: Store, path: str) -> None:
        self._loosen(store, path)
        self._subtract(path)
        self.watch.remove(path)
        self.children.get(os.path.dirname(path), set()).discard(path)
        for table in (self.states, self.stamps, self.children, self.rules):
            table.pop(path, None)
        store.sql("DELETE FROM entries WHERE tree = ? AND path = ?", [self.id, os.fsencode(path)])
        self.is_changed = True

    def save(self, store: Store, status: str) -> None:
        """Write the tree's own row. A scan that found nothing writes it once an hour, to show that it is in use."""
        before, at = store.sql("SELECT status, at FROM trees WHERE id = ?", [self.id]).fetchone()
        if self.is_changed or status != before or abs(time.time() - at) > 3600:
            self.version = os.urandom(8).hex()
            self.is_changed = False
            done = len(self.states)
            row = [self.policy, self.version, json.dumps(self.rules), status, done, done + len(self.to_read)]
            columns = "policy = ?, version = ?, rules = ?, status = ?, done = ?, total = ?, at = ?"
            store.sql(f"UPDATE trees SET {columns} WHERE id = ?", [*row, time.time(), self.id])

    def _loosen(self, store: Store, path: str) -> None:
        known = self.states.get(path)
        if known and known.is_file and not known.reason:
            store.loosen([known.digest])

    def _add(self, path: str, stamp: Stamp | None, state: PathState) -> None:
        self.states[path], self.stamps[path] = state, stamp
        if stamp is None:
            self.unstamped.add(path)
        if path != self.top:
            self.children.setdefault(os.path.dirname(path), set()).add(path)
        if state.reason:
            self.skipped[path] = state
        elif state.digest == FOLDER and path.endswith(f"{os.sep}.git"):
            self.repositories.add(path)
        self._count(path, state, 1)

    def _subtract(self, path: str) -> None:
        self.skipped.pop(path, None)
        self.repositories.discard(path)
        self.unstamped.discard(path)
        if state := self.states.get(path):
            self._count(path, state, -1)

    def _count(self, path: str, state: PathState, sign: int) -> None:
        size = 0 if state.reason else sign * state.size
        if repository.is_object(path):
            self.history_bytes += size
        else:
            self.file_bytes += size
