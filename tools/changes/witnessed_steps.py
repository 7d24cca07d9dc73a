"""The steps of a witnessed command: its testimony, with the contents moved into the store."""

import bisect
import io
import os
import time
from collections.abc import Callable

from hermesbridge.storage import data_folder
from tools.access import client_written_secrets, secret_content, tracked_content
from tools.access.paths import PathAccess
from tools.changes import git_rescue, rebuildable, sqlite_files, states, store, summary
from tools.changes.states import SKIPPED, PathState, Step
from tools.changes.store import Store
from tools.fs import disk, safe_open
from tools.models import Change
from tools.models.changes import Checkpoint
from tools.witness.testimony import Testimony, Touch

_SLICE_SECONDS, _PAUSE_SECONDS = 0.5, 0.03
"""The store is written in slices, between which other roots have their turn."""


def of(point: Checkpoint, testimony: Testimony) -> list[Step]:
    """Give what the command did. The store holds its contents under the checkpoint's token."""
    touches = _without_repacked(_that_count(testimony, point.at.timestamp()), testimony)
    if not touches:
        return []
    order_at, steps = _ordering(point), []
    _mark_moved_folders(touches)
    with store.opened(data_folder.folder()) as opened:
        _leave_out_secrets(touches, testimony, opened)
        pause_at = time.monotonic() + _SLICE_SECONDS
        for touch in touches:
            before = _stored(touch.before, testimony, opened, point.token)
            after = _stored(touch.after, testimony, opened, point.token)
            steps.append(Step(order_at(touch.at), touch.path, before, after))
            if time.monotonic() > pause_at:
                opened.commit()
                time.sleep(_PAUSE_SECONDS)
                pause_at = time.monotonic() + _SLICE_SECONDS
        opened.hold(point.token, states.kept_files(steps))
    changed = {step for step in steps if states.differ(step.before, step.after)}
    databases = sqlite_files.changed_through_a_log(step.path for step in changed)
    return [step for step in steps if step in changed or (step.path in databases and not step.obstacle)]


def _mark_moved_folders(touches: list[Touch]) -> None:
    """Give both ends of a move one identity, so that undo can carry back the rebuildable folders that went along."""
    renamed = [touch for touch in touches if touch.was_renamed]  # A new folder may get the inode of a removed one.
    left = {touch.inode_before for touch in renamed if summary.is_folder(touch.before) and not touch.after}
    reached = {touch.inode_after for touch in renamed if summary.is_folder(touch.after) and not touch.before}
    moved = left & reached
    for touch in renamed:
        if touch.before and not touch.after and touch.inode_before in moved:
            touch.before = touch.before._replace(identity=f"moved {touch.inode_before}")
        elif touch.after and not touch.before and touch.inode_after in moved:
            touch.after = touch.after._replace(identity=f"moved {touch.inode_after}")


def _leave_out_secrets(touches: list[Touch], testimony: Testimony, opened: Store) -> None:
    """Keep no copy of a secret, but for one that the owner had just saved, and that no mask protected yet."""
    path_access = PathAccess(None)

    def is_secret(path: str, state: PathState) -> bool:
        has_been_searched = testimony.hides_secrets and opened.is_in_a_snapshot(state.digest)
        if has_been_searched and not path_access.hides(path):
            return False
        return _is_secret(path, state, testimony, path_access)

    for touch in touches:
        if not touch.before or not is_secret(touch.path, touch.before):
            continue
        if testimony.hides_secrets:
            touch.before = touch.before._replace(is_secret=True)
        else:
            touch.before = _protected(touch.before, touch.inode_before, with_digest=False)
    not_kept = {touch.inode_before: touch.before.reason for touch in touches if touch.before and touch.before.reason}
    for touch in touches:
        if touch.after is None:
            continue
        if touch.inode_after in not_kept:
            # It stays as it is under a new name: undo would otherwise delete the only copy.
            moved = _protected(touch.after, touch.inode_after, with_digest=touch.before is not None)
            touch.after = moved and moved._replace(reason=not_kept[touch.inode_after])
        elif is_secret(touch.path, touch.after):
            touch.after = _protected(touch.after, touch.inode_after, with_digest=True)


def _that_count(testimony: Testimony, began: float) -> list[Touch]:
    is_passed_over = dict.fromkeys((root.real for root in PathAccess(None).every_root), False)

    def is_in_one(folder: str) -> bool:
        new = []
        while folder not in is_passed_over:
            new.append(folder)
            folder = os.path.dirname(folder)
            if folder == new[-1]:  # It lies in no root.
                return False
        verdict = is_passed_over[folder]
        for each in reversed(new):
            verdict = is_passed_over[each] = verdict or rebuildable.is_rebuildable(each, began)
        return verdict

    touches = []
    for touch in testimony.touches.values():
        if touch.is_open:  # The witness was killed.
            touch.after = _present(touch.path)
        if touch.before and touch.before.digest == disk.SOCKET:
            touch.before = None
        if touch.before is None and touch.after:
            # What marks a folder as rebuildable may have come after its first files.
            folder = touch.path if touch.after.digest == disk.FOLDER else os.path.dirname(touch.path)
            if touch.after.digest == disk.SOCKET or is_in_one(folder):
                continue
        if states.differ(touch.before, touch.after):
            touches.append(touch)
    return [*_unchanged_databases(touches, testimony), *touches]


def _unchanged_databases(touches: list[Touch], testimony: Testimony) -> list[Touch]:
    """Give the main file of each database whose log alone has changed, as it was when that log was first touched."""
    wanted = sqlite_files.changed_through_a_log(touch.path for touch in touches)
    found = {}
    for touch in testimony.touches.values():
        if touch.path.endswith(sqlite_files.WAL) and touch.may_be_a_change:
            wanted.discard(sqlite_files.main_file(touch.path))
        elif touch.path in wanted and touch.before and touch.before.is_file:
            found[touch.path] = touch
    return list(found.values())


def _without_repacked(touches: list[Touch], testimony: Testimony) -> list[Touch]:
    deleted = {touch.path: touch.before.digest for touch in touches if touch.before and not touch.after}

    def read(path: str) -> bytes:
        file = testimony.file_of(deleted[path])
        if file:
            return safe_open.read_start(os.path.realpath(file), git_rescue.MAX_BYTES)
        return testimony.content(deleted[path]) or b""

    moved = git_rescue.only_moved(deleted, read)
    return [touch for touch in touches if touch.path not in moved or touch.after]


def _present(path: str) -> PathState | None:
    state = states.present(path)
    if state and not state.digest:
        return PathState(SKIPPED, reason=states.UNREADABLE)
    return state


def _ordering(point: Checkpoint) -> Callable[[int], tuple[int, int]]:
    """Place each moment of the command among the changes that were recorded while it ran."""
    later = Change.objects.filter(pk__gt=point.last_change).order_by("pk").values_list("pk", "at")
    ids, times = [point.last_change], [0]
    for pk, at in later:
        ids.append(pk)
        times.append(max(times[-1], int(at.timestamp() * 1e9)))
    return lambda moment: (ids[bisect.bisect(times, moment) - 1], moment)


def _is_secret(path: str, state: PathState | None, testimony: Testimony, path_access: PathAccess) -> bool:
    if state is None or not state.is_file:
        return False
    data = testimony.content(state.digest)
    if not path_access.hides(path):
        return data is not None and bool(path_access.secrets_in(path, data))
    if data is None:
        return True
    is_known = client_written_secrets.has(path, state.digest) or tracked_content.is_copy_of_a_namesake(path, data)
    return not is_known or secret_content.holds_a_password(path, data)


def _protected(state: PathState | None, inode: int, *, with_digest: bool) -> PathState | None:
    """With its digest, undo can still tell that a file is as the command left it."""
    if state is None:
        return None
    digest = state.digest if with_digest else SKIPPED
    return PathState(digest, state.mode, reason=states.PROTECTED, identity=f"{inode} {digest}")


def _stored(state: PathState | None, testimony: Testimony, opened: Store, token: str) -> PathState | None:
    if state is None or state.reason or not state.is_file:
        return state
    if file := testimony.file_of(state.digest):
        if not file.exists():  # A crash can lose it, and leave the line that names it.
            return PathState(SKIPPED, state.mode, reason=states.DATA_LOST)
        digest, size = opened.adopt(file)
        return state._replace(digest=digest, size=size)
    opened.hold(token, [state.digest])
    data = None if opened.has(state.digest) else testimony.content(state.digest)
    if data is not None:
        opened.put(io.BytesIO(data))
    return state
