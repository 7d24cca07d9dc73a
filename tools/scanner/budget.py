"""What a tree keeps when not all of it fits: its smallest files, and all but its fullest folders."""

import errno
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from hermesbridge.lib import files
from tools.changes import states, store
from tools.git import repository
from tools.scanner.index import TreeIndex
from tools.scanner.protocol import ScanRequest

OVERDRAFT = 1.5
"""While a checkpoint is open nothing can make way, so what is new may pass the budget by this factor."""


def fit_files(index: TreeIndex, request: ScanRequest, *, may_rejudge: bool) -> None:
    """Decide which of the files that wait are kept. Others may come to wait too, to be taken in or to make way."""
    spare = store.spare_room(files.room(request.data_folder))
    for is_history, most in ((False, request.limits.tree_bytes), (True, request.limits.history_bytes)):
        waiting = _of_kind(index.to_read.items(), is_history, request)
        kept = index.history_bytes if is_history else index.file_bytes
        others = kept - sum(index.kept_size(path) for path in waiting)
        if not may_rejudge:
            most = int(most * OVERDRAFT)
        if min(sum(size for size in waiting.values() if size <= store.SMALL_BYTES), most - others) > spare:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        most = min(most, kept + spare)
        if may_rejudge:
            _choose_anew(index, request, is_history, waiting, most, most - others - sum(waiting.values()))
        else:
            index.unfit.update(_beyond(waiting, most - others))


def _choose_anew(
    index: TreeIndex, request: ScanRequest, is_history: bool, waiting: dict[str, int], most: int, left: int
) -> None:
    too_large = (
        (path, state.size)
        for path, state in index.skipped.items()
        if state.reason == states.TOO_LARGE and not state.is_skipped_folder and path not in waiting
    )
    left_out = _of_kind(too_large, is_history, request)
    if left >= 0 and all(size > left for size in left_out.values()):
        return
    kept = {path: index.kept_size(path) for path in index.states if repository.is_object(path) == is_history}
    kept = {path: size for path, size in kept.items() if size}
    sizes = kept | left_out | waiting
    unfit = _beyond(sizes, most)
    moving = (unfit & kept.keys()) | (left_out.keys() - unfit)
    index.to_read.update({path: sizes[path] for path in moving})
    index.unfit.update(unfit & index.to_read.keys())


def _of_kind(sizes: Iterable[tuple[str, int]], is_history: bool, request: ScanRequest) -> dict[str, int]:
    """Pick git's objects or the other files. A quick scan copies no large one, and so needs no room for it."""
    return {
        path: size
        for path, size in sizes
        if repository.is_object(path) == is_history and (size <= store.SMALL_BYTES or not request.quick)
    }


def _beyond(sizes: dict[str, int], room: int) -> set[str]:
    """Pick the files that do not fit, if the smallest go first. Among equals, the earlier goes first."""
    unfit = set()
    for path in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[path]
        if room < 0 and sizes[path]:
            unfit.add(path)
    return unfit


def fullest_folder(index: TreeIndex, listed: str, count: int) -> str:
    """Pick a folder to leave out, now that `listed` has proved to hold `count` more entries than fit.

    It is the top only if that itself holds the most.
    """
    own = Counter(map(os.path.dirname, index.arriving))
    own.update({folder: len(children) for folder, children in index.children.items()})
    own[listed] += count
    within = own.copy()
    fullest_in: dict[str, str] = {}
    for folder in sorted(own, key=len, reverse=True):
        if folder == index.top:
            continue
        above = os.path.dirname(folder)
        within[above] += within[folder]
        if above not in fullest_in or within[folder] > within[fullest_in[above]]:
            fullest_in[above] = folder
    if own[index.top] * 2 > within[index.top] or index.top not in fullest_in:
        return index.top
    folder = fullest_in[index.top]
    while folder in fullest_in and within[fullest_in[folder]] * 2 > within[folder]:
        folder = fullest_in[folder]
    return folder


def holds_at_most(folder: str, most: int) -> bool:
    waiting = [folder]
    while waiting and most >= 0:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in islice(entries, most + 1):
                most -= 1
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
    return most >= 0
