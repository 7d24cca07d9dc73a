"""This check keeps a client's undo from planting what the owner's git would run.

What git obeys is checked at the end of each command, so a repository is safe in any state that it had between commands.
An undo out of order, or of a change that overlapped another, could put together a state that was never checked.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import git_folders
from tools.changes import describing, git_files, recording, timeline
from tools.changes.states import Step
from tools.changes.store import Store
from tools.fs.paths import fold, is_inside
from tools.models import Change

_LEAD_ELSEWHERE = {"include.path", "includeif.*.path", "core.hookspath", "core.fsmonitor"}


def require_a_checked_state(steps: Sequence[Step], undoing: Sequence[Change], store: Store) -> None:
    """Refuse steps that restore something which git obeys, unless they simply rewind its repository."""
    if not (places := dict(_places(steps, store))):
        return
    ids = {change.pk for change in undoing}
    for change in timeline.since(undoing[-1], None):
        if change.pk in ids and not change.overlapped:
            continue
        paths = [fold(step.path) for step in recording.steps_of(change)]
        for place, restored in places.items():
            if any(is_inside(path, place) for path in paths):
                why = "overlapped another" if change.pk in ids else "has changed that repository since"
                cause = f"Git would obey {clip(restored, 300)} again, and {change} {why}. Nothing was undone."
                remedy = "Take back your later changes with it, by since. If that is refused too, ask the owner."
                raise BridgeError("protected_path", cause, remedy, status=403)


def _places(steps: Sequence[Step], store: Store) -> Iterator[tuple[str, str]]:
    """Give each place that must be as it was, with the restored path that makes a repository of it or steers one."""
    stays = {fold(step.path): step.after is not None for step in steps}

    @cache
    def is_git_folder(folder: str) -> bool:
        return git_folders.is_git_folder(folder, lambda path: stays.get(fold(path), os.path.lexists(path)))

    @cache
    def controls(folder: str) -> list[str]:
        return [fold(path) for path, _ in git_folders.controls(folder) if not is_inside(folder, path)]

    for step in filter(lambda step: step.after, steps):
        path = fold(step.path)
        above, name = os.path.split(path)
        if name == ".git" and not describing.is_folder(step.after):
            yield path, step.path
        completes = step.before is None and name in ("head", "objects", "refs")
        for folder in _git_folders_above(step.path, is_git_folder):
            if (completes and fold(folder) == above) or any(is_inside(path, each) for each in controls(folder)):
                yield from ((place, step.path) for place in (fold(folder), *controls(folder)))
                if _leads_elsewhere(step, store):
                    yield fold(os.path.dirname(git_files.folder_of(folder) or folder)), step.path


def _git_folders_above(path: str, is_git_folder: Callable[[str], bool]) -> Iterator[str]:
    while path != (path := os.path.dirname(path)):
        yield from filter(is_git_folder, (path, os.path.join(path, ".git")))


def _leads_elsewhere(step: Step, store: Store) -> bool:
    """Tell whether what is restored could send git to further files, which the disk does not show yet."""
    if step.after is None or describing.is_folder(step.after):
        return False
    if not step.after.is_file or step.after.size > git_folders.MAX_BYTES:
        return True
    settings = git_folders.settings(b"".join(store.chunks(step.after.digest)))
    return any(setting.name in _LEAD_ELSEWHERE for setting in settings)
