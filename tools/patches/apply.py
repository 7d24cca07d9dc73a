"""Applying a patch, an edit or a whole file, and recording it as a change."""

import hashlib
import stat
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

from django.utils import timezone

from hermesbridge.auth.clients import Caller
from hermesbridge.lib.text import clip
from tools.access import seen_files, switches
from tools.access.paths import CheckedPath, PathAccess, already_there
from tools.access.writing import locate_to_write
from tools.changes import approval, journal, recorder, timeline
from tools.fs import disk
from tools.fs.disk import FileContent, FileWrite
from tools.patches import content, parser
from tools.patches.edits import Edit, FileAction
from tools.patches.plan import make_plan

MAX_NOTE_CHARACTERS = 4000
_REPEATED = "This was taken for a retry, so nothing more changed. To make it twice, vary it or wait two minutes."
RETRY_TIME = timedelta(minutes=2)
"""For so long, the same call is taken for a retry by a client that lost the reply. Most give up after a minute."""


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
    approved: str = "",
    view: Callable[[Caller], PathAccess] = PathAccess,
) -> dict[str, Any]:
    """Make all of the edits or none.

    `request` is a text by which a repeat of the same call is known, and `approved` the seal of the owner's yes.
    """
    with nullcontext() if dry_run else journal.locked():
        switches.may_patch(caller)
        path_access = view(caller).within(workdir)
        if edits[0].content is not None and path_access.is_in_own_tmp(
            (place := path_access.locate(edits[0].path)).real
        ):
            return _write_in_tmp(path_access, place, edits[0])
        # Relative paths mean other files once the default folder is another.
        places = [locate_to_write(path_access, edit.target or edit.path) for edit in edits]
        recorder.require_present([place.root.real for place in places])
        paths = [place.real for place in places]
        fingerprint = hashlib.sha256("\0".join([request, *paths]).encode()).hexdigest()
        marks: dict[str, Any] = {"dry_run": True} if dry_run else {}
        first = timeline.repeated(caller, fingerprint)
        if first and timezone.now() - first.at < RETRY_TIME and all(map(_has_its_mode, edits, paths)):
            marks |= {"deduplicated": True} | _note([_REPEATED])
            return {"change_id": str(first.pk), "files": _shown(path_access, first.files)} | marks
        plan = make_plan(path_access, edits)
        if dry_run:
            return {"files": _shown(path_access, plan.files)} | _note(plan.notes) | marks
        approval.require_approval(plan.steps, approved)
        change = recorder.record_patch(caller, plan.steps, files=plan.files, fingerprint=fingerprint)
        _remember(caller, plan.steps)
    return {"change_id": str(change.pk), "files": _shown(path_access, change.files)} | _note([change.flag, *plan.notes])


def _remember(caller: Caller, steps: list[FileWrite]) -> None:
    """The client knows what it wrote. A change that it had not seen before its edit, it has still not seen."""
    for step in steps:
        if step.after and not (step.before and seen_files.has_changed(caller, step.path, step.before.digest)):
            seen_files.remember(caller, step.path, step.after.digest)


def _write_in_tmp(path_access: PathAccess, place: CheckedPath, edit: Edit) -> dict[str, Any]:
    """Write a file in the client's own /tmp. Nothing of the owner's is there, so it is no change to record."""
    result = content.rewrite(edit, b"")
    try:
        exists = disk.status_of(place.real) is not None
        if exists and edit.action is FileAction.ADD:
            raise already_there(edit.path, "Set overwrite to replace it.")
        old = disk.load(place.real, seen_files.MAX_BYTES) if exists else None
        for folder in sorted(disk.missing_folders(place.real)):
            disk.make_folder(folder)
        disk.replace_with(place.real, FileContent(result.data, old.mode if old else None))
    except OSError as error:
        raise path_access.failure(place, edit.path, error) from None
    return {"files": [{"path": path_access.shown(place.real), "action": "update" if exists else "add"}]}


def _shown(path_access: PathAccess, files: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [file | {key: path_access.shown(file[key]) for key in ("path", "from") if key in file} for file in files]


def _has_its_mode(edit: Edit, path: str) -> bool:
    if edit.executable is None:
        return True
    status = disk.status_of(path)
    return status is None or bool(status.st_mode & stat.S_IXUSR) == edit.executable


def _note(sentences: list[str]) -> dict[str, str]:
    text = " ".join(filter(None, sentences))
    return {"note": clip(text, MAX_NOTE_CHARACTERS)} if text else {}
