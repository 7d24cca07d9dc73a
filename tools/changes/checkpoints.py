"""Checkpoints: what changes in some folders between `begin` and `finish` becomes one change on the timeline.

Each folder is scanned at every begin and finish, under the journal's lock, and each scan tells all the checkpoints that
are open there. A scan cannot tell who wrote. Only what patches and undos wrote meanwhile is known, and is left out.
A task has several changes, which `sum_up_task` joins into one when it is over.
"""

import asyncio
import json
import logging
import os
import secrets
import sqlite3
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.db import DatabaseError, transaction

from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import data_folder, failures
from tools.access.paths import PathAccess
from tools.changes import journal, recorder, states, store, summary, timeline
from tools.changes.states import PathState, Step
from tools.fs.paths import deepest_holder, is_inside
from tools.git import repository
from tools.models import Change
from tools.models.changes import Cause, Checkpoint
from tools.scanner import scanner
from tools.scanner.protocol import ScanResult, ScanStatus

logger = logging.getLogger(__name__)

MAX_STORED_NAMES = 200
FIRST_SNAPSHOT_SECONDS = 15
PAUSE_SECONDS = 0.06
"""Between two slices, this lets another process, which polls for the lock, have it."""
CUT_SHORT = "The bridge died while this ran, so it holds all that changed until the next start, by whatever hand."

_MAX_NAMED_ROOTS = 5
_FAILURES = (BridgeError, DatabaseError, sqlite3.Error, OSError)
_unopened: dict[str, str] = {}
"""Why nothing is covered, for each checkpoint that could not even be stored."""
_overdue: set[str] = set()
"""The checkpoints whose work has ended, but that could not be closed yet."""


@dataclass(frozen=True)
class OpenedCheckpoint:
    id: str
    repositories: frozenset[str] = frozenset()
    """The `.git` folders whose whole history undo can bring back."""


@dataclass(frozen=True)
class ChangeReport:
    change_id: str | None = None
    files: list[dict[str, str]] = field(default_factory=list)
    """The first few, each with its `path` and `action`."""
    note: str = ""
    """Tells of further files, of an overlap, and of whatever is not covered."""

    def as_reply(self) -> dict[str, Any]:
        if not self.change_id:
            return {}
        return {"change_id": self.change_id, "files": self.files}


async def begin(
    client_id: int | None,
    client_name: str,
    cause: str,
    cause_id: str,
    label: str,
    folder: str | None = None,
    *,
    git_folders: Iterable[str] = (),
    task_id: str = "",
) -> OpenedCheckpoint:
    """Open a checkpoint on one folder, or else on all of the client's writable roots. It survives a kill.

    `git_folders` are further folders that the work may write: those of a worktree, or of a root below the top of its
    repository. A folder that cannot be covered is no reason to refuse: `finish` says so.
    """
    token = secrets.token_hex(8)
    deadline = time.monotonic() + FIRST_SNAPSHOT_SECONDS
    point = Checkpoint(
        token=token,
        client_id=client_id,
        client_name=clip(client_name, 64),
        cause=Cause(cause),
        cause_id=clip(cause_id, 64),
        task_id=task_id,
        label=clip(label, 300),
        git_folders=sorted(set(git_folders)),
    )
    scans = _Scans()
    try:
        if _overdue:
            await close_overdue()
        while True:
            is_late = time.monotonic() > deadline
            opened = await journal.pool(_try_to_open, point, folder, scans, is_late)
            if opened:
                return opened
            await asyncio.sleep(PAUSE_SECONDS)
    except _FAILURES as error:
        cause = failures.explain(error).cause
        logger.error("A checkpoint could not be opened. %s", cause)
        _unopened[token] = f"What this changed is not covered, and cannot be undone. {cause}"
        return OpenedCheckpoint(token)


async def finish(checkpoint_id: str) -> ChangeReport:
    """Close a checkpoint, and record what changed, if anything did. Asking again gives the same change."""
    if note := _unopened.pop(checkpoint_id, ""):
        return ChangeReport(note=note)
    scans = _Scans()
    try:
        while True:
            report = await journal.pool(_try_to_close, checkpoint_id, scans)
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
    _unopened.pop(checkpoint_id, None)
    try:
        await journal.pool(_drop, checkpoint_id)
    except _FAILURES as error:
        logger.warning("A checkpoint could not be dropped, and is left to retention. %s", failures.explain(error).cause)


def sum_up_task(task_id: str, cause: Cause, label: str) -> ChangeReport:
    """Record a change whose parts are the task's changes, once the task is over. Asking again gives the same one."""
    with journal.locked():
        parts = list(Change.objects.filter(task_id=task_id))
        if not parts:
            return ChangeReport()
        newest = parts[0]
        if newest.parts or (len(parts) == 1 and newest.cause == cause):
            return _report_on(newest)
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
            overlapped=any(part.overlapped for part in parts),
            kept_bytes=recorder.LEAST_KEPT_BYTES if any(part.kept_bytes for part in parts) else 0,
            steps=[],
        )
        files = summary.files(step for part in parts for step in timeline.steps_of(part))
        whole.files, whole.more_files = files[: summary.MAX_FILES], len(files[summary.MAX_FILES :])
        whole.project, whole.summary = summary.project_and_summary([file["path"] for file in files], whole.roots)
        whole.save()
        return _report_on(whole)


async def close_overdue() -> None:
    """Close what could not be closed before. One whose folder is away waits, or all in it would pass for deleted."""
    for token in await journal.pool(_closable):
        await finish(token)


def recover() -> None:
    """Close the checkpoints of the commands that the last server left. A task's stays open, since it may still run."""
    left = Checkpoint.objects.filter(cause=Cause.COMMAND)
    _overdue.update(left.values_list("token", flat=True))
    try:
        for point in left.exclude(note__contains=CUT_SHORT):
            left.filter(pk=point.pk).update(note=f"{CUT_SHORT} {point.note}".strip())
    except DatabaseError as error:
        logger.warning("The checkpoints that the last server left could not be marked as cut short: %s", error)
    for token in _closable():
        scans = _Scans()
        try:
            while not _try_to_close(token, scans):
                pass
            _overdue.discard(token)
        except _FAILURES as error:
            logger.error("A checkpoint could not be closed. %s", failures.explain(error).message)


def has_overdue() -> bool:
    return bool(_overdue)


def writable_roots(client_id: int | None = None) -> list[str]:
    """List the roots that this client's commands, or anyone's, can write in."""
    caller = None if client_id is None else clients.active().get(client_id)
    path_access = PathAccess(caller)
    given = [root.real for root in path_access.roots]
    # A root inside one of the client's is within its reach too.
    reached = [root for root in path_access.every_root if any(is_inside(root.real, top) for top in given)]
    return sorted({root.real for root in reached if root.allows_commands and not path_access.hides(root.real, True)})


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

    def next(self, top: str, *, begins: bool, wanted: list[str] | None = None) -> ScanResult:
        seconds = scanner.WHOLE_SECONDS if top in self._caught_up else scanner.SLICE_SECONDS
        result = scanner.scan(top, begins=begins, seconds=seconds, wanted=wanted or ())
        if result.status == ScanStatus.CAUGHT_UP:
            self._caught_up.add(top)
        return result


def _is_unfinished(result: ScanResult) -> bool:
    return result.status in (ScanStatus.SCANNING, ScanStatus.CAUGHT_UP)


def _why(result: ScanResult) -> str:
    if result.status == ScanStatus.TOO_LARGE:
        return "it is too large for checkpoints"
    if _is_unfinished(result):
        return "its first snapshot is still being taken"
    return result.failure[:1].lower() + result.failure[1:]


def _try_to_open(point: Checkpoint, folder: str | None, scans: _Scans, is_late: bool) -> OpenedCheckpoint | None:
    if folder is None:
        tops = writable_roots(point.client_id)
    else:
        folder = os.path.realpath(folder)
        tops = sorted({folder, *(root for root in writable_roots() if is_inside(root, folder))})
    for git_folder in point.git_folders:
        if not any(is_inside(git_folder, top) for top in tops):
            tops.append(git_folder)
    point.git_folders = [git_folder for git_folder in point.git_folders if git_folder in tops]
    with journal.locked():
        results, notes = {}, []
        for top in tops:
            if top in point.git_folders and not repository.dot_git_of(top):
                why = "It is a bare repository outside the roots"
            else:
                why = obstacle(top)
            result = ScanResult(ScanStatus.FAILED, why) if why else scans.next(top, begins=True)
            if result.status == ScanStatus.READY:
                results[top] = result
            elif _is_unfinished(result) and not is_late:
                return None
            else:
                notes.append(f"{clip(top, 300)} is not covered, so changes there cannot be undone: {_why(result)}.")
        if len(notes) > _MAX_NAMED_ROOTS:
            notes[_MAX_NAMED_ROOTS:] = [f"The same holds for {len(notes) - _MAX_NAMED_ROOTS} more roots."]
        point.roots = list(results)
        point.note = " ".join(notes)
        point.last_change = scanner.last_change()
        point.save()
        if not timeline.has_room_for_history():
            return OpenedCheckpoint(point.token)
        repositories = [path for result in results.values() for path in result.repositories]
        return OpenedCheckpoint(point.token, frozenset(repositories))


def _try_to_close(token: str, scans: _Scans) -> ChangeReport | None:
    with journal.locked():
        point = Checkpoint.objects.filter(token=token).first()
        if point is None:
            return _report_on(Change.objects.filter(token=token).first())
        written, results = _written_meanwhile(point), {}
        for top in point.roots:
            result = results[top] = scans.next(top, begins=False, wanted=sorted({step.path for step in written}))
            if result.status == ScanStatus.FAILED:
                raise BridgeError("storage_failed", f"{clip(top, 300)} could not be scanned: {_why(result)}.")
            if _is_unfinished(result):
                return None
        change, note = _record(point, written, results)
        return _report_on(change, note)


def _report_on(change: Change | None, note: str | None = None) -> ChangeReport:
    if change is None:
        return ChangeReport(note=note or "")
    notes = []
    if change.more_files:
        notes.append(f"{change.more_files:,} more files are not listed.")
    if change.overlapped:
        notes.append("Something else ran there at the same time, and may have changed some of these.")
    if note is None:
        note = clip(change.note, 2000)
    notes += [note, change.flag]
    return ChangeReport(str(change.pk), change.files, " ".join(filter(None, notes)))


def _closable() -> list[str]:
    tokens = list(_overdue)
    if not tokens:
        return []
    roots = dict(Checkpoint.objects.filter(token__in=tokens).values_list("token", "roots"))
    return [token for token in tokens if all(map(os.path.isdir, roots.get(token, ())))]


def _drop(token: str) -> None:
    with journal.locked():
        if Checkpoint.objects.filter(token=token).delete()[0]:
            with store.opened(data_folder.folder()) as opened:
                opened.release(token)


def _written_meanwhile(point: Checkpoint) -> list[Step]:
    """List the steps of the patches and undos that came while a checkpoint was open."""
    later = Change.objects.filter(pk__gt=point.last_change, cause__in=[Cause.PATCH, Cause.UNDO])
    steps = (step for change in later.iterator() for step in timeline.steps_of(change))
    return [step for step in steps if any(is_inside(step.path, top) for top in point.roots)]


def _record(point: Checkpoint, written: list[Step], results: dict[str, ScanResult]) -> tuple[Change | None, str]:
    """Record the change, if there is one, and give it with a short note on what is not covered."""
    seen = []
    if point.roots:
        with store.opened(data_folder.folder()) as opened:
            rows = opened.sql("SELECT step FROM seen WHERE token = ?", [point.token])
            seen = [Step.from_json(json.loads(step)) for (step,) in rows]
    final = {path: states.from_json(state) for result in results.values() for path, state in result.states.items()}
    own = _without_mount_points(_own_steps(seen, written, final))
    overlapping = _overlapping(point, [step.path for step in own])
    if not (point.overlapped or overlapping):  # Another change may hold one leg of a round trip.
        own = _without_round_trips(own)
    lost_paths = {step.path for step in own if step.obstacle}
    steps = [step for step in own if step.path not in lost_paths]
    lost = [step for step in own if step.obstacle and not _is_cache(step.path)]
    if not steps and not any(map(_is_a_loss, lost)):
        point.delete()
        _hold_only(point.token, [], was_told=bool(seen))
        return None, _note(point, lost, results, summary.MAX_NAMES, name_ignored=False)

    change = Change(token=point.token, roots=point.roots)
    for name in ("client_id", "client_name", "cause", "cause_id", "task_id", "label", "git_folders"):
        setattr(change, name, getattr(point, name))
    change.note = _note(point, lost, results, MAX_STORED_NAMES)
    with recorder.storing() as opened:
        opened.hold(point.token, states.kept_files(steps))
    with transaction.atomic():
        change.overlapped = bool(point.overlapped or overlapping or written)
        Checkpoint.objects.filter(pk__in=overlapping).update(overlapped=True)
        recorder.save(change, steps, named=sorted(lost_paths))
        Checkpoint.objects.filter(pk=point.pk).delete()
    _hold_only(point.token, steps, was_told=True)
    recorder.announce(change, sorted({step.path for step in own}))
    return change, _note(point, lost, results, summary.MAX_NAMES)


def _own_steps(seen: list[Step], written: list[Step], final: dict[str, PathState | None]) -> list[Step]:
    """Take what patches and undos wrote out of what the scans saw, and keep what must have happened between."""
    own = []
    marks = [step for step in seen if not step.before and not step.after]  # Each stands for one whole scan.
    for path, chain in states.by_path([*(step for step in seen if step.before or step.after), *written]).items():
        scanned = [step for step in chain if step.was_scanned]
        if path not in final:
            own += scanned
            continue
        top = deepest_holder(os.path.dirname(path), (mark.path for mark in marks), "")
        state = scanned[0].before if scanned else final[path]
        indexed = state  # What the scans last saw there.
        for step in sorted([*chain, *(mark for mark in marks if mark.path == top)], key=lambda step: step.order):
            if step.was_scanned and step.path == path:
                indexed = step.after
            if step.was_scanned:
                order, reached, left = step.order, indexed, indexed
            else:  # What a patch found there came about just before it.
                order, reached, left = (step.order[0] - 1, sys.maxsize), step.before, step.after
            if not states.same(state, reached):
                own.append(Step(order, path, state, reached))
            state = left
    return own


def _without_round_trips(steps: list[Step]) -> list[Step]:
    """Leave out each path that ended as it began, with nobody else's write between, such as a temporary file."""
    kept = []
    for chain in states.by_path(steps).values():
        starts = [step.before for step in (*chain[1:], chain[0])]
        if not all(states.same(step.after, start) for step, start in zip(chain, starts, strict=True)):
            kept += chain
    return kept


def _without_mount_points(steps: list[Step]) -> list[Step]:
    """Leave out the empty folder of hooks that the sandbox makes in a repository that lacks one, to mount it."""
    paths, parents = {step.path for step in steps}, {os.path.dirname(step.path) for step in steps}
    made = {step.path for step in steps if step.before is None and summary.is_folder(step.after)} - parents
    ending = os.path.join(os.sep, ".git", "hooks")
    hooks = {path for path in made if path.endswith(ending) and os.path.dirname(path) not in paths}
    return [step for step in steps if step.path not in hooks]


def _is_cache(path: str) -> bool:
    return os.path.basename(path) == "__pycache__"


def _is_a_loss(step: Step) -> bool:
    """Tell whether something that is not covered is worth a change of its own. Activity in an ignored folder is not."""
    state = step.after or step.before
    if state is None or step.obstacle == states.SPECIAL:
        return False
    return step.after is None or not state.is_skipped_folder


def _note(
    point: Checkpoint, lost: list[Step], results: dict[str, ScanResult], most: int, name_ignored: bool = True
) -> str:
    notes = [point.note, summary.not_covered(lost, point.roots, most)]
    grown = [top for top, result in results.items() if result.status == ScanStatus.TOO_LARGE]
    if grown:
        notes.append(f"{summary.names(grown)} grew too large for checkpoints, so not all that is new is covered.")
    named = {step.path for step in lost}
    ignored = [path for result in results.values() for path in result.ignored]
    ignored = [path for path in ignored if path not in named and not _is_cache(path)]
    if name_ignored and ignored:
        notes.append(f"Ignored folders are not covered: {summary.names(ignored, point.roots, most)}.")
    return " ".join(filter(None, notes))


def _overlapping(point: Checkpoint, paths: list[str]) -> list[int]:
    """List the other checkpoints that are open where these paths are."""
    others = Checkpoint.objects.exclude(pk=point.pk).values_list("pk", "roots")
    return [pk for pk, tops in others if any(is_inside(path, top) for top in tops for path in paths)]


def _hold_only(token: str, steps: list[Step], *, was_told: bool) -> None:
    """Let go of all that the scans kept for a checkpoint, but for what these steps name."""
    if not was_told:
        return
    try:
        with store.opened(data_folder.folder()) as opened:
            opened.release(token)
            opened.hold(token, states.kept_files(steps))
    except (OSError, sqlite3.Error) as error:
        logger.warning("The spare data of a checkpoint is left to retention: %s", error)
