"""A scan brings the index of a tree up to date, and tells each open checkpoint what changed.

It passes over the folders that can be rebuilt, and keeps of the rest what fits the `budget`. What it covers changes
only while no checkpoint is open, so that a command cannot hide its own work, nor be given what was there before.
"""

import errno
import hashlib
import itertools
import json
import os
import stat
import time
from collections.abc import Callable
from typing import BinaryIO

from tools.access import secret_content
from tools.changes import rebuildable, states, store
from tools.changes.states import SKIPPED, PathState, Step
from tools.changes.store import Store
from tools.fs import disk, safe_open
from tools.fs.disk import FOLDER, LINK, PIPE, SOCKET
from tools.git import repository
from tools.scanner import budget
from tools.scanner.copies import NO_ROOM, CopyOrder
from tools.scanner.index import Stamp, TreeIndex, stamp_of
from tools.scanner.protocol import ROOT_AWAY, ScanQuestion, ScanRequest, ScanStatus

COPY_WAIT_SECONDS = 0.05
"""A slice waits this long for large files, since the scans of other trees wait meanwhile."""

_JUNCTION = 0x20000000
_AT_A_TIME = 500
_MAX_HASHED_BYTES = 16 * 1024**3

_ticks = itertools.count(time.time_ns())


AskServer = Callable[[ScanQuestion, list[str]], dict[str, str]]


class Scan:
    def __init__(self, store: Store, index: TreeIndex, request: ScanRequest, ask: AskServer) -> None:
        self.store, self.index, self.request, self.ask = store, index, request, ask
        self.began = time.time_ns()
        self.may_rejudge = not index.is_whole or (request.begins and not request.checkpoints)
        self.has_changed = False

    def run(self) -> ScanStatus:
        """Work for the time that the request gives. Only a scan that did everything in one go is READY."""
        index = self.index
        self._require_the_top()
        if self.request.quick:
            self._put_off_copies()
        is_one_go = not index.has_work()
        if is_one_go:
            self._find_work()
        deadline = time.monotonic() + self.request.seconds
        self._visit_all(deadline)
        while index.to_read and not index.to_visit and time.monotonic() < deadline:
            self._read(index.to_read.popitem()[0])
        if index.to_copy:
            self._take_copies(deadline, is_the_last_try=is_one_go and self.request.is_the_last_try)
        status = ScanStatus.SCANNING
        if not index.has_work():
            status = ScanStatus.READY if is_one_go else ScanStatus.CAUGHT_UP
            self._conclude(status)
        self._save()
        return status

    def tell_of_lost_data(self) -> None:
        """Tell the open checkpoints that the store no longer knows what the tree held when they began."""
        self._send(self.index.top, PathState(SKIPPED, reason=states.DATA_LOST), PathState(FOLDER))

    def _conclude(self, status: ScanStatus) -> None:
        index = self.index
        if status == ScanStatus.READY and index.last_change != self.request.last_change:
            # A step of the top itself marks this scan: after a patch, it is news that a path is as it was before.
            index.last_change = self.request.last_change
            self._send(index.top, None, None)
        index.finish()

    def _save(self) -> None:
        if self.index.is_changed:
            self.has_changed = True
            self._require_the_top()
        self.index.save(self.store, ScanStatus.SCANNING if self.index.has_work() else ScanStatus.READY)
        self.store.commit()

    def _require_the_top(self) -> None:
        """Fail if the tree is away, as under another name or on a disk that is not mounted. It is not deleted."""
        index = self.index
        if os.path.islink(index.top) or not os.path.isdir(index.top):
            if not self.request.is_nested:
                raise OSError(errno.ENOENT, ROOT_AWAY)
            return
        is_mounted = os.path.ismount(index.top)
        if is_mounted != index.is_mounted:
            if index.is_mounted and self.request.checkpoints:
                raise OSError(errno.ENOENT, ROOT_AWAY)
            index.is_mounted, index.is_changed = is_mounted, True

    def _find_work(self) -> None:
        index, is_quick = self.index, self.request.quick
        work = set(index.stale(trusts_the_watch=self.may_rejudge or is_quick, with_skipped=not is_quick))
        if not is_quick or index.top not in index.states:
            work.add(index.top)
        if os.name == "nt":  # On FAT, a folder's time does not follow its entries.
            work.update(index.children)
        if not is_quick:
            work.update(path for path, state in index.skipped.items() if state.reason == states.NOT_COPIED)
        if self.may_rejudge and not is_quick:
            work.update(index.crowded)
            work.update(path for path, state in index.skipped.items() if state.reason == states.PROTECTED)
            index.note_outer_evidence(rebuildable.evidence_above(index.top))
        index.to_visit.extend(sorted(work))
        index.is_judged = index.is_fitted = False

    def _visit_all(self, deadline: float) -> None:
        index = self.index
        while not index.is_fitted:
            if index.to_visit:
                if time.monotonic() > deadline:
                    return
                batch = [index.to_visit.popleft() for _ in range(min(_AT_A_TIME, len(index.to_visit)))]
                hidden = self.ask(ScanQuestion.BY_NAME, batch)
                for path in batch:
                    self._visit(path, hidden.get(path, ""))
            elif self.may_rejudge and not index.is_judged:
                index.is_judged = True
                index.to_visit.extend(sorted(self._doubtful_folders()))
            else:
                index.is_fitted = True
                if index.to_read or not self.request.quick:
                    budget.fit_files(index, self.request, may_rejudge=self.may_rejudge)

    def _doubtful_folders(self) -> set[str]:
        """List the folders that may have to be covered otherwise. A quick scan takes in none that was left out."""
        index = self.index
        skipped = index.to_judge & index.skipped.keys()
        covered = filter(index.is_folder, index.to_judge - {index.top})
        doubtful = set(filter(rebuildable.is_rebuildable, covered))
        index.to_judge = skipped
        return doubtful if self.request.quick else doubtful | skipped

    def _visit(self, path: str, hidden_as: str) -> None:
        index, known = self.index, self.index.states.get(path)
        if path != index.top and not index.is_folder(os.path.dirname(path)):
            return
        if index.is_whole:
            index.note_evidence(path)
        try:
            status = os.lstat(path)
            target = disk.target_of(path) if stat.S_ISLNK(status.st_mode) else ""
        except (FileNotFoundError, NotADirectoryError):
            return self._set(path, None)
        except OSError as error:
            if known is None:  # Otherwise its folder is shut, which tells nothing of the path itself.
                self._set(path, _unreadable(error))
            return
        # What is not kept stays so under a new name: undo would otherwise delete the only copy.
        reason = "" if self.may_rejudge else index.not_kept.get(_identity(status), "")
        mode = stat.S_IMODE(status.st_mode)
        if hidden_as or reason == states.PROTECTED:
            self._skip(path, status, states.PROTECTED, hidden_as or SKIPPED)
        elif target:
            self._set(path, PathState(LINK + target), status)
        elif stat.S_ISREG(status.st_mode):
            if index.is_folder(path):
                self._set(path, None)
            index.to_read[path] = status.st_size
            is_due = known and known.reason == states.NOT_COPIED and known.identity == _identity(status)
            if reason and not is_due:
                index.unfit.add(path)
        elif stat.S_ISDIR(status.st_mode) and reason == states.TOO_LARGE:
            self._skip(path, status, reason)
        elif stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0) & _JUNCTION:
            self._visit_folder(path, status, known)
        elif stat.S_ISFIFO(status.st_mode):
            self._set(path, PathState(PIPE, mode), status)
        elif stat.S_ISSOCK(status.st_mode):
            self._set(path, PathState(SOCKET, mode), status)
        else:
            self._skip(path, status, states.SPECIAL)

    def _visit_folder(self, path: str, status: os.stat_result, known: PathState | None) -> None:
        index, state = self.index, PathState(FOLDER, stat.S_IMODE(status.st_mode), attributes=disk.attributes_at(path))
        if path in self.request.fences:
            return self._set(path, state, status)
        if reason := self._why_passed_over(path, known):
            return self._skip(path, status, reason)
        index.not_kept.pop(_identity(status), None)
        index.watch.add(path)
        try:
            with safe_open.scan_folder(path) as entries:
                present = {os.path.join(path, entry.name) for entry in entries}
        except OSError:
            if index.is_folder(path):
                return self._set(path, state._replace(size=index.states[path].size))
            return self._skip(path, status, states.UNREADABLE)
        before = index.children.get(path, set())
        for child in before - present:
            self._set(child, None)
        new = sorted(child for child in present - before if not repository.is_lock(child))
        taken = self._make_room(path, len(new))
        if taken is None:
            return self._skip(path, status, states.TOO_LARGE)
        if path != index.top and not index.is_folder(os.path.dirname(path)):
            return index.watch.remove(path)
        if not self.may_rejudge and not index.is_folder(path):
            index.to_judge.add(path)
        # It is saved as unfinished until all that is in it is known, so that an interrupted scan misses nothing.
        self._set(path, state._replace(size=len(new) - taken), None if taken else status)
        index.arriving.update(new[:taken])
        index.to_visit.extend(new[:taken])

    def _why_passed_over(self, folder: str, known: PathState | None) -> str:
        index = self.index
        if folder == index.top:
            return ""
        if known and known.is_skipped_folder:
            if not self.may_rejudge or self.request.quick:
                index.to_judge.add(folder)
                return known.reason
            index.to_judge.discard(folder)
            if known.reason == states.TOO_LARGE and not budget.holds_at_most(folder, self._free_entries()):
                return known.reason
        if self.may_rejudge:
            is_passed_over = rebuildable.is_rebuildable(folder)
        else:
            is_passed_over = not index.is_folder(folder) and rebuildable.is_rebuildable(folder, self.request.opened_at)
        return states.IGNORED if is_passed_over else ""

    def _free_entries(self) -> int:
        most = self.request.limits.entries
        if not self.may_rejudge:
            most = int(most * budget.OVERDRAFT)
        return most - len(self.index.states) - len(self.index.arriving)

    def _make_room(self, folder: str, count: int) -> int | None:
        """Give how many of a folder's new entries are taken in, or None if the folder is to be left out whole."""
        index = self.index
        if folder in index.crowded and not self.may_rejudge:  # The new cannot be told from those that were left out.
            return 0
        while count and count > self._free_entries():
            if not self.may_rejudge:
                return 0 if index.is_folder(folder) else None
            fullest = budget.fullest_folder(index, folder, count)
            if fullest == index.top and folder == index.top:
                return max(self._free_entries(), 0)
            if fullest in (folder, index.top):
                return None
            self._skip(fullest, os.lstat(fullest), states.TOO_LARGE)
            if folder.startswith(fullest + os.sep):
                return 0
        return count

    def _read(self, path: str) -> None:
        index, fits = self.index, path not in self.index.unfit
        index.unfit.discard(path)
        if not index.is_folder(os.path.dirname(path)):
            return
        known = index.states.get(path)
        # With its digest, a file that has only now gained a secret or grown too large can be given its old content.
        was_kept = known is not None and not known.reason
        is_hashed = was_kept and bool(self.request.checkpoints)
        try:
            with safe_open.open_file(path) as file:
                status = os.fstat(file.fileno())
                if digest := self._digest_if_secret(path, file, status.st_size):
                    return self._skip(path, status, states.PROTECTED, digest if was_kept else SKIPPED)
                if not fits and not (is_hashed and status.st_size <= _MAX_HASHED_BYTES):
                    return self._skip(path, status, states.TOO_LARGE)
                if status.st_size > store.SMALL_BYTES:
                    return self._order_copy(path, status, fits)
                data, attributes = file.read(status.st_size), disk.attributes_of(file.fileno())
        except OSError as error:
            return self._fail_to_read(path, error)
        if not fits:
            return self._skip(path, status, states.TOO_LARGE, hashlib.sha256(data).hexdigest())
        digest = self.store.add(data, compress=not repository.is_object(path))
        staged = repository.staged(data) if repository.is_index(path) else ""
        state = PathState(digest, stat.S_IMODE(status.st_mode), len(data), staged, attributes=attributes)
        self._keep(path, state, status, stamp_of(status, self.began))

    def _order_copy(self, path: str, status: os.stat_result, fits: bool) -> None:
        if self.request.quick:
            return self._skip(path, status, states.NOT_COPIED)
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        self.index.copies.start(path, CopyOrder(version, fits, self.store.has_one_of_size(status.st_size)))
        self.index.to_copy[path] = status

    def _take_copies(self, deadline: float, *, is_the_last_try: bool) -> None:
        """Take in the copies that are done. A file that changes faster than it can be copied is given up on."""
        index = self.index
        self._save()  # Others may write to the store while this waits.
        seconds = deadline - time.monotonic()
        if not is_the_last_try:
            seconds = min(seconds, COPY_WAIT_SECONDS)
        for path in index.copies.finished(index.to_copy, seconds):
            del index.to_copy[path]
            try:
                order, copy = index.copies.take(path)
            except OSError as error:
                if error.errno in NO_ROOM or str(error.filename).startswith(str(self.store.folder)):
                    raise
                self._fail_to_read(path, error)
                continue
            digest, size = copy.draft[:2]
            if not order.is_kept:
                self._skip(path, copy.status, states.TOO_LARGE, digest)
            elif self.store.add_draft(copy.draft):
                mode = stat.S_IMODE(copy.status.st_mode)
                state = PathState(digest, mode, size, copy.staged, attributes=copy.attributes)
                self._keep(path, state, copy.status, stamp_of(copy.status, copy.began))
            else:  # The store had it, and has swept it since.
                index.to_read[path] = size
        if is_the_last_try and time.monotonic() >= deadline:
            self._put_off_copies()

    def _put_off_copies(self) -> None:
        """Note the large files that wait as not copied. Their copies go on, for a later scan to take."""
        while self.index.to_copy:
            self._skip(*self.index.to_copy.popitem(), states.NOT_COPIED)

    def _fail_to_read(self, path: str, error: OSError) -> None:
        is_gone = isinstance(error, FileNotFoundError | NotADirectoryError)
        self._set(path, None if is_gone else _unreadable(error))

    def _digest_if_secret(self, path: str, file: BinaryIO, size: int) -> str:
        if size > secret_content.MAX_BYTES or not secret_content.is_searched(path[len(self.index.top) :]):
            return ""
        data = file.read(size)
        file.seek(0)
        if secret_content.in_data(path, data) and self.ask(ScanQuestion.BY_CONTENT, [path]):
            return hashlib.sha256(data).hexdigest()
        return ""

    def _keep(self, path: str, state: PathState, status: os.stat_result, stamp: Stamp | None) -> None:
        known = self.index.states.get(path)
        if not known or known.identity != _identity(status):  # Or else it is the same file, and only now copied.
            self._tell(path, state)
        self.index.not_kept.pop(_identity(status), None)
        self.index.put(self.store, path, stamp, state)

    def _skip(self, path: str, status: os.stat_result, reason: str, digest: str = SKIPPED) -> None:
        has_a_size = stat.S_ISREG(status.st_mode) and reason != states.PROTECTED
        size = status.st_size if has_a_size else 0
        self._set(path, PathState(digest, stat.S_IMODE(status.st_mode), size, "", reason, _identity(status)), status)

    def _set(self, path: str, state: PathState | None, status: os.stat_result | None = None) -> None:
        index = self.index
        if state is None or state.digest != FOLDER:
            is_only_hidden = state is not None and state.is_skipped_folder and state.reason == states.PROTECTED
            for child in reversed(list(index.below(path))):
                if not is_only_hidden:
                    self._tell(child, None)
                index.drop(self.store, child)
            if index.is_folder(path):
                index.forget_arrivals_in(path)
        self._tell(path, state)
        if state:
            index.put(self.store, path, status and stamp_of(status, self.began), state)
        else:
            index.drop(self.store, path)

    def _tell(self, path: str, state: PathState | None) -> None:
        """Tell the checkpoints of a step, unless the tree is still being listed, in which all would pass for new."""
        known = self.index.states.get(path)
        if not self.request.checkpoints or not self.index.is_whole or path == self.index.top:
            return
        if all(each is None or each.reason == states.IGNORED for each in (known, state)):
            return
        if states.differ(known, state):
            self._send(path, known, state)

    def _send(self, path: str, before: PathState | None, after: PathState | None) -> None:
        step = Step((self.request.last_change, next(_ticks)), path, before, after)
        kept = [state.digest for state in (before, after) if state and state.is_file and not state.reason]
        for token in self.request.checkpoints:
            self.store.sql("INSERT INTO seen VALUES (?, ?)", [token, json.dumps(step.as_json())])
            self.store.hold(token, kept)


def _identity(status: os.stat_result) -> str:
    kind = FOLDER if stat.S_ISDIR(status.st_mode) else "file"
    return f"{kind} {status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _unreadable(error: OSError) -> PathState:
    reason = states.TOO_LONG if error.errno == errno.ENAMETOOLONG else states.UNREADABLE
    return PathState(SKIPPED, reason=reason, identity=reason)
