"""Turning what the scans told a checkpoint into a change.

Checkpoints: what changes in some folders between `begin` and `finish` becomes one change on the timeline.

Each folder is scanned at every begin and finish, under the journal's lock, and each scan tells all the checkpoints that
are open there. A scan cannot tell who wrote. Only what patches and undos wrote meanwhile is known, and is left out.

The one change that stands for all that a task changed.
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
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.db import DatabaseError, transaction

from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import data_folder, failures
from tools.access.paths import PathAccess
from tools.changes import journal, states, store, summary, timeline
from tools.changes.states import PathState, Step
from tools.fs.paths import is_inside
from tools.git import repository
from tools.models import Change
from tools.models.changes import Cause, Checkpoint
from tools.scanner import scanner
from tools.scanner.protocol import ScanResult, ScanStatus

MAX_STORED_NAMES = 200


def written_meanwhile(point: Checkpoint) -> list[Step]:
    """List the steps of the patches and undos that came while a checkpoint was open."""
    later = Change.objects.defer("diff").filter(pk__gt=point.last_change, cause__in=[Cause.PATCH, Cause.UNDO])
    steps = (step for change in later.iterator() for step in timeline.steps_of(change))
    return [step for step in steps if any(is_inside(step.path, top) for top in point.roots)]


def close(point: Checkpoint, written: list[Step], answers: dict[str, ScanResult]) -> tuple[Change | None, str]:
    """Record the change, if there is one, and give it with a short note on what is not covered."""
    seen = []
    if point.roots:
        with store.opened(data_folder.folder()) as opened:
            rows = opened.sql("SELECT step FROM seen WHERE token = ?", [point.token])
            seen = [Step.from_json(json.loads(step)) for (step,) in rows]
    final = {path: states.from_json(state) for answer in answers.values() for path, state in answer.states.items()}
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
        return None, _note(point, lost, answers, summary.MAX_NAMES, name_ignored=False)

    change = Change(token=point.token, roots=point.roots)
    for name in ("client_id", "client_name", "cause", "cause_id", "task_id", "label", "git_folders"):
        setattr(change, name, getattr(point, name))
    change.note = _note(point, lost, answers, MAX_STORED_NAMES)
    with timeline.storing() as opened:
        opened.hold(point.token, states.kept_files(steps))
    with transaction.atomic():
        change.overlapped = bool(point.overlapped or overlapping or written)
        Checkpoint.objects.filter(pk__in=overlapping).update(overlapped=True)
        timeline.save(change, steps, named=sorted(lost_paths))
        Checkpoint.objects.filter(pk=point.pk).delete()
    _hold_only(point.token, steps, was_told=True)
    timeline.announce(change, sorted({step.path for step in own}))
    return change, _note(point, lost, answers, summary.MAX_NAMES)


def _own_steps(seen: list[Step], written: list[Step], final: dict[str, PathState | None]) -> list[Step]:
    """Take what patches and undos wrote out of what the scans saw, and keep what must have happened between."""
    own, marks = [], [step for step in seen if not step.before and not step.after]
    for path, chain in states.by_path([*(step for step in seen if step.before or step.after), *written]).items():
        scanned = [step for step in chain if step.was_scanned]
        if path not in final:
            own += scanned
            continue
        top = max((mark.path for mark in marks if is_inside(os.path.dirname(path), mark.path)), key=len, default="")
        state = indexed = scanned[0].before if scanned else final[path]
        for step in sorted([*chain, *(mark for mark in marks if mark.path == top)], key=lambda step: step.order):
            if step.was_scanned and step.path == path:
                indexed = step.after
            reached = indexed if step.was_scanned else step.before
            if not states.same(state, reached):
                order = step.order if step.was_scanned else (step.order[0] - 1, sys.maxsize)
                own.append(Step(order, path, state, reached))
            state = indexed if step.was_scanned else step.after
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
    point: Checkpoint, lost: list[Step], answers: dict[str, ScanResult], most: int, name_ignored: bool = True
) -> str:
    notes = [point.note, summary.not_covered(lost, point.roots, most)]
    if grown := [top for top, answer in answers.items() if answer.status == ScanStatus.TOO_LARGE]:
        notes.append(f"{summary.names(grown)} grew too large for checkpoints, so not all that is new is covered.")
    named = {step.path for step in lost}
    ignored = [path for answer in answers.values() for path in answer.ignored]
    if name_ignored and (ignored := [path for path in ignored if path not in named and not _is_cache(path)]):
        notes.append(f"Ignored folders are not covered: {summary.names(ignored, point.roots, most)}.")
    return " ".join(filter(None, notes))


def _overlapping(point: Checkpoint, paths: list[str]) -> list[int]:
    """List the other checkpoints that are open where these paths are."""
    others = Checkpoint.objects.exclude(pk=point.pk).values_list("pk", "roots")
    return [pk for pk, tops in others if any(is_inside(path, top) for top in tops for path in paths)]


def _hold_only(token: str, steps: list[Step], *, was_told: bool) -> None:
    if was_told:
        with suppress(OSError, sqlite3.Error), store.opened(data_folder.folder()) as opened:  # Retention tries again.
            opened.release(token)
            opened.hold(token, states.kept_files(steps))


logger = logging.getLogger(__name__)

FIRST_SNAPSHOT_SECONDS = 15
PAUSE_SECONDS = 0.06
"""Between two slices, this lets another process, which polls for the lock, have it."""
CUT_SHORT = "The bridge died while this ran, so it holds all that changed until the next start, by whatever hand."

_FAILURES = (BridgeError, DatabaseError, sqlite3.Error, OSError)

_unopened: dict[str, str] = {}
"""Why nothing is covered, for each checkpoint that could not even be stored."""
_overdue: set[str] = set()
"""The checkpoints whose work has ended, but that could not be closed yet."""


@dataclass(frozen=True)
class OpenedCheckpoint:
    id: str
    repositories: frozenset[str] = frozenset()
    """These are the `.git` folders whose whole history undo can bring back."""


@dataclass(frozen=True)
class ChangeReport:
    change_id: str | None = None
    files: list[dict[str, str]] = field(default_factory=list)
    """These are the first few, each with its `path` and `action`."""
    note: str = ""
    """This tells of further files, of an overlap, and of whatever is not covered."""

    def as_reply(self) -> dict[str, Any]:
        return {"change_id": self.change_id, "files": self.files} if self.change_id else {}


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
    token, deadline = secrets.token_hex(8), time.monotonic() + FIRST_SNAPSHOT_SECONDS
    point = Checkpoint(token=token, client_id=client_id, client_name=clip(client_name, 64), cause=Cause(cause))
    point.cause_id, point.task_id, point.label = clip(cause_id, 64), task_id, clip(label, 300)
    point.git_folders, scans = sorted(set(git_folders)), _Scans()
    try:
        if _overdue:
            await close_overdue()
        while not (begun := await journal.pool(_try_to_open, point, folder, scans, time.monotonic() > deadline)):
            await asyncio.sleep(PAUSE_SECONDS)
    except _FAILURES as error:
        _unopened[token] = f"What this changed is not covered, and cannot be undone. {failures.explain(error).cause}"
        return OpenedCheckpoint(token)
    return begun


async def finish(checkpoint_id: str) -> ChangeReport:
    """Close a checkpoint, and record what changed, if anything did. Asking again gives the same change."""
    if note := _unopened.pop(checkpoint_id, ""):
        return ChangeReport(note=note)
    scans = _Scans()
    try:
        while not (finished := await journal.pool(_try_to_close, checkpoint_id, scans)):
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
    return finished


async def discard(checkpoint_id: str) -> None:
    """Close a checkpoint whose work never started, and record nothing."""
    _unopened.pop(checkpoint_id, None)
    with suppress(*_FAILURES):  # Retention then removes it.
        await journal.pool(_drop, checkpoint_id)


async def close_overdue() -> None:
    """Close what could not be closed before. One whose folder is away waits, or all in it would pass for deleted."""
    for token in await journal.pool(_closable):
        await finish(token)


def recover() -> None:
    """Close the checkpoints of the commands that the last server left. A task's stays open, since it may still run."""
    left = Checkpoint.objects.filter(cause=Cause.COMMAND)
    _overdue.update(left.values_list("token", flat=True))
    with suppress(DatabaseError):
        for point in left.exclude(note__contains=CUT_SHORT):
            left.filter(pk=point.pk).update(note=f"{CUT_SHORT} {point.note}".strip())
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


class _Scans:
    """This runs the scans of one begin or finish in slices. The last is longer, or a busy tree would never be done."""

    def __init__(self) -> None:
        self._caught_up: set[str] = set()

    def next(self, top: str, *, begins: bool, wanted: list[str] | None = None) -> ScanResult:
        seconds = scanner.WHOLE_SECONDS if top in self._caught_up else scanner.SLICE_SECONDS
        answer = scanner.scan(top, begins=begins, seconds=seconds, wanted=wanted or ())
        if answer.status == ScanStatus.CAUGHT_UP:
            self._caught_up.add(top)
        return answer


def _is_unfinished(answer: ScanResult) -> bool:
    return answer.status in (ScanStatus.SCANNING, ScanStatus.CAUGHT_UP)


def _try_to_open(point: Checkpoint, folder: str | None, scans: _Scans, is_late: bool) -> OpenedCheckpoint | None:
    if folder is None:
        tops = writable_roots(point.client_id)
    else:
        folder = os.path.realpath(folder)
        tops = sorted({folder, *(root for root in writable_roots() if is_inside(root, folder))})
    for git_folder in point.git_folders:
        tops += [] if any(is_inside(git_folder, top) for top in tops) else [git_folder]
    point.git_folders = [git_folder for git_folder in point.git_folders if git_folder in tops]
    with journal.locked():
        answers, notes = {}, []
        for top in tops:
            is_bare = top in point.git_folders and not repository.dot_git_of(top)
            why = "It is a bare repository outside the roots" if is_bare else obstacle(top)
            answer = ScanResult(ScanStatus.FAILED, why) if why else scans.next(top, begins=True)
            if answer.status == ScanStatus.READY:
                answers[top] = answer
            elif _is_unfinished(answer) and not is_late:
                return None
            else:
                notes.append(f"{clip(top, 300)} is not covered, so changes there cannot be undone: {_why(answer)}.")
        point.roots, point.note, point.last_change = list(answers), " ".join(notes[:5]), scanner.last_change()
        point.note += f" The same holds for {len(notes) - 5} more roots." if len(notes) > 5 else ""
        point.save()
        repositories = [path for answer in answers.values() for path in answer.repositories]
        return OpenedCheckpoint(point.token, frozenset(repositories if timeline.has_room_for_history() else ()))


def obstacle(top: str) -> str:
    """Say why a folder cannot be scanned at all, if it cannot."""
    if not os.path.isdir(top) or os.path.realpath(top) != top:
        return "The folder is gone"
    return "It is protected" if top != encodable(top) or PathAccess(None).hides(top, True) else ""


def _why(answer: ScanResult) -> str:
    if answer.status == ScanStatus.TOO_LARGE:
        return "it is too large for checkpoints"
    if _is_unfinished(answer):
        return "its first snapshot is still being taken"
    return answer.failure[:1].lower() + answer.failure[1:]


def _try_to_close(token: str, scans: _Scans) -> ChangeReport | None:
    with journal.locked():
        if not (point := Checkpoint.objects.filter(token=token).first()):
            return report_on(Change.objects.defer("diff").filter(token=token).first())
        written, answers = written_meanwhile(point), {}
        for top in point.roots:
            answer = answers[top] = scans.next(top, begins=False, wanted=sorted({step.path for step in written}))
            if answer.status == ScanStatus.FAILED:
                raise BridgeError("storage_failed", f"{clip(top, 300)} could not be scanned: {_why(answer)}.")
            if _is_unfinished(answer):
                return None
        change, note = close(point, written, answers)
        return report_on(change, note)


def report_on(change: Change | None, note: str | None = None) -> ChangeReport:
    if change is None:
        return ChangeReport(note=note or "")
    more = f"{change.more_files:,} more files are not listed." * bool(change.more_files)
    overlap = "Something else ran there at the same time, and may have changed some of these." * change.overlapped
    notes = (more, overlap, clip(change.note, 2000) if note is None else note, change.flag)
    return ChangeReport(str(change.pk), change.files, " ".join(filter(None, notes)))


def _closable() -> list[str]:
    if not (tokens := list(_overdue)):
        return []
    roots = dict(Checkpoint.objects.filter(token__in=tokens).values_list("token", "roots"))
    return [token for token in tokens if all(map(os.path.isdir, roots.get(token, ())))]


def _drop(token: str) -> None:
    with journal.locked():
        if Checkpoint.objects.filter(token=token).delete()[0]:
            with store.opened(data_folder.folder()) as opened:
                opened.release(token)


def sum_up_task(task_id: str, cause: Cause, label: str) -> ChangeReport:
    """Record a change whose parts are the task's changes, once the task is over. Asking again gives the same one."""
    with journal.locked():
        parts = list(Change.objects.defer("diff").filter(task_id=task_id))
        if not parts:
            return ChangeReport()
        newest = parts[0]
        if newest.parts or (len(parts) == 1 and newest.cause == cause):
            return report_on(newest)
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
            kept_bytes=timeline.LEAST_KEPT_BYTES if any(part.kept_bytes for part in parts) else 0,
            steps=[],
        )
        files = summary.files(step for part in parts for step in timeline.steps_of(part))
        whole.files, whole.more_files = files[: summary.MAX_FILES], len(files[summary.MAX_FILES :])
        whole.project, whole.summary = summary.project_and_summary([file["path"] for file in files], whole.roots)
        whole.save()
        return report_on(whole)
