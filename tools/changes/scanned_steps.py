"""The steps that scans saw while a checkpoint was open, less what is known to be the work of others."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator

from hermesbridge.storage import data_folder
from tools.changes import sqlite_files, states, store, summary, timeline
from tools.changes.states import PathState, Step
from tools.changes.store import MissingContent, Store
from tools.fs.paths import deepest_holder, is_inside
from tools.models import Change
from tools.models.changes import Cause, Checkpoint
from tools.witness import testimony

LARGE_LOG_BYTES = 1024**2


def seen_by(point: Checkpoint) -> list[Step]:
    if not point.roots:
        return []
    with store.opened(data_folder.folder()) as opened:
        rows = opened.sql("SELECT step FROM seen WHERE token = ?", [point.token])
        return [Step.from_json(json.loads(step)) for (step,) in rows]


def written_by_the_bridge(point: Checkpoint) -> list[Step]:
    """List the steps of the patches and undos that came while a checkpoint was open."""
    later = Change.objects.filter(pk__gt=point.last_change, cause__in=[Cause.PATCH, Cause.UNDO])
    steps = (step for change in later.iterator() for step in timeline.steps_of(change))
    return [step for step in steps if any(is_inside(step.path, top) for top in point.roots)]


def witnessed_meanwhile(point: Checkpoint) -> set[str]:
    """Give the paths that other commands were seen to write while a checkpoint was open."""
    paths: set[str] = set()
    # These come first, so that none is missed which is recorded just now.
    for token in Checkpoint.objects.filter(witnessed=True).exclude(pk=point.pk).values_list("token", flat=True):
        paths |= testimony.written_so_far(data_folder.path(), token)
    later = Change.objects.filter(pk__gt=point.last_change, cause=Cause.COMMAND, witnessed=True)
    return paths | {step.path for change in later.iterator() for step in timeline.steps_of(change)}


def unaccounted(seen: list[Step], written: list[Step], final: dict[str, PathState | None]) -> list[Step]:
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


def without_round_trips(steps: list[Step]) -> list[Step]:
    """Leave out each path that ended as it began, with nobody else's write between, such as a temporary file."""
    kept = []
    for chain in states.by_path(steps).values():
        starts = [step.before for step in (*chain[1:], chain[0])]
        if any(states.differ(step.after, start) for step, start in zip(chain, starts, strict=True)):
            kept += chain
    return kept


def without_mount_points(steps: list[Step]) -> list[Step]:
    """Leave out the empty folder of hooks that the sandbox makes in a repository that lacks one, to mount it."""
    paths, parents = {step.path for step in steps}, {os.path.dirname(step.path) for step in steps}
    made = {step.path for step in steps if step.before is None and summary.is_folder(step.after)} - parents
    ending = os.path.join(os.sep, ".git", "hooks")
    hooks = {path for path in made if path.endswith(ending) and os.path.dirname(path) not in paths}
    return [step for step in steps if step.path not in hooks]


def without_growing_logs(steps: list[Step]) -> list[Step]:
    """Leave out the logs and large files that only grew, as the owner's server makes them. Nothing of them is lost."""
    logs = [step for step in states.net(steps) if _may_be_a_log(step)]
    grown = set(_only_grown(logs))
    return [step for step in steps if step.path not in grown]


def losses(steps: list[Step]) -> list[Step]:
    """Keep the steps that overwrote or deleted something which can be brought back."""
    destroying = [step for step in states.net(steps) if step.before and not step.obstacle]
    grown = set(_only_grown(destroying))
    return [step for step in destroying if step.path not in grown]


def unchanged_databases(steps: list[Step], token: str) -> list[Step]:
    """Give a step for the main file of each database whose log alone has changed, and hold its content."""
    found = []
    for path in sqlite_files.changed_through_a_log(step.path for step in steps):
        state = states.present(path) if sqlite_files.is_database(path) else None
        if state is None:
            continue
        with store.opened(data_folder.folder()) as opened:
            opened.hold(token, [state.digest])
            if opened.is_in_a_snapshot(state.digest) and opened.has(state.digest):
                order = min(step.order for step in steps if step.path == path + sqlite_files.WAL)
                found.append(Step(order, path, state, state))
    return found


def _may_be_a_log(step: Step) -> bool:
    if step.path.endswith(sqlite_files.WAL):  # It grows by deleting rows too.
        return False
    return step.before is not None and (step.path.endswith(".log") or step.before.size > LARGE_LOG_BYTES)


def _only_grown(steps: list[Step]) -> Iterator[str]:
    if not steps:
        return
    with store.opened(data_folder.folder()) as opened:
        for step in steps:
            if step.before and step.after and _starts_with(step.after, step.before, opened):
                yield step.path


def _starts_with(whole: PathState, start: PathState, opened: Store) -> bool:
    if not (whole.is_file and start.is_file and whole.size > start.size):
        return False
    digest, left = hashlib.sha256(), start.size
    try:
        for chunk in opened.chunks(whole.digest):
            digest.update(chunk[:left])
            left = max(left - len(chunk), 0)
    except MissingContent:
        return False
    return digest.hexdigest() == start.digest
