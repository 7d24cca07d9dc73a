"""Applying a patch, undoing it, and keeping the data for that within bounds."""

import hashlib
import os
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.db import DatabaseError
from django.db.models import QuerySet, Sum
from django.utils import timezone

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools import journal
from tools.access import switches, write_policy
from tools.access.view import Confinement
from tools.fs import disk
from tools.fs.disk import Content
from tools.journal import Step
from tools.models import Change
from tools.patching import diff_view, parsing, planning

MAX_KEPT_BYTES = 200 * 1024 * 1024
# A file takes at least a block of the disk, so that many small changes are bounded too.
_LEAST_KEPT_BYTES = 4096


def apply(caller: Caller, patch: str, *, dry_run: bool = False, create_dirs: bool = False) -> dict[str, Any]:
    edits = parsing.parse(patch)
    with journal.locked():
        switches.may_patch(caller)
        confinement = Confinement(caller)
        # Relative paths mean other files once the default root is another.
        places = [write_policy.locate(confinement, edit.target or edit.path).real for edit in edits]
        fingerprint = hashlib.sha256("\0".join([patch.strip("\n"), *places]).encode()).hexdigest()
        marks = {"dry_run": True} if dry_run else {}
        first = _listed().filter(fingerprint=fingerprint, client_id=caller.id, undone_at=None).first()
        if first and all(disk.digest_of(step["path"]) == step["after"] for step in first.steps):
            return {"change_id": str(first.pk), "files": first.files, "deduplicated": True} | marks
        plan = planning.make(confinement, edits, create_dirs=create_dirs)
        if dry_run:
            return {"files": plan.files} | marks
        change = _write(caller, fingerprint, plan)
        _keep_within_size()
    return {"change_id": str(change.pk), "files": change.files}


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


def _listed() -> QuerySet[Change]:
    return Change.objects.defer("diff")


def _write(caller: Caller, fingerprint: str, plan: planning.Plan) -> Change:
    kept = b"".join(step.before.data for step in plan.steps if step.before)
    diff = diff_view.joined(plan.diffs)
    with journal.transaction(plan.steps, keep=kept) as entry:
        return Change.objects.create(
            client_id=caller.id,
            client_name=caller.name,
            summary=clip(", ".join(os.path.basename(file["path"]) for file in plan.files), 300),
            fingerprint=fingerprint,
            token=entry.token,
            kept_bytes=len(kept) + len(diff.encode()) + _LEAST_KEPT_BYTES,
            files=plan.files,
            steps=[_record(step) for step in plan.steps],
            folders=entry.folders,
            diff=diff,
        )


def _record(step: Step) -> dict[str, Any]:
    record: dict[str, Any] = {"path": step.path, "before": None, "after": step.after and step.after.digest}
    if step.before:
        record |= {"before": step.before.digest, "size": len(step.before.data), "mode": step.before.mode}
        record["mode_changed"] = step.after is not None and step.after.mode != step.before.mode
    return record


def _find(change_id: str | int | None, caller: Caller | None) -> Change:
    own = _listed().filter(client_id=caller.id) if caller else _listed()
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
        raise BridgeError("already_undone", f"{change} has been undone already. Nothing more is needed.", status=409)
    return change


def _steps_back(change: Change) -> list[Step]:
    gone = BridgeError(
        "undo_expired", f"The undo data of {change} is no longer kept. Reverse it with a new patch.", status=410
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
                f"{path} has changed since {change}, so nothing was undone. Undo the later changes first, "
                "or reverse this one with a new patch.",
                status=409,
            )
        if record["before"]:
            mode = now.mode if now and not record["mode_changed"] else record["mode"]
            earlier = Content(kept[offset : offset + record["size"]], mode)
            offset += record["size"]
            if earlier.digest != record["before"]:
                raise gone
        steps.append(Step(path, now, earlier))
    return steps


def _keep_within_size() -> None:
    """Drop the undo data and diffs of the oldest changes. The patch has landed, so a failure here is not its own."""
    with suppress(OSError, DatabaseError):
        kept = Change.objects.filter(kept_bytes__gt=0)
        excess = (kept.aggregate(total=Sum("kept_bytes"))["total"] or 0) - MAX_KEPT_BYTES
        while excess > 0 and (oldest := kept.only("token", "kept_bytes").last()):
            journal.kept_file(oldest.token).unlink(missing_ok=True)
            Change.objects.filter(pk=oldest.pk).update(kept_bytes=None, diff="")
            excess -= oldest.kept_bytes or 0
