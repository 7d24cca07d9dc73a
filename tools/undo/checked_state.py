"""What git obeys, which a client's undo must not plant.

Those files are checked at the end of each command, so a repository is safe in any state that it had between commands.
An undo out of order, of some paths only, or of a change that overlapped another, could put together a state that was
never checked, and is refused.
"""

import os
from collections.abc import Iterator, Sequence
from functools import cache

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.changes import standing, summary
from tools.changes.states import Step
from tools.changes.store import Store
from tools.fs import safe_open
from tools.fs.paths import fold, is_inside
from tools.git import config, repository

_LEAD_ELSEWHERE = {"include.path", "includeif.*.path", "core.hookspath", "core.fsmonitor"}


def require_a_checked_state(steps: Sequence[Step], undoing: Sequence[standing.Share], store: Store) -> None:
    """Refuse steps that restore something which git obeys, unless they simply rewind its repository."""
    places = dict(_places(steps, store))
    if not places:
        return
    taken = {share.change.pk: share.units for share in undoing}
    for share in standing.since(undoing[-1].change, None):
        change = share.change
        going = set() if change.overlapped else taken.get(change.pk, set())
        paths = [fold(step.path) for step in share.steps if standing.unit_of(step.path) not in going]
        for place, restored in places.items():
            if any(is_inside(path, place) for path in paths):
                why = (
                    "overlapped another"
                    if change.overlapped and change.pk in taken
                    else "has changed that repository since"
                )
                cause = f"Git would obey {clip(restored, 300)} again, and {change} {why}. Nothing was undone."
                remedy = "Take back your later changes with it, by since. If that is refused too, ask the owner."
                raise BridgeError("protected_path", cause, remedy, status=403)


def _places(steps: Sequence[Step], store: Store) -> Iterator[tuple[str, str]]:
    """Give each place that must be as it was, with the restored path that makes a repository of it or steers one."""
    stays = {fold(step.path): step.after is not None for step in steps}

    @cache
    def is_git_folder(folder: str) -> bool:
        return repository.is_git_folder(folder, lambda path: stays.get(fold(path), os.path.lexists(path)))

    @cache
    def controls(folder: str) -> list[str]:
        return [fold(path) for path, _ in config.controls(folder) if not is_inside(folder, path)]

    @cache
    def starts_of_controls(folder: str) -> tuple[str, ...]:
        return tuple(f"{path}/" for path in controls(folder))

    @cache
    def git_folders_at_or_above(folder: str) -> list[str]:
        here, above = [*filter(is_git_folder, (folder, os.path.join(folder, ".git")))], os.path.dirname(folder)
        return here if above == folder else here + git_folders_at_or_above(above)

    for step in filter(lambda step: step.after, steps):
        path = fold(step.path)
        above, name = os.path.split(path)
        if name == ".git" and not summary.is_folder(step.after):
            yield path, step.path
        completes = step.before is None and name in ("head", "objects", "refs")
        for folder in git_folders_at_or_above(os.path.dirname(step.path)):
            makes_it = completes and fold(folder) == above
            if makes_it or f"{path}/".startswith(starts_of_controls(folder)):
                yield from ((place, step.path) for place in (fold(folder), *controls(folder)))
                if _leads_elsewhere(step, store):
                    yield fold(os.path.dirname(repository.dot_git_of(folder) or folder)), step.path


def _leads_elsewhere(step: Step, store: Store) -> bool:
    """Tell whether what is restored could send git to further files, which the disk does not show yet."""
    if step.after is None or summary.is_folder(step.after):
        return False
    if not step.after.is_file or step.after.size > safe_open.START_BYTES:
        return True
    settings = config.settings(b"".join(store.chunks(step.after.digest)))
    return any(setting.name in _LEAD_ELSEWHERE for setting in settings)
