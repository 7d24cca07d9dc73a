"""With no witness, the quarantine takes out what changes in a project's files that other programs run unasked.

Content that the owner has had or approved stays, and so does what changes while the project's commands are asleep.
Anything else may still be the owner's, so it is set aside whole.
"""

import logging
import os
import secrets
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tools.access import autorun
from tools.access.known_content import MAX_BYTES, KnownContent
from tools.changes import flags
from tools.fs import disk, leases
from tools.fs.disk import DiskNode
from tools.fs.paths import folders_above, is_inside
from tools.git.config import ControlKind
from tools.sandbox import git_controls, set_aside
from tools.sandbox.git_controls import SavedFile
from tools.sandbox.policy import Policy
from tools.sandbox.set_aside import SetAside
from tools.scanner.protocol import Survey

logger = logging.getLogger(__name__)

CLOSED_SECONDS, OPEN_SECONDS = 5, 60
"""While its command runs, a file stays this long, since the command's next steps may rest on it."""
MAX_REMEMBERED = 5000
MAX_KEPT_BYTES, SMALL_BYTES = 64 * 1024**2, 4096
"""This much of the owner's content is at hand to be put back. Past that, only small files are."""

Version = tuple[int, int]


class Accepted(NamedTuple):
    version: Version
    content: SavedFile | None


_accepted: dict[str, Accepted] = {}
"""What each file was last let stay with. One command must not take what another has just written for the owner's."""
_running: set["Quarantine"] = set()
_lock = threading.Lock()


class Quarantine:
    """One command's, from before its start until `close`. Its methods block."""

    def __init__(self, project: str, policy: Policy, known: KnownContent, process_id: int, found: Survey) -> None:
        self.project, self.process_id, self._policy, self._known = project, process_id, policy, known
        self.taken: dict[str, DiskNode] = {}
        """What waits for the owner's yes."""
        self.untold: dict[str, str] = {}
        """What the owner has not been told of yet, each with its text."""
        self._not_its_work: dict[str, Version] = {}
        self._suspects: dict[str, tuple[Version, float]] = {}
        """What may be its work, with when that path was first found so."""
        self._named = list(autorun.named_in(project, is_a_root=True))
        self._began_at = time.time_ns()
        self._lists_all = not found.too_large and len(self._versions(found)) < flags.MAX_FILES_IN_A_FOLDER
        with _lock:
            _running.add(self)
        self.look(found, has_slept=lambda: True)

    def _versions(self, found: Survey) -> dict[str, Version]:
        return flags.versions(filter(self.covers, [*found.autorun, *self._named]))

    def covers(self, path: str) -> bool:
        return is_inside(path, self.project) and self._policy.may_write(path)

    def look(self, found: Survey, has_slept: Callable[[], bool], *, is_over: bool = False) -> None:
        """Judge what has changed. `has_slept` tells whether the command has not run since before the last look."""
        with _lock:
            now = self._versions(found)
            for path in [path for path in _accepted if path not in now and self.covers(path)]:
                if not os.path.lexists(path):
                    del _accepted[path]
            changed = {path: now[path] for path in now if path not in _accepted or _accepted[path].version != now[path]}
            self._suspects = {path: each for path, each in self._suspects.items() if path in changed}
            seen = {path: version for path, (version, _) in self._suspects.items()}
            if changed and has_slept():
                self._not_its_work |= changed.items() - seen.items()
            elif not self._lists_all:  # An old file may only just have come into the list.
                self._not_its_work |= {path: each for path, each in changed.items() if each[1] < self._began_at}
            for path, version in changed.items():
                try:
                    self._judge(path, version, is_over=is_over)
                except OSError as error:
                    logger.warning("%s changed beside process %d, and stays: %s", path, self.process_id, error)
                    _accepted[path] = Accepted(version, None)

    def _judge(self, path: str, version: Version, *, is_over: bool) -> None:
        saved = git_controls.read(path)
        if saved is None or stat.S_ISSOCK(saved.mode):
            return
        node = None
        with suppress(OSError):  # A pipe, or a file that may not be read.
            node = disk.load_node(path, MAX_BYTES)
        is_the_owners = all(each._not_its_work.get(path) == version for each in _running if each.covers(path))
        if is_the_owners or set_aside.was_restored(path, saved):
            self._known.add(path, node)
            _accept(path, version, saved)
        elif node and self._known.has(path, node):
            _accept(path, version, saved)
        elif self._not_its_work.get(path) != version:
            _, since = self._suspects.get(path, (version, time.monotonic()))
            self._suspects[path] = version, since
            grace = OPEN_SECONDS if leases.is_being_written(path) else CLOSED_SECONDS
            if is_over or time.monotonic() - since > grace:
                del self._suspects[path]
                self._take_out(path, saved, node)

    def _take_out(self, path: str, saved: SavedFile, node: DiskNode | None) -> None:
        for folder in reversed([each for each in folders_above(path) if is_inside(each, self.project)]):
            git_controls.open_up(folder)
        left = _accepted.pop(path).content if path in _accepted else None
        if not (node and set_aside.keep(self.process_id, SetAside(path, ControlKind.OTHER, saved, left))):
            disk.rename(path, elsewhere := os.path.join(self.project, f"set-aside-{secrets.token_hex(4)}"))
            logger.warning("%s was moved to %s.", path, elsewhere)
        git_controls.write(path, left)
        if left and (status := disk.status_of(path)):
            _accept(path, (status.st_ino, status.st_ctime_ns), left)
        self.untold[path] = saved.data.decode(errors="replace")
        if node:
            self.taken[path] = node

    def close(self) -> None:
        with _lock:
            _running.discard(self)
            if not _running and len(_accepted) > MAX_REMEMBERED:
                _accepted.clear()


def _accept(path: str, version: Version, content: SavedFile) -> None:
    _accepted[path] = Accepted(version, content)
    if len(content.data) > SMALL_BYTES and sum(each.size for _, each in _accepted.values() if each) > MAX_KEPT_BYTES:
        _accepted[path] = Accepted(version, None)
