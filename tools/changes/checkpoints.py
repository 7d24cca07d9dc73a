"""Checkpoints: what a command or task writes between `begin` and `finish` becomes one change on the timeline.

A witness tells what a command wrote, where there is one. Otherwise its folders are scanned at the begin and the finish,
and each scan tells all the checkpoints that are open there. `outcome` records the change.
A task has several changes, which `sum_up_task` joins into one when it is over.
"""

import asyncio
import logging
import os
import secrets
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from django.db import DatabaseError

from hermesbridge.auth import clients
from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib import processes, program
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import data_folder, failures
from tools.access.paths import PathAccess
from tools.changes import (
    gap_question,
    journal,
    locks,
    outcome,
    recorder,
    retention,
    scanned_steps,
    standing,
    summary,
)
from tools.changes.gap_question import RootGaps
from tools.changes.outcome import ChangeReport
from tools.fs import trees
from tools.fs.paths import deepest_holder, is_inside
from tools.git import repository
from tools.models import Change, Process
from tools.models.changes import Cause, Checkpoint
from tools.scanner import scanner
from tools.scanner.protocol import ScanResult, ScanStatus
from tools.witness import testimony

logger = logging.getLogger(__name__)

NET_SECONDS = 1
"""A witnessed command waits this long for the lock of its root, and as long for the scan that is its safety net."""
FIRST_SNAPSHOT_SECONDS = 15
"""Work with no witness waits this long for the locks and the snapshots of its roots, and is then refused as busy."""
PAUSE_SECONDS = 0.06
"""Between two slices, this lets another process, which polls for the lock, have it."""
CUT_SHORT = "The bridge died while this ran, so it holds all that changed until the next start, by whatever hand."

T = TypeVar("T")

pool = pools.Pool("checkpoints", 8)

_MAX_NAMED_ROOTS = 5
_closers: "weakref.WeakValueDictionary[str, threading.Lock]" = weakref.WeakValueDictionary()
_FAILURES = (BridgeError, DatabaseError, sqlite3.Error, OSError)
_overdue: set[str] = set()
"""The checkpoints whose work has ended, but that could not be closed yet."""


@dataclass(frozen=True)
class OpenedCheckpoint:
    id: str
    repositories: frozenset[str] = frozenset()
    """The `.git` folders whose whole history undo can bring back."""


async def begin(
    client_id: int | None,
    client_name: str,
    cause: str,
    cause_id: str,
    label: str,
    folder: str | None = None,
    *,
    git_folders: Mapping[str, str] | None = None,
    task_id: str = "",
    project: str = "",
    witnessed: bool = False,
    note: str = "",
) -> OpenedCheckpoint:
    """Open a checkpoint on one folder, or else on all of the client's writable roots. It survives a kill.

    `git_folders` are further folders that the work may write, each with its root: a worktree, or a folder below the top
    of its repository. With no witness, what changes outside its `project` is not its own. Such work does not start
    unless it can be undone: this raises a retryable error, which is `NeedsAYes` if the owner must be asked about gaps.
    """
    token, git_folders = secrets.token_hex(8), git_folders or {}
    point = Checkpoint(
        token=token,
        client_id=client_id,
        client_name=clip(client_name, 64),
        cause=Cause(cause),
        cause_id=clip(cause_id, 64),
        task_id=task_id,
        label=clip(label, 300),
        git_folders=sorted(git_folders),
        project=encodable(project),
        witnessed=witnessed,
        note=note,
    )
    if witnessed:
        if _overdue:  # Or else this command could be recorded before an earlier one.
            await close_overdue()
        return await pool(_open_witnessed, point)
    return await _once_scanned(partial(_try_to_open, point, folder, git_folders))


async def gaps_to_ask_about(client_id: int | None, git_folders: Mapping[str, str]) -> list[RootGaps]:
    """List what `begin` would ask the owner about for a command with no witness. It waits and raises as that does."""
    return await _once_scanned(partial(_try_to_list_gaps, client_id, git_folders))


async def _once_scanned(attempt: "Callable[[_Scans], T | None]") -> T:
    """Repeat an attempt until its scans are whole. They raise `busy` once that has taken too long."""
    scans = _Scans()
    try:
        if _overdue:
            await close_overdue()
        while True:
            result = await pool(attempt, scans)
            if result is not None:
                return result
            await asyncio.sleep(PAUSE_SECONDS)
    except (DatabaseError, sqlite3.Error, OSError) as error:
        raise _cannot_keep(failures.explain(error).cause) from None


async def finish(checkpoint_id: str) -> ChangeReport:
    """Close a checkpoint, and record what changed, if anything did. Asking again gives the same change."""
    scans = _Scans()
    try:
        while True:
            report = await pool(_try_to_close, checkpoint_id, scans)
            if report:
                break
            await asyncio.sleep(PAUSE_SECONDS)
    except _FAILURES as error:
        _overdue.add(checkpoint_id)
        cause = failures.explain(error).cause
        logger.error("A checkpoint could not be closed, and is tried again later. %s", cause)
        return ChangeReport(note=f"What this changed is not covered yet, and cannot be undone for now. {cause}")
    except asyncio.CancelledError:
        _overdue.add(checkpoint_id)
        raise
    _overdue.discard(checkpoint_id)
    return report


async def discard(checkpoint_id: str) -> None:
    """Close a checkpoint whose work never started, and record nothing."""
    try:
        await pool(_drop, checkpoint_id)
    except _FAILURES as error:
        logger.warning("A checkpoint could not be dropped, and is left to retention. %s", failures.explain(error).cause)


def sum_up_task(task_id: str, cause: Cause, label: str) -> ChangeReport:
    """Record a change whose parts are the task's changes, once the task is over. Asking again gives the same one."""
    with _closing(task_id):
        parts = list(Change.objects.filter(task_id=task_id))
        if not parts:
            return ChangeReport()
        newest = parts[0]
        if newest.parts or (len(parts) == 1 and newest.cause == cause):
            return ChangeReport.on(newest)
        whole = Change(
            token=secrets.token_hex(8),
            client_id=newest.client_id,
            client_name=newest.client_name,
            cause=cause,
            cause_id=task_id,
            task_id=task_id,
            label=clip(label, 300),
            parts=[part.pk for part in reversed(parts)],
            roots=sorted({root for part in parts for root in part.roots}),
            note=" ".join(dict.fromkeys(part.note for part in parts if part.note)),
            flag=" ".join(dict.fromkeys(part.flag for part in parts if part.flag)),
            witnessed=all(part.witnessed for part in parts),
            ran_long=any(part.ran_long for part in parts),
            overlapped=any(part.overlapped for part in parts),
            kept_bytes=recorder.LEAST_KEPT_BYTES if any(part.kept_bytes for part in parts) else 0,
            steps=[],
        )
        files = standing.files_of(parts)
        whole.files, whole.more_files = files[: summary.MAX_FILES], len(files[summary.MAX_FILES :])
        whole.project, whole.summary = summary.project_and_summary([file["path"] for file in files], whole.roots)
        whole.save()
        return ChangeReport.on(whole)


async def close_overdue() -> None:
    """Close what could not be closed before. One whose folder is away waits, or all in it would pass for deleted."""
    for token in await pool(_closable):
        await finish(token)


def recover() -> None:
    """Close the checkpoints of the commands that the last server left. A task's stays open, since it may still run."""
    left = Checkpoint.objects.filter(cause=Cause.COMMAND)
    _overdue.update(left.values_list("token", flat=True))
    try:
        for point in left.filter(witnessed=False).exclude(note__contains=CUT_SHORT):
            left.filter(pk=point.pk).update(note=f"{CUT_SHORT} {point.note}".strip())
    except DatabaseError as error:
        logger.warning("The checkpoints that the last server left could not be marked as cut short: %s", error)
    for folder in (data_folder.path() / testimony.FOLDER).glob("*"):
        if folder.name not in _overdue:
            trees.remove(str(folder))
    close_overdue_now()


def close_overdue_now() -> None:
    """Do as `close_overdue` in this thread, which must hold no lock of the journal or of a root."""
    for token in _closable():
        scans = _Scans()
        try:
            while not _try_to_close(token, scans):
                pass
            _overdue.discard(token)
        except _FAILURES as error:
            logger.error("A checkpoint could not be closed. %s", failures.explain(error).message)


def project_of(workdir: str, root: str) -> str:
    """Give the repository that holds a folder, or else the first folder on the way to it from its root."""
    top = repository.top_of(workdir)
    if top:
        return max(str(top), root, key=len)
    if workdir == root:
        return root
    return os.path.join(root, os.path.relpath(workdir, root).partition(os.sep)[0])


def has_overdue() -> bool:
    return bool(_overdue)


def has_ended(point: Checkpoint) -> bool:
    """Tell whether an open checkpoint's command is over. Any process can ask, and it needs no room on the disk."""
    if point.token in _overdue:
        return True
    mark = Process.objects.filter(pk=int(point.cause_id)).values_list("mark", flat=True).first()
    return bool(mark and not processes.find(mark))


def writable_roots(client_id: int | None = None) -> list[str]:
    """List the roots that this client's commands, or anyone's, can write in."""
    caller = None if client_id is None else clients.active().get(client_id)
    path_access = PathAccess(caller)
    given = [root.real for root in path_access.roots]
    # A root inside one of the client's is within its reach too.
    others = [root for root in path_access.every_root if root.real not in given]
    reached = path_access.roots + [root for root in others if any(is_inside(root.real, top) for top in given)]
    return sorted({root.real for root in reached if root.allows_commands and not path_access.hides_root(root)})


def obstacle(top: str) -> str:
    """Say why a folder cannot be scanned at all, if it cannot."""
    if not os.path.isdir(top) or os.path.realpath(top) != top:
        return "The folder is gone"
    if top != encodable(top) or PathAccess(None).hides(top, True):
        return "It is protected"
    return ""


class _Scans:
    """Runs the scans of one begin or finish in slices. The last is longer, or a busy tree would never be done."""

    def __init__(self) -> None:
        self._caught_up: set[str] = set()
        self._deadline = time.monotonic() + FIRST_SNAPSHOT_SECONDS

    @contextmanager
    def before_work(self, tops: list[str]) -> Iterator[dict[str, ScanResult] | None]:
        """Scan some folders, and hold their locks for the body. Give None if another slice is needed."""
        journal.recover_if_idle()
        with locks.roots_of(tops, max(self._deadline - time.monotonic(), NET_SECONDS)):
            yield self._scan_all(tops)

    def _scan_all(self, tops: list[str]) -> dict[str, ScanResult] | None:
        results = {}
        for top in tops:
            result = results[top] = self.next(top, begins=True)
            if result.status == ScanStatus.FAILED:
                raise _cannot_keep(_scan_failure(top, result))
            if result.status == ScanStatus.SCANNING and time.monotonic() > self._deadline:
                cause = f"It was not started, since undo is still taking its copy of {clip(top, 300)}."
                raise BridgeError("busy", cause, "Try again.", retryable=True, status=503)
            if _is_unfinished(result):
                return None
        return results

    def next(self, top: str, *, begins: bool, wanted: list[str] | None = None) -> ScanResult:
        seconds = scanner.WHOLE_SECONDS if top in self._caught_up else scanner.SLICE_SECONDS
        result = scanner.scan(top, begins=begins, seconds=seconds, wanted=wanted or ())
        if result.status == ScanStatus.CAUGHT_UP:
            self._caught_up.add(top)
        return result


def _is_unfinished(result: ScanResult) -> bool:
    return result.status in (ScanStatus.SCANNING, ScanStatus.CAUGHT_UP)


def _cannot_keep(why: str) -> BridgeError:
    cause = f"It was not started, since it could not be undone. {why}"
    remedy = f"The owner can free some disk space, or see `{program.NAME} doctor`. Then try again."
    return BridgeError("storage_failed", cause, remedy, retryable=True, status=503)


def _scan_failure(top: str, result: ScanResult) -> str:
    return f"{clip(top, 300)} could not be scanned: {result.failure[:1].lower()}{result.failure[1:]}."


def _closable() -> list[str]:
    tokens = list(_overdue)
    if not tokens:
        return []
    roots = dict(Checkpoint.objects.filter(token__in=tokens, witnessed=False).values_list("token", "roots"))
    return [token for token in tokens if not _away(roots.get(token, []))]


def _away(tops: list[str]) -> list[str]:
    """List the folders that are gone, other than those that the work itself may have removed from another."""
    outermost = [top for top in tops if not any(is_inside(os.path.dirname(top), other) for other in tops)]
    return [top for top in outermost if not os.path.isdir(top)]


def _try_to_open(
    point: Checkpoint, folder: str | None, git_folders: Mapping[str, str], scans: _Scans
) -> OpenedCheckpoint | None:
    if folder is None:
        tops = writable_roots(point.client_id)
    else:
        folder = os.path.realpath(folder)
        tops = sorted({folder, *(root for root in writable_roots() if is_inside(root, folder))})
    obstacles = _to_scan(tops, git_folders)
    point.git_folders = sorted(git_folders.keys() & obstacles)
    notes = [
        f"{clip(top, 300)} is not covered, so changes there cannot be undone: {why.lower()}."
        for top, why in obstacles.items()
        if why
    ]
    if len(notes) > _MAX_NAMED_ROOTS:
        notes[_MAX_NAMED_ROOTS:] = [f"The same holds for {len(notes) - _MAX_NAMED_ROOTS} more roots."]
    with scans.before_work([top for top, why in obstacles.items() if not why]) as results:
        if results is None:
            return None
        if gaps := gap_question.unaccepted(results, git_folders):
            raise gap_question.NeedsAYes(gaps)
        point.roots = list(results)
        point.note = " ".join([point.note, *notes]).strip()
        point.last_change = scanner.last_change()
        point.save()
        if not retention.has_room_for_history():
            return OpenedCheckpoint(point.token)
        repositories = [path for result in results.values() for path in result.repositories]
        return OpenedCheckpoint(point.token, frozenset(repositories))


def _try_to_list_gaps(client_id: int | None, git_folders: Mapping[str, str], scans: _Scans) -> list[RootGaps] | None:
    obstacles = _to_scan(writable_roots(client_id), git_folders)
    with scans.before_work([top for top, why in obstacles.items() if not why]) as results:
        return None if results is None else gap_question.unaccepted(results, git_folders)


def _to_scan(roots: list[str], git_folders: Mapping[str, str]) -> dict[str, str]:
    """Give these roots and the git folders outside them, each with what keeps it from being scanned, if anything."""
    obstacles = {root: obstacle(root) for root in roots}
    for folder in sorted(git_folders):
        if not any(is_inside(folder, top) for top in obstacles):
            is_bare = not repository.dot_git_of(folder)
            obstacles[folder] = "It is a bare repository outside the roots" if is_bare else obstacle(folder)
    return obstacles


def _open_witnessed(point: Checkpoint) -> OpenedCheckpoint:
    """The witness needs no scan. The root of its project gets one as a safety net, if that can be had at once."""
    roots = writable_roots(point.client_id)
    point.git_folders = [each for each in point.git_folders if not any(is_inside(each, root) for root in roots)]
    top = deepest_holder(point.project, roots, "")
    point.roots = []
    with ExitStack() as held:
        if top and not obstacle(top) and _scan_as_a_net(top, held, begins=True):
            point.roots = [top]
        point.last_change = scanner.last_change()
        point.save()
    return OpenedCheckpoint(point.token)


def _scan_as_a_net(top: str, held: ExitStack, *, begins: bool) -> bool:
    """Scan a root under its lock, which `held` keeps, and tell whether that worked."""
    try:
        journal.recover_if_idle()
        held.enter_context(locks.roots_of([top], NET_SECONDS))
        return scanner.scan(top, begins=begins, seconds=NET_SECONDS, quick=True).status == ScanStatus.READY
    except _FAILURES as error:
        logger.info("A command has no safety net in %s. %s", top, failures.explain(error).cause)
        return False


def _try_to_close(token: str, scans: _Scans) -> ChangeReport | None:
    with _closing(token):
        point = Checkpoint.objects.filter(token=token).first()
        if point is None:
            return ChangeReport.on(Change.objects.filter(token=token).first())
        if point.witnessed:
            with ExitStack() as held:
                has_a_net = all(not obstacle(top) and _scan_as_a_net(top, held, begins=False) for top in point.roots)
            return outcome.record_witnessed(point, has_a_net=has_a_net)
        if away := _away(point.roots):
            raise BridgeError("root_missing", f"The folder {clip(away[0], 300)} is gone.")
        journal.recover_if_idle()
        with locks.roots_of(point.roots):
            written, results = scanned_steps.written_by_the_bridge(point), {}
            for top in point.roots:
                result = results[top] = scans.next(top, begins=False, wanted=sorted({step.path for step in written}))
                if result.status == ScanStatus.FAILED:
                    raise BridgeError("storage_failed", _scan_failure(top, result))
                if _is_unfinished(result):
                    return None
            return outcome.record_scanned(point, written, results, is_late=token in _overdue)


def _closing(token: str) -> threading.Lock:
    """Give the lock that keeps two threads from closing one checkpoint."""
    return _closers.setdefault(token, threading.Lock())


def _drop(token: str) -> None:
    if Checkpoint.objects.filter(token=token).delete()[0]:
        outcome.let_go(token, [])
