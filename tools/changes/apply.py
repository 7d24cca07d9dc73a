"""Applying a patch, and recording it as a change."""

import hashlib
import os
from typing import Any

from hermesbridge.auth.clients import Caller
from hermesbridge.lib.text import clip
from tools.access import switches, write_policy
from tools.access.view import Confinement
from tools.changes import journal
from tools.changes.undo import keep_within_size, without_diffs
from tools.fs import disk
from tools.fs.disk import FileWrite
from tools.models import Change
from tools.patching import diff_view, parsing, planning
from tools.patching.edits import Edit

# A file takes at least a block of the disk, so that many small changes are bounded too.
_LEAST_KEPT_BYTES = 4096


def apply(
    caller: Caller, patch: str, *, workdir: str = "", dry_run: bool = False, create_dirs: bool = False
) -> dict[str, Any]:
    edits = parsing.parse(patch)
    return apply_edits(caller, edits, patch.strip("\n"), workdir=workdir, dry_run=dry_run, create_dirs=create_dirs)


def apply_edits(
    caller: Caller, edits: list[Edit], request: str, *, workdir: str, dry_run: bool = False, create_dirs: bool = False
) -> dict[str, Any]:
    """Make all of the edits or none. `request` is a text by which a repeat of the same call is known."""
    with journal.locked():
        switches.may_patch(caller)
        confinement = Confinement(caller).within(workdir)
        # Relative paths mean other files once the default folder is another.
        places = [write_policy.locate(confinement, edit.target or edit.path).real for edit in edits]
        fingerprint = hashlib.sha256("\0".join([request, *places]).encode()).hexdigest()
        marks = {"dry_run": True} if dry_run else {}
        first = without_diffs().filter(fingerprint=fingerprint, client_id=caller.id, undone_at=None).first()
        if first and all(disk.digest_of(step["path"]) == step["after"] for step in first.steps):
            return {"change_id": str(first.pk), "files": first.files, "deduplicated": True} | marks
        plan = planning.make(confinement, edits, create_dirs=create_dirs)
        if dry_run:
            return {"files": plan.files} | marks
        change = _write(caller, fingerprint, plan)
        keep_within_size()
    return {"change_id": str(change.pk), "files": change.files}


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


def _record(step: FileWrite) -> dict[str, Any]:
    record: dict[str, Any] = {"path": step.path, "before": None, "after": step.after and step.after.digest}
    if step.before:
        record |= {"before": step.before.digest, "size": len(step.before.data), "mode": step.before.mode}
        record["mode_changed"] = step.after is not None and step.after.mode != step.before.mode
    return record
