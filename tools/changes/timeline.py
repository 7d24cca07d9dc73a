"""The recorded changes: finding them by id, client, task or path."""

import os
from collections.abc import Iterable

from django.db.models import BooleanField, Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, encodable
from tools.access.paths import PathAccess
from tools.changes.states import Step
from tools.fs import disk
from tools.fs.paths import folders_above
from tools.models import Change
from tools.models.changes import Cause

MAX_SEARCHED = 500


def steps_of(change: Change) -> list[Step]:
    steps = map(Step.from_json, change.steps)
    return [step if step.was_scanned else step._replace(order=(change.pk, 0)) for step in steps]


def repeated(caller: Caller, fingerprint: str) -> Change | None:
    """Find the same patch by the same client, if its files are still as it left them."""
    first = Change.objects.filter(fingerprint=fingerprint, client_id=caller.id, undone_at=None).first()
    if first is None or not first.steps:
        return None
    for step in steps_of(first):
        left = step.after.digest if step.after else None
        if disk.digest_of(step.path) != left:
            return None
    return first


def visible_to(caller: Caller | None, *, client_name: str = "", task_id: str = "") -> QuerySet[Change]:
    """Give a client's changes, or with no caller everyone's, newest first and without their large fields."""
    changes = Change.objects.defer("steps", "took_back")
    if caller:
        changes = changes.filter(client_id=caller.id)
    if client_name:
        changes = changes.filter(client_name=client_name)
    if task_id:
        changes = changes.filter(task_id=task_id)
    return changes


def of_known_cause(changes: QuerySet[Change]) -> QuerySet[Change]:
    """Leave out what was only found changed beside a command, which is most often the owner's own work."""
    return changes.exclude(cause=Cause.UNKNOWN)


def find(change_id: str | int | None, caller: Caller | None, *, client_name: str = "", task_id: str = "") -> Change:
    given = str(change_id).strip()
    change = None
    if given.isdecimal() and len(given) < 18:
        change = visible_to(caller, client_name=client_name, task_id=task_id).filter(pk=int(given)).first()
    if change is None:
        raise _not_found(f"There is no change {clip(given, 40)!r}{_whose(client_name, task_id)}.", caller)
    return change


def newest(caller: Caller | None, *, client_name: str = "", task_id: str = "") -> Change:
    """Find the newest change that stands and is no undo, so that asking again after each undo goes further back.

    A task finds only its own. Its client finds it as a whole, once it is over.
    """
    change = _standing(caller, client_name, task_id).first()
    if change is None:
        raise none_left(caller, client_name=client_name, task_id=task_id)
    return change


def next_to_undo(change: Change, caller: Caller | None, *, client_name: str = "") -> Change | None:
    """Find the newest change before this one that stands, and whose undo data is kept."""
    earlier = _standing(caller, client_name, "").filter(pk__lt=change.pk, kept_bytes__gt=0)
    return earlier.exclude(pk__in=change.parts).first()


def none_left(caller: Caller | None, *, client_name: str, task_id: str, since: Change | None = None) -> BridgeError:
    when = f" from {since} on" if since else ""
    return _not_found(f"There is no change{_whose(client_name, task_id)} left to undo{when}.", caller)


def _standing(caller: Caller | None, client_name: str, task_id: str) -> QuerySet[Change]:
    if caller and caller.task_id:
        task_id = caller.task_id
    changes = visible_to(caller, client_name=client_name, task_id=task_id)
    if caller and not task_id:
        changes = changes.filter(Q(task_id="") | Q(cause__in=[Cause.TASK, Cause.WORKER]))
    return of_known_cause(changes).filter(undone_at=None).exclude(cause=Cause.UNDO)


def _whose(client_name: str, task_id: str) -> str:
    if task_id:
        return f" of task {clip(task_id, 40)!r}"
    return f" by {clip(client_name, 64)!r}" if client_name else ""


def _not_found(cause: str, caller: Caller | None) -> BridgeError:
    remedy = "The changes tool lists your ids." if caller else f"`{program.NAME} changes` lists the ids."
    return BridgeError("change_not_found", cause, remedy, status=404)


def without_parts(changes: QuerySet[Change]) -> QuerySet[Change]:
    """Leave out the changes for which a task's change stands."""
    wholes = Change.objects.filter(task_id=OuterRef("task_id"), pk__gt=OuterRef("pk")).exclude(parts=[])
    return changes.filter(Q(task_id="") | ~Exists(wholes))


def with_parts(change: Change) -> list[Change]:
    """List a change and those that it stands for, newest first. One that has been deleted makes the whole too old."""
    if not change.parts:
        return [change]
    parts = list(Change.objects.filter(task_id=change.task_id, pk__lt=change.pk))
    if {part.pk for part in parts} != set(change.parts):
        change.kept_bytes = None
    return [change, *parts]


def naming(text: str) -> RawSQL:
    """Give a condition for the changes in which any path holds this text, however many files they have."""
    paths = "SELECT lower(json_extract(value, '$[1]')) AS path FROM json_each(tools_change.steps)"
    query = f"EXISTS (SELECT 1 FROM ({paths}) WHERE instr(path, lower(%s)))"
    return RawSQL(query, [text], output_field=BooleanField())


def paths_among(paths: Iterable[str], named: Iterable[str]) -> set[str]:
    """Pick the paths that are named, or lie in a folder that is."""
    wanted = {spelling for path in named for spelling in spellings_of(path)}
    return {path for path in paths if encodable(path) in wanted or not wanted.isdisjoint([path, *folders_above(path)])}


def spellings_of(path: str) -> set[str]:
    """Give what an absolute path may mean. A change names real paths, but the last name may itself be a link."""
    path = os.path.normpath(path)
    folder, name = os.path.split(path)
    spellings = {path, os.path.join(os.path.realpath(folder), name)}
    if any(root.path == path for root in PathAccess(None).every_root):
        spellings.add(os.path.realpath(path))
    return spellings


def touching(changes: QuerySet[Change], path: str, in_project: str = "") -> list[Change]:
    """Pick, among the newest of these changes, those that hold a file, or anything in a folder.

    `in_project` is another name for it, which starts from each change's own project.
    """
    found = []
    for change in changes[:MAX_SEARCHED]:
        named = [path, os.path.join(change.main_project, in_project)] if in_project else [path]
        if paths_among((step.path for part in with_parts(change) for step in steps_of(part)), named):
            found.append(change)
    return found
