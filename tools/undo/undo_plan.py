"""The plan of an undo: which changes and paths it takes back, what it must write, and what stands in its way."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, encodable
from tools.access import switches
from tools.access.paths import PathAccess
from tools.changes import checkpoints, recorder, standing, states, summary, timeline
from tools.changes.standing import Share
from tools.changes.states import Step
from tools.changes.store import MissingContent, Store
from tools.fs import disk
from tools.fs.paths import deepest_holder, fold, folders_above, is_inside
from tools.models import Change
from tools.models.changes import Cause, Checkpoint
from tools.undo import databases, git_reversal, new_repositories, undo_rights
from tools.undo.reversal import Conflict, Reversal

MAX_PATHS = 500

_DEAD_ENDS = ("file_changed", "undo_expired", "not_covered", "owner_only", "protected_path")
_HOLDS_A_SECRET = "has been edited since, and is protected or holds a secret, of which a merge would keep a copy"


@dataclass(frozen=True)
class UndoRequest:
    change_id: str | int | None = None
    """With none, the newest change that stands, or all of a task that is named."""
    since: bool = False
    client_name: str = ""
    task_id: str = ""
    paths: Sequence[str] = ()
    """Absolute paths of files or folders. With none, all."""
    without: Sequence[str] = ()
    """Files to leave out, as a preview lists them."""
    skip_conflicts: bool = False

    @property
    def has_an_id(self) -> bool:
        return bool(str(self.change_id or "").strip())


@dataclass
class UndoPlan:
    first: Change
    """The change that was named."""
    shares: list[Share]
    """All that it takes back, newest first."""
    reversal: Reversal
    roots: list[str]
    seal: str
    """A digest of the changes and paths that were chosen, by which a preview is known to be still true."""
    conflicts: list[Conflict] = field(default_factory=list)
    """What it passes over, since that cannot be taken back."""
    offered: list[Share] = field(default_factory=list)
    """The shares with the conflicts in them."""
    stopped_at: Change | None = None
    """The change with no witness, past which `since` does not go."""
    record_id: int = 0
    """The id of the undo's own change, once it is done."""

    @property
    def changes(self) -> list[Change]:
        return [share.change for share in self.shares]

    @property
    def steps(self) -> list[Step]:
        return [self.reversal.steps[path] for path in sorted(self.reversal.steps)]

    @property
    def unwitnessed(self) -> list[Change]:
        return [share.change for share in self.offered if share.units and not share.change.witnessed]

    @property
    def is_partial(self) -> bool:
        """Tell whether any of its changes would still stand in part."""
        return bool(self.conflicts) or any(share.units != Share(share.change).units for share in self.shares)

    @property
    def is_of_one_patch(self) -> bool:
        return [change.cause for change in self.changes] == [Cause.PATCH]

    @cached_property
    def files(self) -> list[dict[str, str]]:
        merged = set(map(encodable, self.reversal.merged))
        files = summary.files(self.steps)
        for file in files:
            if file["path"] in merged:
                file["action"] = "merge"
            elif file["action"] != "delete":
                file["action"] = "restore"
        return files

    @property
    def conflicting_paths(self) -> list[str]:
        return list(dict.fromkeys(encodable(conflict.path) for conflict in self.conflicts))

    @property
    def note(self) -> str:
        """Say what stays as it is, and what else its reader should know."""
        notes = []
        if self.stopped_at:
            notes.append(
                f"It stops at {self.stopped_at}, which may hold the owner's work. That and earlier changes stay: "
                "undo it by naming its paths, and then go on."
            )
        if self.reversal.merged:
            notes.append(f"Merged around later edits, so check them: {summary.names(self.reversal.merged)}.")
        if self.reversal.set_aside:
            notes.append(
                "Dependencies and build output, of which undo has no copy, are moved out of the way to "
                f"{summary.names(list(self.reversal.set_aside.values()))}. Delete that unless you keep something there."
            )
        if self.reversal.left:
            notes.append(f"These stay, since they were made or used later: {summary.names(self.reversal.left)}.")
        return clip(encodable(" ".join([*notes, summary.notes_of(self.changes)]).strip()), 3000)


def plan(request: UndoRequest, caller: Caller | None, store: Store) -> UndoPlan:
    """Work out an undo of all that has no conflict."""
    if request.since or not request.has_an_id:
        _require_all_recorded(request, caller)
    first, shares, stopped_at = _shares(request, caller)
    if all(share.change.parts and share.change.kept_bytes is not None for share in shares):
        raise _undone_already(str(first))
    if caller:
        switches.may_patch(caller)
    for share in shares:
        if share.change.kept_bytes is None:
            raise expired(share.change)
    if not any(share.units for share in shares):
        cause = f"Nothing of {first} is covered, so nothing was undone. {clip(first.note, 1000)}"
        raise BridgeError("not_covered", cause.strip(), "Restore it by other means.", status=409)
    families = databases.families(_chains(shares), store)
    pointers = new_repositories.pointers(_chains(shares), store)
    if request.paths or request.without:
        shares = _narrowed(shares, _chosen_units(request, first, shares, families, pointers, caller))
    if caller:
        undo_rights.require_reach(caller, shares)
    seal = hashlib.sha256(json.dumps([(each.change.pk, sorted(each.units)) for each in shares]).encode()).hexdigest()
    planned = UndoPlan(first, shares, Reversal(store), _require_roots(shares), seal, [], shares, stopped_at)
    while True:
        planned.reversal = _reverse(planned.shares, families, store, caller, is_named=bool(request.paths))
        if not planned.reversal.conflicts:
            break
        planned.conflicts += planned.reversal.conflicts.values()
        rest = _without_conflicts(planned.shares, planned.reversal, families, pointers)
        planned.shares = _narrowed(planned.shares, rest)
    for step in planned.steps:
        if step.after and step.after.is_file and not store.has(step.after.digest):
            raise expired(next((each.change for each in shares if standing.unit_of(step.path) in each.units), first))
    if caller and planned.shares:
        try:
            undo_rights.require_writes(caller, planned.shares, planned.reversal)
        except MissingContent:
            raise expired(first) from None
    return planned


@contextmanager
def naming_the_next(request: UndoRequest, caller: Caller | None) -> Iterator[None]:
    """Where the newest change cannot go back, say how to get past it. Nothing is ever passed over unasked."""
    try:
        yield
    except BridgeError as error:
        if error.code not in _DEAD_ENDS or request.has_an_id or request.task_id:
            raise
        newest = timeline.newest(caller, client_name=request.client_name)
        following = timeline.next_to_undo(newest, caller, client_name=request.client_name)
        if following is None:
            raise
        remedy = f"{error.remedy} To leave {newest} and go further back, undo {following.pk} by its id."
        raise BridgeError(error.code, error.cause, remedy, status=error.status) from None


def _require_all_recorded(request: UndoRequest, caller: Caller | None) -> None:
    """Refuse to take for the newest a change that is not, since a later command still waits to be recorded."""
    points = Checkpoint.objects.filter(cause=Cause.COMMAND)
    if caller:
        points = points.filter(client_id=caller.id)
    if request.client_name:
        points = points.filter(client_name=request.client_name)
    if request.task_id:
        points = points.filter(task_id=request.task_id)
    for point in points:
        if checkpoints.has_ended(point):
            cause = f"Command {point.cause_id} has ended, but its change is not recorded yet, so nothing was undone."
            remedy = (
                "Try again in a moment. If this lasts, the bridge must be running, with room on its disk and its "
                "roots in place. Meanwhile one change can be undone by its id."
            )
            raise BridgeError("busy", cause, remedy, retryable=True, status=503)


def expired(change: Change) -> BridgeError:
    cause = f"The undo data of {change} is no longer kept, so nothing was undone."
    return BridgeError("undo_expired", cause, "Reverse it with a new patch.", status=410)


def _undone_already(what: str) -> BridgeError:
    return BridgeError("already_undone", f"{what} has been undone already.", "Nothing more is needed.", status=409)


def _shares(request: UndoRequest, caller: Caller | None) -> tuple[Change, list[Share], Change | None]:
    narrowing = {"client_name": request.client_name, "task_id": request.task_id}
    if not request.has_an_id:
        first = timeline.newest(caller, **narrowing)
        if request.task_id:
            return first, standing.shares_of(timeline.visible_to(caller, **narrowing)), None
    elif request.since:
        first = timeline.find(request.change_id, caller)
    else:
        first = timeline.find(request.change_id, caller, **narrowing)
    if not request.since or first.cause == Cause.UNKNOWN:
        return first, standing.shares_of(timeline.with_parts(first)), None
    shares = standing.since(first, caller, **narrowing)
    if not shares and not first.undone_at and any(narrowing.values()):
        raise timeline.none_left(caller, since=first, **narrowing)
    for number, share in enumerate(shares):
        if share.units and not share.change.witnessed:
            later = [each for each in shares[:number] if not each.change.parts]
            if any(each.units for each in later):
                return first, later, share.change
            if not any(each.units for each in shares[number + 1 :]):
                break
            cause = f"It stops at {share.change}, which may hold the owner's work, so nothing was undone."
            remedy = f"Undo {share.change} by itself, naming its paths. Earlier changes can be undone by their ids."
            raise BridgeError("paths_needed", cause, remedy, status=409)
    return first, shares, None


def _chains(shares: Iterable[Share]) -> dict[str, list[Step]]:
    return states.by_path(step for share in shares for step in share.steps)


def _narrowed(shares: list[Share], units: set[str]) -> list[Share]:
    return [Share(share.change, share.units & units) for share in shares if share.units & units]


def _chosen_units(
    request: UndoRequest,
    first: Change,
    shares: list[Share],
    families: list[list[str]],
    pointers: dict[str, str],
    caller: Caller | None,
) -> set[str]:
    if caller and len(request.paths) > MAX_PATHS:
        raise BridgeError("invalid_path", f"Name at most {MAX_PATHS} paths.", "Name a folder, or undo in parts.")
    units = {unit for share in shares for unit in share.units}
    chosen = set(units)
    if request.paths:
        chosen = timeline.paths_among(units, map(standing.unit_of, request.paths))
        _require_known(request, first, chosen, caller)
    left_out = set(request.without)
    without = {unit for unit in units if encodable(unit) in left_out}
    for family in families:
        if chosen.intersection(family):
            chosen.update(family)
        if without.intersection(family):
            without.update(family)
    chosen -= without
    for pointer, folder in pointers.items():  # A `.git` file follows the folder that it names.
        if timeline.paths_among(chosen, [standing.unit_of(folder)]):
            chosen.add(pointer)
        else:
            chosen.discard(pointer)
    chosen = _with_their_folders(chosen, shares)
    if not chosen:
        raise _undone_already(clip(encodable(", ".join(request.paths)), 500) or "All that was chosen")
    return chosen


def _require_known(request: UndoRequest, first: Change, chosen: set[str], caller: Caller | None) -> None:
    """Refuse a path that the changes never held. One that is undone already does no harm."""
    changes = timeline.with_parts(first)
    if request.since or request.task_id:
        later = timeline.visible_to(caller).filter(pk__gte=min(first.parts, default=first.pk))
        changes = list(later.exclude(undone_at=None, undone_paths=[]))
    known = chosen.union(*map(standing.units_of, changes))
    holders = {path for unit in known for path in (unit, encodable(unit), *folders_above(unit))}
    for path in request.paths:
        if holders.isdisjoint(timeline.spellings_of(standing.unit_of(path))):
            cause = f"{clip(encodable(path), 300)} is not among the files to undo, so nothing was undone."
            raise BridgeError("not_found", cause, "A dry run lists them.", status=404)


def _with_their_folders(chosen: set[str], shares: list[Share]) -> set[str]:
    """Add each deleted folder that is needed, and each new one that is left empty. Keep any other new folder."""
    chains = _chains(shares)
    units = {standing.unit_of(path) for path in chains}
    made = {path for path, chain in chains.items() if not chain[0].before and summary.is_folder(chain[-1].after)}
    deleted = {path for path, chain in chains.items() if summary.is_folder(chain[0].before) and not chain[-1].after}
    above = {folder for unit in chosen for folder in folders_above(unit)}
    staying = units - chosen - (made & above)
    in_use = {folder for unit in staying for folder in folders_above(unit)}
    return (chosen | (above & (made | deleted))) - (made & in_use)


def _without_conflicts(
    shares: list[Share], reversal: Reversal, families: list[list[str]], pointers: dict[str, str]
) -> set[str]:
    blocked = {standing.unit_of(path) for path in reversal.conflicts}
    for family in families:
        if blocked.intersection(family):
            blocked.update(family)
    for pointer, folder in pointers.items():
        if not blocked.isdisjoint([pointer, *folders_above(pointer)]):
            blocked.add(standing.unit_of(folder))
    for pointer, folder in pointers.items():
        repository = standing.unit_of(folder)
        if any(is_inside(unit, repository) for unit in blocked):
            # A worktree that stays keeps its files. One that cannot come back still gets them.
            blocked |= {repository, os.path.dirname(pointer) if os.path.lexists(pointer) else pointer}
    units = {unit for share in shares for unit in share.units}
    rest = {unit for unit in units - blocked if blocked.isdisjoint(folders_above(unit))}
    if rest == units:  # It is a file of a bare repository that no change names.
        return set()
    return _with_their_folders(rest, shares) & rest


def _require_roots(shares: list[Share]) -> list[str]:
    """Give the folders that hold these steps, and refuse if one has gone that the undo itself does not bring back."""
    current, roots = [root.real for root in PathAccess(None).every_root], set()
    for share in shares:
        for folder in {os.path.dirname(step.path) for step in share.steps}:
            roots.add(deepest_holder(folder, share.change.roots or current, folder))
    recorder.require_present(sorted(roots - {step.path for share in shares for step in share.steps}))
    return sorted(roots)


def _reverse(
    shares: list[Share], families: list[list[str]], store: Store, caller: Caller | None, *, is_named: bool
) -> Reversal:
    may_merge = undo_rights.MergeCheck(caller)
    reversal, chains = Reversal(store, may_merge), _chains(shares)
    rest = git_reversal.take_back(reversal, chains, [share.steps for share in shares])
    for family in families:
        own = {path: rest.pop(path) for path in family if path in rest}
        if own:
            writers = [share for share in shares if any(step.path in own for step in share.steps)]
            databases.take_back(reversal, family, writers, is_named=is_named)
    wanted = {fold(path): path for path, chain in rest.items() if chain[-1].after}
    for path, chain in rest.items():
        # Where letter case is ignored, a name that was given up answers for the new spelling.
        twin = wanted.get(fold(path), path)
        reversal.take_back(chain, is_absent=chain[-1].after is None and twin != path and disk.are_one(path, twin))
    for path in may_merge.protected & reversal.conflicts.keys():
        reversal.refuse(reversal.conflicts[path].step, _HOLDS_A_SECRET)
    databases.refuse_open_files(reversal, rest)
    until = max((share.change.at.timestamp() for share in shares), default=0)
    reversal.settle_folders(chains, [root.real for root in PathAccess(None).every_root], until)
    return reversal
