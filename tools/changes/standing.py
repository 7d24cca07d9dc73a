"""What of each change still stands. An undo may take back only some of a change's paths, and may itself be undone.

The count is kept by unit: a path, or a whole `.git`, whose files only make sense together. A change lists its units
that are undone, and an undo lists, for each unit, the changes that it took it from. Whatever writes here does so under
`journal.locked`.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from django.utils import timezone

from hermesbridge import hooks
from hermesbridge.auth.clients import Caller
from tools.changes import summary, timeline
from tools.changes.states import Step
from tools.git.repository import dot_git_of
from tools.models import Change


class Share:
    """A change, with some of its units."""

    def __init__(self, change: Change, units: Iterable[str] | None = None) -> None:
        """With no units given, it has those that stand."""
        self.change = change
        self.units = set(units) if units is not None else units_of(change) - _undone_units(change)

    @cached_property
    def steps(self) -> list[Step]:
        return [step for step in timeline.steps_of(self.change) if unit_of(step.path) in self.units]


def unit_of(path: str) -> str:
    return dot_git_of(path) or path


def units_of(change: Change) -> set[str]:
    return {unit_of(path) for _, path, _, _ in change.steps} | set(change.took_back)


def shares_of(changes: Iterable[Change]) -> list[Share]:
    return [Share(change) for change in changes if not change.undone_at]


def since(first: Change, caller: Caller | None, *, client_name: str = "", task_id: str = "") -> list[Share]:
    """List what must go back to reach the time before a change, newest first.

    An undo and the changes that it took back cancel out. One that reached further back must itself be undone.
    """
    start = min(first.parts, default=first.pk)
    later = timeline.visible_to(caller, client_name=client_name, task_id=task_id).filter(pk__gte=start)
    changes = [each for each in timeline.of_known_cause(later).defer(None) if min(each.parts, default=start) >= start]
    left = {change.pk: Share(change).units for change in changes}
    shares = []
    for change in changes:
        units = left[change.pk]
        for unit in units & change.took_back.keys():
            within = [left[pk] for pk in change.took_back[unit] if pk in left]
            cancels_out = len(within) == len(change.took_back[unit])
            for each in (units, *within):
                if cancels_out:
                    each.discard(unit)
                else:
                    each.add(unit)
        if change.took_back:
            stands = bool(units & change.took_back.keys())
        else:
            stands = bool(units) or not (change.steps or change.undone_at)
        if stands:
            shares.append(Share(change, units))
    return shares


def taken_by(shares: Sequence[Share]) -> dict[str, list[int]]:
    """Give what the undo of these shares notes as `took_back`."""
    taken: dict[str, list[int]] = {}
    for share in shares:
        for unit in sorted(share.units):
            taken.setdefault(unit, []).append(share.change.pk)
    return taken


def mark_undone(taken: Mapping[str, list[int]]) -> None:
    """Mark units of changes as undone. Whatever an undo among them took back stands again."""
    for task_id in _mark(taken, undone=True) - {""}:
        _sum_up(task_id)


def files_of(changes: Iterable[Change]) -> list[dict[str, str]]:
    """List the files that these changes leave changed."""
    return summary.files(step for share in shares_of(changes) for step in share.steps)


def _undone_units(change: Change) -> set[str]:
    return units_of(change) if change.undone_at else set(change.undone_paths)


def _mark(taken: Mapping[str, list[int]], *, undone: bool) -> set[str]:
    """Give the ids of the tasks that this concerns."""
    by_change: dict[int, set[str]] = {}
    for unit, ids in taken.items():
        for pk in ids:
            by_change.setdefault(pk, set()).add(unit)
    tasks = set()
    for pk in sorted(by_change, reverse=undone):
        change, units = Change.objects.filter(pk=pk).first(), by_change[pk]
        if change is None:  # It has been forgotten.
            continue
        gone = _undone_units(change) | units if undone else _undone_units(change) - units
        _note(change, gone, is_all=undone and gone >= units_of(change))
        its_own = {unit: change.took_back[unit] for unit in units & change.took_back.keys()}
        tasks |= {change.task_id, *_mark(its_own, undone=not undone)}
    return tasks


def _note(change: Change, units: set[str], *, is_all: bool) -> None:
    if is_all:
        Change.objects.filter(pk=change.pk).update(undone_at=timezone.now(), undone_paths=[])
    else:
        Change.objects.filter(pk=change.pk).update(undone_at=None, undone_paths=sorted(units))


def _sum_up(task_id: str) -> None:
    """Bring the change that stands for a task, and the task itself, into line with its parts."""
    changes = list(Change.objects.filter(task_id=task_id))
    parts = [change for change in changes if not change.parts and change.kept_bytes != 0]
    gone = {unit for part in parts for unit in _undone_units(part)}
    for whole in (change for change in changes if change.parts):
        _note(whole, gone, is_all=all(part.undone_at for part in parts))
    for tell in hooks.after_undo_of_task:
        tell(task_id, files_of(parts)[: summary.MAX_FILES], bool(gone))
