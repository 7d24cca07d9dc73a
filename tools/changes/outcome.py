"""The outcome of a checkpoint: the change that is its own, and one of unknown cause for what else the scans found."""

import logging
import os
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from hermesbridge.lib.text import clip, encodable
from hermesbridge.storage import data_folder
from tools.access.paths import PathAccess
from tools.changes import (
    flags,
    git_rescue,
    recorder,
    scanned_steps,
    sqlite_files,
    states,
    store,
    summary,
    witnessed_steps,
)
from tools.changes.states import Step
from tools.fs.paths import deepest_holder, is_inside
from tools.git import repository
from tools.models import Change
from tools.models.changes import Cause, Checkpoint
from tools.scanner.protocol import ScanResult
from tools.witness import testimony

logger = logging.getLogger(__name__)

MAX_STORED_NAMES = 200
LONG = timedelta(minutes=1)
"""Work with no witness that ran for longer is likely to hold some of the owner's."""
WITNESS_DIED = "Its witness died, so some of its files may hold later work."
SHARED = (
    "Another program had these open for writing too, so only the owner can undo them, "
    "among the changes of unknown cause: {}."
)


@dataclass(frozen=True)
class ChangeReport:
    change_id: str | None = None
    files: list[dict[str, str]] = field(default_factory=list)
    """The first few, each with its `path` and `action`."""
    note: str = ""
    """Tells of further files, of an overlap, and of whatever is not covered."""
    every_file: list[dict[str, str]] | None = None
    """All of them, if it was just recorded. Its note then leaves out how many more there are."""

    @classmethod
    def on(cls, change: Change | None, note: str | None = None, steps: Sequence[Step] = ()) -> "ChangeReport":
        if change is None:
            return cls(note=note or "")
        notes = []
        every_file = summary.files(steps) if change.more_files and steps and change.cause == Cause.COMMAND else None
        if change.more_files and not every_file:
            notes.append(f"{change.more_files:,} more files are not listed.")
        if change.overlapped and not change.witnessed:
            notes.append("Something else ran there at the same time, and may have changed some of these.")
        if note is None:
            note = clip(change.note, 2000)
        notes += [note, change.flag]
        return cls(str(change.pk), change.files, " ".join(filter(None, notes)), every_file)

    def as_reply(self, project: str) -> dict[str, Any]:
        if not self.change_id:
            return {}
        files = summary.by_folder(self.every_file or self.files, project)
        return {"change_id": self.change_id, "project": encodable(project), "files": files}


def record_witnessed(point: Checkpoint, *, has_a_net: bool) -> ChangeReport:
    seen = testimony.read(data_folder.path(), point.token, to_its_end=True)
    is_certain = not any(touch.is_open for touch in seen.touches.values())
    named = {touch.path for touch in seen.touches.values()}
    scanned = scanned_steps.seen_by(point)
    unclaimed = [step for step in scanned if has_a_net and step.path not in named]
    if unclaimed:
        named |= scanned_steps.witnessed_meanwhile(point) | seen.forgotten
        named |= {step.path for step in scanned_steps.written_by_the_bridge(point)}
        unclaimed = [step for step in unclaimed if step.path not in named]
    if unclaimed and seen.calls:
        flags.flag_unclaimed(point.cause_id, [step.path for step in states.net(unclaimed)])
    unclaimed = sqlite_files.without_traces_of_reading(scanned_steps.losses(unclaimed))
    witnessed = witnessed_steps.of(point, seen)
    own, shared = _own_and_shared(sqlite_files.without_traces_of_reading(witnessed), seen)

    roots = [*(root.real for root in PathAccess(None).every_root), *point.git_folders]
    folders = {os.path.dirname(step.path) for step in own}
    change = _change_for(point, sorted({deepest_holder(folder, roots, folder) for folder in folders}))
    change.witnessed, change.note = is_certain, point.note
    if not is_certain:
        change.note, change.ran_long = f"{change.note} {WITNESS_DIED}".strip(), True
    if own and point.git_folders:  # The root of its project gave the right to write there.
        change.roots = sorted({*change.roots, deepest_holder(point.project, roots, point.project)})
    if shared:
        flags.flag_unclaimed(point.cause_id, sorted({step.path for step in shared}))
        names = summary.names([file["path"] for file in summary.files(shared)])
        change.note = f"{change.note} {SHARED.format(names)}".strip()
    return _record(point, change, own, [*unclaimed, *shared], was_told=bool(scanned or witnessed))


def _own_and_shared(steps: list[Step], seen: testimony.Testimony) -> tuple[list[Step], list[Step]]:
    """Set apart the files that another program may have written, each with the rest of its database."""
    doubtful = {sqlite_files.main_file(touch.path) for touch in seen.touches.values() if touch.was_shared}
    own, shared = [], []
    for step in steps:
        if sqlite_files.main_file(step.path) in doubtful and not (step.obstacle or repository.dot_git_of(step.path)):
            shared.append(step)
        else:
            own.append(step)
    return own, shared


def record_scanned(
    point: Checkpoint, written: list[Step], results: dict[str, ScanResult], *, is_late: bool
) -> ChangeReport:
    """Record work that had no witness. `written` is what patches and undos wrote meanwhile."""
    scanned = scanned_steps.seen_by(point)
    final = {path: states.from_json(state) for result in results.values() for path, state in result.states.items()}
    steps = scanned_steps.without_mount_points(scanned_steps.unaccounted(scanned, written, final))
    if steps:
        witnessed = scanned_steps.witnessed_meanwhile(point)
        steps = scanned_steps.without_growing_logs([step for step in steps if step.path not in witnessed])
    if not (point.overlapped or _overlapping(point, steps)):  # Another change may hold one leg of a round trip.
        steps = scanned_steps.without_round_trips(steps)
    steps = sqlite_files.without_traces_of_reading(steps)
    steps += scanned_steps.unchanged_databases(steps, point.token)
    places = _places_of(point)
    own, others = [], []
    for step in steps:
        if not point.project or _lies_in(places, step):
            own.append(step)
        elif not step.obstacle:
            others.append(step)

    change = _change_for(point, point.roots)
    change.witnessed, change.note, change.overlapped = False, point.note, bool(written)
    change.ran_long = is_late or timezone.now() - point.at > LONG
    return _record(point, change, own, others, was_told=bool(scanned))


def _lies_in(places: list[str], step: Step) -> bool:
    return any(is_inside(step.path, place) for place in places)


def _places_of(point: Checkpoint) -> list[str]:
    """List where work with no witness counts as the writer: its project, with that project's git folder."""
    if not point.project:
        return list(point.roots)
    top = repository.top_of(point.project) if point.git_folders else None
    own = repository.common_folder(repository.git_folder(str(top))) if top else ""
    return [point.project, *(folder for folder in point.git_folders if folder == own)]


def _change_for(point: Checkpoint, roots: list[str]) -> Change:
    change = Change(token=point.token, roots=roots)
    for name in ("client_id", "client_name", "cause", "cause_id", "task_id", "label", "git_folders"):
        setattr(change, name, getattr(point, name))
    return change


def _record(point: Checkpoint, change: Change, own: list[Step], others: list[Step], *, was_told: bool) -> ChangeReport:
    """Close a checkpoint, and save its change if there is one. Nothing on record accounts for the `others`."""
    lost = [step for step in own if step.obstacle and step.obstacle != states.OVERWRITTEN]
    lost_paths = {step.path for step in lost}
    steps = [step for step in own if step.path not in lost_paths]
    is_a_change = bool(steps) or any(map(_is_a_loss, lost))
    notes = [change.note, summary.not_covered(lost, change.roots, summary.MAX_NAMES)]
    change.note = f"{change.note} {summary.not_covered(lost, change.roots, MAX_STORED_NAMES)}".strip()
    unknown = _unknown_change(point)
    if steps or others:
        with recorder.storing() as opened:
            steps, others = git_rescue.without_repacked(steps, opened), git_rescue.without_repacked(others, opened)
            steps += git_rescue.steps_for(steps, opened)
            opened.hold(change.token, states.kept_files(steps))
            opened.hold(unknown.token, states.kept_files(others))
    with transaction.atomic():
        if others:
            recorder.save(unknown, others)
        if is_a_change:
            overlapping = _overlapping(point, own)
            Checkpoint.objects.filter(pk__in=overlapping).update(overlapped=True)
            has_been_marked = Checkpoint.objects.filter(pk=point.pk, overlapped=True).exists()
            change.overlapped = change.overlapped or has_been_marked or bool(overlapping)
            recorder.save(change, steps, named=sorted(lost_paths))
        Checkpoint.objects.filter(pk=point.pk).delete()
    let_go(point.token, steps, holds_any=was_told)
    if others and not point.witnessed:
        notes.append(f"Files outside its project changed too. Only the owner can take that back, as {unknown}.")
    if is_a_change:
        recorder.announce(change, sorted({step.path for step in own}))
    return ChangeReport.on(change if is_a_change else None, " ".join(filter(None, notes)), steps)


def _unknown_change(point: Checkpoint) -> Change:
    return Change(
        token=f"{point.token}-others",
        cause=Cause.UNKNOWN,
        cause_id=point.cause_id,
        client_name=Cause.UNKNOWN,
        label=clip(f"while {point.client_name}'s {point.cause} {point.cause_id} ran", 300),
        roots=point.roots,
        witnessed=False,
    )


def _is_a_loss(step: Step) -> bool:
    """Tell whether something that is not covered is worth a change of its own. Activity in a skipped folder is not."""
    state = step.after or step.before
    if state is None or step.obstacle == states.SPECIAL:
        return False
    return step.after is None or not state.is_skipped_folder


def _overlapping(point: Checkpoint, steps: Sequence[Step]) -> list[int]:
    """List the other open checkpoints whose work may be mixed with these steps, or be half done beside them."""
    if not steps:
        return []
    found = []
    for other in Checkpoint.objects.exclude(pk=point.pk):
        if other.witnessed:
            is_there = bool(testimony.written_so_far(data_folder.path(), other.token)) and point.witnessed
        else:
            places = _places_of(other)
            is_there = any(_lies_in(places, step) for step in steps)
        if is_there:
            found.append(other.pk)
    return found


def let_go(token: str, steps: list[Step], *, holds_any: bool = True) -> None:
    """Let go of all that was kept for a closed checkpoint, but for what these steps name."""
    testimony.remove(data_folder.path(), token)
    if not holds_any:
        return
    try:
        with store.opened(data_folder.folder()) as opened:
            opened.release(token)
            opened.hold(token, states.kept_files(steps))
    except (OSError, sqlite3.Error) as error:
        logger.warning("The spare data of a checkpoint is left to retention: %s", error)
