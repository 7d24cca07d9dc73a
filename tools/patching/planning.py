"""Checking every file of a patch, and working out its new bytes, before any is written."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import paths
from tools.access.paths import CheckedPath, PathAccess
from tools.fs import disk
from tools.fs.disk import Content, FileWrite, Folder
from tools.patching import diff_view, folders, line_index, rewriting
from tools.patching.draft import MAX_PATCHED_BYTES, Draft, require_size
from tools.patching.edits import Action, Edit

MAX_FILE_BYTES = 10 * 1024 * 1024
MAX_NEW_FOLDERS = 1000


@dataclass
class Plan:
    steps: list[FileWrite] = field(default_factory=list)
    files: list[dict[str, Any]] = field(default_factory=list)
    """What the client is told."""
    notes: list[str] = field(default_factory=list)
    diffs: list[str] = field(default_factory=list)


def make(path_access: PathAccess, edits: list[Edit], *, create_dirs: bool) -> Plan:
    draft, plan, deadline = Draft(path_access), Plan(), line_index.deadline()
    replaced_in: set[str] = set()
    for edit in edits:
        if edit.path_if_missing and not os.path.lexists(path_access.locate(edit.path).real):
            edit = replace(edit, path=edit.path_if_missing)
        is_copy = edit.action is Action.COPY
        place = path_access.locate(edit.path) if is_copy else paths.locate_to_write(path_access, edit.path)
        if edit.replacement and place.real in replaced_in:  # It is named twice, perhaps through a link.
            continue
        replaced_in.add(place.real)
        if draft.folder_entries:  # A link is removed only with its folder.
            for given in filter(None, (edit.path, edit.target)):
                draft.require_reachable(given)
        _take(draft, plan, edit, place, deadline)
    folders.keep_those_in_use(draft)
    if any(edit.from_git for edit in edits):
        folders.remove_emptied(draft, [path for path, now in draft.now.items() if draft.before[path] and not now])
    plan.steps = [
        FileWrite(path, draft.before[path], now) for path, now in draft.now.items() if now != draft.before[path]
    ]
    if not plan.steps and (edits[0].replacement or edits[0].content is not None):
        raise BridgeError("no_change", "The new text is the same as the old.", "Nothing more is needed.")
    if not plan.steps:
        raise BridgeError(
            "no_change", "The patch changes nothing.", "Mark lines to remove with - and lines to add with +."
        )
    _check_new_folders(draft, plan, create_dirs=create_dirs)
    return plan


def _take(draft: Draft, plan: Plan, edit: Edit, place: CheckedPath, deadline: float) -> None:
    path_access, action, name = draft.path_access, edit.action, clip(edit.path, 300)
    if action in (Action.DELETE, Action.MOVE) and paths.is_link(path_access, edit.path):
        raise BridgeError("invalid_path", f"{name} is a link, which a patch cannot delete or move.", "Use a command.")
    is_whole = edit.blind or (action is Action.MOVE and not edit.hunks)
    limit = MAX_PATCHED_BYTES if is_whole else MAX_FILE_BYTES
    old = draft.load(place, edit.path, limit)
    if is_whole and isinstance(old, Folder):
        _take_folder(draft, plan, edit, place)
        return
    if action is Action.COPY:
        old = draft.before[place.real]  # As git means it.
    fills_it = edit.content is not None or [(hunk.stated, hunk.old) for hunk in edit.hunks] == [(0, [])]
    if action is Action.UPDATE and old is None and fills_it:
        action = Action.ADD
    if not isinstance(old, Content | None):
        raise path_access.failure(place, edit.path, OSError(0, "It is a folder or a link, and not a file"))
    if action is Action.ADD:
        _require_free(draft, place, edit.path, can_overwrite=edit.content is not None)
    elif old is None:
        raise path_access.failure(place, edit.path, FileNotFoundError())

    old = old or Content(b"", None)
    result = rewriting.rewrite(edit, old.data, deadline)
    require_size(edit.path, len(result.data), limit)
    draft.count(max(len(old.data), len(result.data)))
    plan.notes += result.notes
    if action in (Action.UPDATE, Action.MOVE) and result.data != old.data:
        _check_rewritten(plan, place, old, name)
    target = place
    if action in (Action.MOVE, Action.COPY):
        target = paths.locate_to_write(path_access, edit.target)
        if target.real == place.real and not paths.is_link(path_access, edit.target):
            action = Action.UPDATE
        else:
            _require_free(draft, target, edit.target)
    if action in (Action.DELETE, Action.MOVE):
        draft.now[place.real] = None
    if action is not Action.DELETE:
        draft.now[target.real] = replace(old, data=result.data).made_executable(edit.executable)

    signs = [line.sign for _, hunk in result.placed for line in hunk.lines]
    entry = {"path": target.real, "action": action.value, "added": signs.count("+"), "removed": signs.count("-")}
    plan.files.append(entry if target.real == place.real else entry | {"from": place.real})
    names = None if action is Action.ADD else place.real, None if action is Action.DELETE else target.real
    plan.diffs.append(diff_view.file_diff(*names, result.placed))


def _take_folder(draft: Draft, plan: Plan, edit: Edit, place: CheckedPath) -> None:
    taken, target = folders.take_away(draft, place, edit.path), None
    entry = {"path": place.real, "action": edit.action.value, "added": 0, "removed": 0, "entries": len(taken) - 1}
    if edit.action is Action.MOVE:
        target = paths.locate_to_write(draft.path_access, edit.target)
        folders.put(draft, taken, place.real, target, edit.target)
        entry |= {"path": target.real, "from": place.real}
    plan.files.append(entry)
    plan.diffs.append(diff_view.file_diff(place.real, target.real if target else None, []))


def _require_free(draft: Draft, place: CheckedPath, given: str, *, can_overwrite: bool = False) -> None:
    if given.endswith(("/", os.sep)):
        raise BridgeError("invalid_path", f"{clip(given, 300)} names a folder.", "Add the file's own name to it.")
    if can_overwrite:
        draft.require_free(place, given, "Set overwrite to replace it, or use edit.")
    else:
        draft.require_free(place, given, "Update it instead, or delete it earlier in the same patch.")


def _check_rewritten(plan: Plan, place: CheckedPath, old: Content, name: str) -> None:
    """Look at what is lost on a file that is replaced by a new one, and not written to."""
    if old.mode is None or (status := disk.status_of(place.real)) is None:
        return
    if not (old.mode & 0o222 and os.access(place.real, os.W_OK)):
        raise BridgeError(
            "read_only",
            f"{name} is a read-only file, with mode {old.mode:o}, so nothing was changed.",
            "If it is meant to be edited, make it writable with chmod, or ask the owner to.",
            status=403,
        )
    if status.st_nlink > 1:
        plan.notes.append(f"{name} had other hard links, which keep the old content.")


def _check_new_folders(draft: Draft, plan: Plan, *, create_dirs: bool) -> None:
    new_folders: set[str] = set()
    for path in sorted(step.path for step in plan.steps if step.after):
        above = path
        while above != (above := os.path.dirname(above)):
            if not isinstance(draft.now.get(above), Folder | None):
                raise BridgeError("invalid_patch", f"The patch makes {above} both a file and a folder.", "Rename one.")
        missing = [folder for folder in disk.missing_folders(path) if not draft.now.get(folder)]
        if missing and not create_dirs:
            raise BridgeError(
                "no_parent",
                f"The folder {missing[-1]} does not exist.",
                "Check the path, or call again with create_dirs true.",
                status=404,
            )
        new_folders.update(missing)
        if len(new_folders) > MAX_NEW_FOLDERS:
            raise BridgeError(
                "too_large", f"A patch may make {MAX_NEW_FOLDERS:,} folders.", "Send it in parts.", status=413
            )
    for folder in sorted(new_folders):
        paths.locate_to_write(draft.path_access, folder)
