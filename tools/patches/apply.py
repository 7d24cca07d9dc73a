"""Applying a patch, an edit or a whole file, and recording it as a change."""

import hashlib
import stat
from contextlib import nullcontext
from typing import Any

from hermesbridge.auth.clients import Caller
from hermesbridge.lib.text import clip
from tools.access import switches
from tools.access.paths import PathAccess, locate_to_write
from tools.changes import approval, journal, recorder, timeline
from tools.fs import disk
from tools.patches import parser
from tools.patches.edits import Edit
from tools.patches.plan import make_plan

MAX_NOTE_CHARACTERS = 4000


def apply(caller: Caller, patch: str, *, workdir: str = "", **more: Any) -> dict[str, Any]:
    """Apply a patch's text, with the options of `apply_edits`."""
    return apply_edits(caller, parser.parse(patch), patch.strip("\n"), workdir=workdir, **more)


def apply_edits(
    caller: Caller,
    edits: list[Edit],
    request: str,
    *,
    workdir: str,
    dry_run: bool = False,
    create_dirs: bool = False,
    approved: str = "",
) -> dict[str, Any]:
    """Make all of the edits or none.

    `request` is a text by which a repeat of the same call is known, and `approved` the seal of the owner's yes.
    """
    with nullcontext() if dry_run else journal.locked():
        switches.may_patch(caller)
        path_access = PathAccess(caller).within(workdir)
        # Relative paths mean other files once the default folder is another.
        places = [locate_to_write(path_access, edit.target or edit.path) for edit in edits]
        recorder.require_present([place.root.real for place in places])
        paths = [place.real for place in places]
        fingerprint = hashlib.sha256("\0".join([request, *paths]).encode()).hexdigest()
        marks = {"dry_run": True} if dry_run else {}
        first = timeline.repeated(caller, fingerprint)
        if first and all(map(_has_its_mode, edits, paths)):
            return {"change_id": str(first.pk), "files": first.files, "deduplicated": True} | marks
        plan = make_plan(path_access, edits, create_dirs=create_dirs)
        if dry_run:
            return {"files": plan.files} | _note(plan.notes) | marks
        approval.require_approval(plan.steps, approved)
        change = recorder.record_patch(caller, plan.steps, files=plan.files, fingerprint=fingerprint)
    return {"change_id": str(change.pk), "files": change.files} | _note([change.flag, *plan.notes])


def _has_its_mode(edit: Edit, path: str) -> bool:
    if edit.executable is None:
        return True
    status = disk.status_of(path)
    return status is None or bool(status.st_mode & stat.S_IXUSR) == edit.executable


def _note(sentences: list[str]) -> dict[str, str]:
    text = " ".join(filter(None, sentences))
    return {"note": clip(text, MAX_NOTE_CHARACTERS)} if text else {}
