"""Undoing a change, and keeping the data for that within bounds."""

from contextlib import suppress
from datetime import datetime

from django.db import DatabaseError
from django.db.models import QuerySet, Sum
from django.utils import timezone

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import switches, write_policy
from tools.access.view import Confinement
from tools.changes import journal
from tools.fs import disk
from tools.fs.disk import Content, FileWrite
from tools.models import Change
from tools.patching import planning


def without_diffs() -> QuerySet[Change]:
    return Change.objects.defer("diff")


MAX_KEPT_BYTES = 200 * 1024 * 1024


def undo(change_id: str | int | None = None, caller: Caller | None = None) -> Change:
    """Restore what a change replaced; the newest that stands, by default. With no caller, as the owner: anyone's."""
    with journal.locked():
        change = _find(change_id, caller)
        if caller:
            switches.may_patch(caller)
            confinement = Confinement(caller)
            for step in change.steps:
                write_policy.locate(confinement, step["path"])
        with journal.transaction(_steps_back(change)) as entry:
            change.undone_at = timezone.now()
            Change.objects.filter(pk=change.pk).update(undone_at=change.undone_at, undo_token=entry.token)
        disk.remove_empty_folders(change.folders)
    return change


def undone_files(change: Change) -> list[dict[str, str]]:
    return [{"path": step["path"], "action": "restore" if step["before"] else "delete"} for step in change.steps]


def forget(cutoff: datetime) -> None:
    while old := list(Change.objects.filter(at__lt=cutoff).order_by().values_list("pk", "token")[:200]):
        with journal.locked():
            for _, token in old:
                journal.kept_file(token).unlink(missing_ok=True)
            Change.objects.filter(pk__in=[pk for pk, _ in old]).delete()


def _find(change_id: str | int | None, caller: Caller | None) -> Change:
    own = without_diffs().filter(client_id=caller.id) if caller else without_diffs()
    given = "" if change_id is None else str(change_id).strip()
    if not given:
        change, cause = own.filter(undone_at=None).first(), "There is no change left to undo."
    else:
        change = own.filter(pk=int(given)).first() if given.isdecimal() and len(given) < 18 else None
        remedy = "Give a change_id that apply_patch gave you." if caller else "The admin lists them under Changes."
        cause = f"There is no change {clip(given, 40)!r}. {remedy}"
    if change is None:
        raise BridgeError("change_not_found", cause, status=404)
    if change.undone_at:
        raise BridgeError("already_undone", f"{change} has been undone already.", "Nothing more is needed.", status=409)
    return change


def _steps_back(change: Change) -> list[FileWrite]:
    gone = BridgeError(
        "undo_expired", f"The undo data of {change} is no longer kept.", "Reverse it with a new patch.", status=410
    )
    if change.kept_bytes is None:
        raise gone
    kept = b""
    with suppress(FileNotFoundError):
        kept = journal.kept_file(change.token).read_bytes()
    steps, offset = [], 0
    for record in change.steps:
        path, now, earlier = record["path"], None, None
        try:
            now = disk.load(path, planning.MAX_FILE_BYTES)
            unchanged = (now and now.digest) == record["after"]
        except OSError:
            unchanged = False
        if not unchanged:
            raise BridgeError(
                "file_changed",
                f"{path} has changed since {change}, so nothing was undone.",
                "Undo the later changes first, or reverse this one with a new patch.",
                status=409,
            )
        if record["before"]:
            mode = now.mode if now and not record["mode_changed"] else record["mode"]
            earlier = Content(kept[offset : offset + record["size"]], mode)
            offset += record["size"]
            if earlier.digest != record["before"]:
                raise gone
        steps.append(FileWrite(path, now, earlier))
    return steps


def keep_within_size() -> None:
    """Drop the undo data and diffs of the oldest changes. The patch has landed, so a failure here is not its own."""
    with suppress(OSError, DatabaseError):
        kept = Change.objects.filter(kept_bytes__gt=0)
        excess = (kept.aggregate(total=Sum("kept_bytes"))["total"] or 0) - MAX_KEPT_BYTES
        while excess > 0 and (oldest := kept.only("token", "kept_bytes").last()):
            journal.kept_file(oldest.token).unlink(missing_ok=True)
            Change.objects.filter(pk=oldest.pk).update(kept_bytes=None, diff="")
            excess -= oldest.kept_bytes or 0
