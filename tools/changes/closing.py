"""Turning what the scans told a checkpoint into a change."""

import json
import os
import sqlite3
import sys
from contextlib import suppress

from django.db import transaction

from hermesbridge.storage import data_folder
from tools.changes import describing, recording, states, store
from tools.changes.states import State, Step
from tools.fs.paths import is_inside
from tools.models import Change
from tools.models.changes import Cause, Checkpoint
from tools.scanner.protocol import ScanResult, ScanStatus

MAX_STORED_NAMES = 200


def written_meanwhile(point: Checkpoint) -> list[Step]:
    """List the steps of the patches and undos that came while a checkpoint was open."""
    later = Change.objects.defer("diff").filter(pk__gt=point.last_change, cause__in=[Cause.PATCH, Cause.UNDO])
    steps = (step for change in later.iterator() for step in recording.steps_of(change))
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
        return None, _note(point, lost, answers, describing.MAX_NAMES, name_ignored=False)

    change = Change(token=point.token, roots=point.roots)
    for name in ("client_id", "client_name", "cause", "cause_id", "task_id", "label", "git_folders"):
        setattr(change, name, getattr(point, name))
    change.note = _note(point, lost, answers, MAX_STORED_NAMES)
    with recording.storing() as opened:
        opened.hold(point.token, states.kept_files(steps))
    with transaction.atomic():
        change.overlapped = bool(point.overlapped or overlapping or written)
        Checkpoint.objects.filter(pk__in=overlapping).update(overlapped=True)
        recording.save(change, steps, named=sorted(lost_paths))
        Checkpoint.objects.filter(pk=point.pk).delete()
    _hold_only(point.token, steps, was_told=True)
    recording.announce(change, sorted({step.path for step in own}))
    return change, _note(point, lost, answers, describing.MAX_NAMES)


def _own_steps(seen: list[Step], written: list[Step], final: dict[str, State | None]) -> list[Step]:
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
    made = {step.path for step in steps if step.before is None and describing.is_folder(step.after)} - parents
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
    notes = [point.note, describing.not_covered(lost, point.roots, most)]
    if grown := [top for top, answer in answers.items() if answer.status == ScanStatus.TOO_LARGE]:
        notes.append(f"{describing.names(grown)} grew too large for checkpoints, so not all that is new is covered.")
    named = {step.path for step in lost}
    ignored = [path for answer in answers.values() for path in answer.ignored]
    if name_ignored and (ignored := [path for path in ignored if path not in named and not _is_cache(path)]):
        notes.append(f"Ignored folders are not covered: {describing.names(ignored, point.roots, most)}.")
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
