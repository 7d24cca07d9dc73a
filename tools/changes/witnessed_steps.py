"""The steps of a witnessed command: its testimony, with the contents moved into the store."""

import bisect
import io
import os
from collections.abc import Callable
from functools import cache

from hermesbridge.storage import data_folder
from tools.access import client_written_secrets, secret_content, tracked_content
from tools.access.paths import PathAccess
from tools.changes import git_rescue, rebuildable, states, store
from tools.changes.states import SKIPPED, PathState, Step
from tools.changes.store import Store
from tools.fs import disk, safe_open
from tools.fs.paths import folders_above, is_inside
from tools.models import Change
from tools.models.changes import Checkpoint
from tools.witness.testimony import Testimony, Touch

_AT_A_TIME = 200
"""This many paths go into the store in one transaction, so that other roots have their turn."""


def of(point: Checkpoint, testimony: Testimony) -> list[Step]:
    """Give what the command did. The store holds its contents under the checkpoint's token."""
    touches = _without_repacked(_that_count(testimony), testimony)
    if not touches:
        return []
    order_at, path_access = _ordering(point), PathAccess(None)
    if not testimony.hides_secrets:
        for touch in touches:
            if _is_secret(touch.path, touch.before, testimony, path_access):
                touch.before = _protected(touch.before, touch.inode_before, with_digest=False)
    not_kept = {touch.inode_before: touch.before.reason for touch in touches if touch.before and touch.before.reason}
    for touch in touches:
        if touch.after and touch.inode_after in not_kept:
            # It stays as it is under a new name: undo would otherwise delete the only copy.
            moved = _protected(touch.after, touch.inode_after, with_digest=touch.before is not None)
            touch.after = moved and moved._replace(reason=not_kept[touch.inode_after])
        elif _is_secret(touch.path, touch.after, testimony, path_access):
            touch.after = _protected(touch.after, touch.inode_after, with_digest=True)
    steps = []
    for start in range(0, len(touches), _AT_A_TIME):
        with store.opened(data_folder.folder()) as opened:
            for touch in touches[start : start + _AT_A_TIME]:
                before = _stored(touch.before, testimony, opened, point.token)
                after = _stored(touch.after, testimony, opened, point.token)
                steps.append(Step(order_at(touch.at), touch.path, before, after))
    return [step for step in steps if _is_a_change(step.before, step.after)]


def _that_count(testimony: Testimony) -> list[Touch]:
    roots = [root.real for root in PathAccess(None).every_root]

    @cache
    def is_passed_over(folder: str) -> bool:
        is_in_a_root = folder not in roots and any(is_inside(folder, root) for root in roots)
        return is_in_a_root and rebuildable.is_rebuildable(folder)

    @cache
    def is_in_one(folder: str) -> bool:
        return any(map(is_passed_over, (folder, *folders_above(folder))))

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
        if _is_a_change(touch.before, touch.after):
            touches.append(touch)
    return touches


def _without_repacked(touches: list[Touch], testimony: Testimony) -> list[Touch]:
    deleted = {touch.path: touch.before.digest for touch in touches if touch.before and not touch.after}

    def read(path: str) -> bytes:
        file = testimony.file_of(deleted[path])
        if file:
            return safe_open.read_start(os.path.realpath(file), git_rescue.MAX_BYTES)
        return testimony.content(deleted[path]) or b""

    moved = git_rescue.only_moved(deleted, read)
    return [touch for touch in touches if touch.path not in moved or touch.after]


def _is_a_change(before: PathState | None, after: PathState | None) -> bool:
    if before and after and before.attributes != after.attributes:
        return True
    return not states.same(before, after)


def _present(path: str) -> PathState | None:
    digest, status = disk.digest_of(path), disk.status_of(path)
    if digest is None or status is None:
        return None
    if digest.startswith(disk.LINK):
        return PathState(digest)
    state = PathState(digest or SKIPPED, status.st_mode & 0o7777, reason="" if digest else states.UNREADABLE)
    return state._replace(size=status.st_size) if state.is_file else state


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
    file = testimony.file_of(state.digest)
    if file:
        digest, size = opened.adopt(file)
        state = state._replace(digest=digest, size=size)
    opened.hold(token, [state.digest])
    if not file and not opened.has(state.digest):
        data = testimony.content(state.digest)
        if data is not None:
            digest, _ = opened.put(io.BytesIO(data))
            opened.hold(token, [digest])
    return state
