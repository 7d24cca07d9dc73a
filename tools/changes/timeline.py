"""The recorded changes: finding them, and marking them as undone.

Whatever writes here does so under `journal.locked`.
"""

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from tools.changes.states import Step
from tools.fs import disk
from tools.models import Change
from tools.models.changes import Cause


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


def visible_to(caller: Caller | None) -> QuerySet[Change]:
    """Give a client's changes, or with no caller everyone's, newest first and without their large fields."""
    changes = Change.objects.defer("steps")
    return changes.filter(client_id=caller.id) if caller else changes


def find(change_id: str | int | None, caller: Caller | None) -> Change:
    """Find a change by its id. With none, find the newest patch that stands and is no part of a task."""
    own = visible_to(caller)
    given = "" if change_id is None else str(change_id).strip()
    if not given:
        change = own.filter(undone_at=None, cause=Cause.PATCH, task_id="").first()
        cause = "There is no patch left to undo."
    else:
        is_an_id = given.isdecimal() and len(given) < 18
        change = own.filter(pk=int(given)).first() if is_an_id else None
        cause = f"There is no change {clip(given, 40)!r}."
    if change is None:
        remedy = "The changes tool lists your ids." if caller else f"`{program.NAME} changes` lists the ids."
        raise BridgeError("change_not_found", cause, remedy, status=404)
    return change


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


def since(first: Change, caller: Caller | None) -> list[Change]:
    """List a change and the later ones, newest first, without those that an undo among them has cancelled."""
    start = min(first.parts, default=first.pk)
    later = Change.objects.defer("steps", "files").filter(pk__gte=start)
    if caller:
        later = later.filter(Q(client_id=caller.id) | Q(cause=Cause.UNDO))
    changes = [change for change in later if min(change.parts, default=start) >= start]
    left = {change.pk: change for change in changes}
    for change in changes:
        if change.undid and change.pk in left:
            is_anothers = caller is not None and change.client_id != caller.id
            if is_anothers or left.keys() >= set(change.undid):
                for pk in (change.pk, *change.undid):
                    left.pop(pk, None)
    return list(left.values())


def mark(ids: list[int], *, undone: bool) -> None:
    """Mark changes as undone or as standing. Whatever an undo among them took back goes the other way."""
    for pk in sorted(ids, reverse=undone):
        Change.objects.filter(pk=pk).update(undone_at=timezone.now() if undone else None)
        undid = Change.objects.filter(pk=pk).values_list("undid", flat=True).first()
        if undid:
            mark(undid, undone=not undone)
