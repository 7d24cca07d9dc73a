"""The plan of a patch: every file checked, and its new bytes worked out, before any is written."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import paths, seen_files, writing
from tools.access.paths import CheckedPath, PathAccess
from tools.fs import disk, safe_open
from tools.fs.disk import FileContent, FileWrite, Folder, Symlink
from tools.fs.paths import fold, folders_above, is_inside, links_on_the_way
from tools.patches import content, matcher
from tools.patches.edits import Edit, FileAction

MAX_PATCHED_BYTES = 50 * 1024 * 1024
MAX_ENTRIES = 2000
MAX_FILE_BYTES = 10 * 1024 * 1024
MAX_NEW_FOLDERS = 1000


DraftNode = FileContent | Symlink | Folder


@dataclass
class PatchPlan:
    steps: list[FileWrite] = field(default_factory=list)
    files: list[dict[str, Any]] = field(default_factory=list)
    """What the client is told."""
    notes: list[str] = field(default_factory=list)


class PatchDraft:
    """The files as a patch has left them so far, since it may name one twice."""

    def __init__(self, path_access: PathAccess) -> None:
        self.path_access = path_access
        self.before: dict[str, DraftNode | None] = {}
        self.now: dict[str, DraftNode | None] = {}
        self.folder_entries = 0
        self._handled_bytes = 0

    def load(self, place: CheckedPath, given: str, limit: int = MAX_PATCHED_BYTES) -> DraftNode | None:
        """Give what is at a path by now, following no link."""
        if place.real not in self.now:
            try:
                status = disk.status_of(place.real)
                if status is None:
                    disk.load(place.real, 0)  # It raises if a file stands in place of one of the folders.
                else:
                    _require_size(given, status.st_size, limit)
                node = disk.load_node(place.real, limit)
            except OSError as error:
                raise self.path_access.failure(place, given, error) from None
            if isinstance(node, FileContent):
                _require_size(given, len(node.data), limit)
            self.before[place.real] = self.now[place.real] = node
        return self.now[place.real]

    def require_free(self, place: CheckedPath, given: str, remedy: str) -> None:
        if place.real in self.now:
            taken = self.now[place.real] is not None
        else:
            taken = os.path.lexists(place.real)
        if taken or paths.is_link(self.path_access, given):
            raise paths.already_there(given, remedy)
        self.load(place, given)

    def require_reachable(self, given: str) -> None:
        """Refuse a path through a link that the patch has removed, since on the disk it still leads elsewhere."""
        for link in links_on_the_way(self.path_access.spell_out(given)):
            if link in self.now and self.now[link] != self.before[link]:
                cause = f"{clip(given, 300)} leads through the link {clip(link, 300)}, which this patch removes first."
                raise BridgeError("invalid_path", cause, "Name the file by its real path, or send two patches.")

    def count(self, size: int) -> None:
        self._handled_bytes += size
        if self._handled_bytes > MAX_PATCHED_BYTES:
            remedy = "Send it in parts, or use a command."
            raise BridgeError("too_large", "The change's files are over 50 MiB in all.", remedy, status=413)


def make_plan(path_access: PathAccess, edits: list[Edit]) -> PatchPlan:
    draft = PatchDraft(path_access)
    plan = PatchPlan()
    deadline = matcher.deadline()
    replaced_in: set[str] = set()
    for edit in edits:
        if edit.path_if_missing and not os.path.lexists(path_access.locate(edit.path).real):
            edit = replace(edit, path=edit.path_if_missing)
        if edit.action is FileAction.COPY:
            place = path_access.locate(edit.path)
        else:
            place = writing.locate_to_write(path_access, edit.path)
        if edit.replacement and place.real in replaced_in:  # It is named twice, perhaps through a link.
            continue
        replaced_in.add(place.real)
        if draft.folder_entries:  # A link is removed only with its folder.
            for given in filter(None, (edit.path, edit.target)):
                draft.require_reachable(given)
        _plan_edit(draft, plan, edit, place, deadline)
    _keep_folders_in_use(draft)
    if any(edit.from_git for edit in edits):
        _remove_emptied_folders(draft, [path for path, now in draft.now.items() if draft.before[path] and not now])
    plan.steps = [
        FileWrite(path, draft.before[path], now) for path, now in draft.now.items() if now != draft.before[path]
    ]
    if not plan.steps and (edits[0].replacement or edits[0].content is not None):
        raise BridgeError("no_change", "The new text is the same as the old.", "Nothing more is needed.")
    if not plan.steps:
        raise BridgeError(
            "no_change", "The patch changes nothing.", "Mark lines to remove with - and lines to add with +."
        )
    _check_new_folders(draft, plan)
    return plan


def _plan_edit(draft: PatchDraft, plan: PatchPlan, edit: Edit, place: CheckedPath, deadline: float) -> None:
    path_access, action, name = draft.path_access, edit.action, clip(edit.path, 300)
    if action in (FileAction.DELETE, FileAction.MOVE) and paths.is_link(path_access, edit.path):
        raise BridgeError("invalid_path", f"{name} is a link, which a patch cannot delete or move.", "Use a command.")
    is_whole = edit.blind or (action is FileAction.MOVE and not edit.hunks)
    limit = MAX_PATCHED_BYTES if is_whole else MAX_FILE_BYTES
    old = draft.load(place, edit.path, limit)
    if is_whole and isinstance(old, Folder):
        _plan_folder(draft, plan, edit, place)
        return
    if action is FileAction.COPY:
        old = draft.before[place.real]  # As git means it.
    fills_it = edit.content is not None or [(hunk.stated, hunk.old) for hunk in edit.hunks] == [(0, [])]
    if action is FileAction.UPDATE and old is None and fills_it:
        action = FileAction.ADD
    if not isinstance(old, FileContent | None):
        raise path_access.failure(place, edit.path, OSError(0, "It is a folder or a link, and not a file"))
    if action is FileAction.ADD:
        _require_free(draft, place, edit.path, can_overwrite=edit.content is not None)
    elif old is None:
        raise path_access.failure(place, edit.path, FileNotFoundError())

    old = old or FileContent(b"", None)
    result = content.rewrite(edit, old.data, deadline)
    _require_size(edit.path, len(result.data), limit)
    draft.count(max(len(old.data), len(result.data)))
    plan.notes += result.notes
    if edit.content is not None and action is FileAction.UPDATE and result.data != old.data:
        _require_seen(path_access, place, old, name)
    if action in (FileAction.UPDATE, FileAction.MOVE) and result.data != old.data:
        _check_rewritten(plan, place, old, name)
    target = place
    if action in (FileAction.MOVE, FileAction.COPY):
        target = writing.locate_to_write(path_access, edit.target)
        if target.real == place.real and not paths.is_link(path_access, edit.target):
            action = FileAction.UPDATE
        else:
            _require_free(draft, target, edit.target)
    if action in (FileAction.DELETE, FileAction.MOVE):
        draft.now[place.real] = None
    if action is not FileAction.DELETE:
        draft.now[target.real] = replace(old, data=result.data).made_executable(edit.executable)

    signs = [line.sign for _, hunk in result.placed for line in hunk.lines]
    entry = {"path": target.real, "action": action.value, "added": signs.count("+"), "removed": signs.count("-")}
    if target.real != place.real:
        entry["from"] = place.real
    plan.files.append(entry)


def _require_free(draft: PatchDraft, place: CheckedPath, given: str, *, can_overwrite: bool = False) -> None:
    if given.endswith(("/", os.sep)):
        raise BridgeError("invalid_path", f"{clip(given, 300)} names a folder.", "Add the file's own name to it.")
    if can_overwrite:
        draft.require_free(place, given, "Set overwrite to replace it, or use edit.")
    else:
        draft.require_free(place, given, "Update it instead, or delete it earlier in the same patch.")


def _require_seen(path_access: PathAccess, place: CheckedPath, old: FileContent, name: str) -> None:
    if path_access.caller and seen_files.has_changed(path_access.caller, place.real, old.digest):
        cause = f"{name} has changed since you last read or wrote it, so it was not replaced."
        raise BridgeError("file_changed", cause, "Read it again, and keep what is new in it.", status=409)


def _require_size(given: str, size: int, limit: int) -> None:
    if size > limit:
        cause = f"{clip(given, 300)} is over {limit // 1024 // 1024} MiB."
        raise BridgeError("too_large", cause, "Use a command for it.", status=413)


def _check_rewritten(plan: PatchPlan, place: CheckedPath, old: FileContent, name: str) -> None:
    """Look at what is lost on a file that is replaced by a new one, and not written to."""
    if old.mode is None:
        return
    status = disk.status_of(place.real)
    if status is None:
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


def _check_new_folders(draft: PatchDraft, plan: PatchPlan) -> None:
    new_folders: set[str] = set()
    for path in sorted(step.path for step in plan.steps if step.after):
        for above in folders_above(path):
            if not isinstance(draft.now.get(above), Folder | None):
                raise BridgeError("invalid_patch", f"The patch makes {above} both a file and a folder.", "Rename one.")
        new_folders.update(folder for folder in disk.missing_folders(path) if not draft.now.get(folder))
        if len(new_folders) > MAX_NEW_FOLDERS:
            raise BridgeError(
                "too_large", f"A patch may make {MAX_NEW_FOLDERS:,} folders.", "Send it in parts.", status=413
            )
    for folder in sorted(new_folders):
        writing.locate_to_write(draft.path_access, folder)


def _plan_folder(draft: PatchDraft, plan: PatchPlan, edit: Edit, place: CheckedPath) -> None:
    taken = _take_away_folder(draft, place, edit.path)
    entry = {"path": place.real, "action": edit.action.value, "added": 0, "removed": 0, "entries": len(taken) - 1}
    if edit.action is FileAction.MOVE:
        target = writing.locate_to_write(draft.path_access, edit.target)
        _put_folder(draft, taken, place.real, target, edit.target)
        entry |= {"path": target.real, "from": place.real}
    plan.files.append(entry)


def _take_away_folder(draft: PatchDraft, place: CheckedPath, given: str) -> dict[str, DraftNode]:
    """Remove a folder from the draft, and give it and all that it held, by path. A link in it is not followed."""
    name = clip(given, 300)
    if any(is_inside(fold(root.real), fold(place.real)) for root in draft.path_access.every_root):
        cause = f"{name} is a root, or holds one."
        raise BridgeError("protected_path", cause, "Name the files and folders inside it instead.", status=403)
    _load_all(draft, place, name)
    taken = {path: node for path, node in draft.now.items() if node and is_inside(path, place.real)}
    draft.now |= dict.fromkeys(taken)
    return taken


def _put_folder(draft: PatchDraft, taken: dict[str, DraftNode], source: str, target: CheckedPath, given: str) -> None:
    if is_inside(target.real, source):
        raise BridgeError("invalid_path", f"{clip(given, 300)} is inside the folder that moves.", "Choose another.")
    for path, node in taken.items():
        moved = target.real + path[len(source) :]
        place = writing.locate_to_write(draft.path_access, moved)
        draft.require_free(place, moved, "Give the folder's whole new path, which must not exist yet.")
        draft.now[moved] = node


def _keep_folders_in_use(draft: PatchDraft) -> None:
    """Keep a deleted folder if the patch goes on to put something in it."""
    for path in [path for path, node in draft.now.items() if node]:
        for folder in folders_above(path):
            if isinstance(draft.before.get(folder), Folder) and draft.now[folder] is None:
                draft.now[folder] = draft.before[folder]


def _remove_emptied_folders(draft: PatchDraft, removed: list[str]) -> None:
    """Remove each folder above these files that has nothing left in it, short of a root or the working folder."""
    kept = {root.real for root in draft.path_access.every_root}
    with suppress(BridgeError):
        kept.add(draft.path_access.default_folder())
    for folder in sorted(set(map(os.path.dirname, removed)), reverse=True):
        with suppress(BridgeError, OSError):
            while folder not in kept and _is_emptied(draft, folder):
                draft.load(writing.locate_to_write(draft.path_access, folder), folder)
                draft.now[folder] = None
                folder = os.path.dirname(folder)


def _is_emptied(draft: PatchDraft, folder: str) -> bool:
    with safe_open.scan_folder(folder) as entries:
        if not all(draft.now.get(os.path.join(folder, entry.name), True) is None for entry in entries):
            return False
    return not any(node and path.startswith(folder + os.sep) for path, node in draft.now.items())


def _load_all(draft: PatchDraft, top: CheckedPath, name: str) -> None:
    pending = [top] if isinstance(draft.before[top.real], Folder) else []
    while pending:
        folder = pending.pop()
        try:
            with safe_open.scan_folder(folder.real) as scan:
                entries = [(entry.name, entry.is_symlink()) for entry in islice(scan, MAX_ENTRIES + 1)]
        except OSError as error:
            raise draft.path_access.failure(folder, folder.real, error) from None
        draft.folder_entries += len(entries)
        if draft.folder_entries > MAX_ENTRIES:
            cause = f"With {name}, the patch would delete or move over {MAX_ENTRIES:,} files and folders."
            raise BridgeError("too_large", cause, "Send it in parts, or use a command.", status=413)
        for entry, is_link in entries:
            place = _checked(draft, folder, entry, name, is_link=is_link)
            draft.load(place, place.real)
            node = draft.before[place.real]
            if isinstance(node, FileContent):
                draft.count(len(node.data))
            elif isinstance(node, Folder):
                pending.append(place)


def _checked(draft: PatchDraft, folder: CheckedPath, entry: str, name: str, *, is_link: bool) -> CheckedPath:
    """Check an entry as if the patch had named it. The refusal names none, since a protected name is never listed."""
    path = os.path.join(folder.real, entry)
    cause = f"{name} holds something protected, such as a .env file or a .git folder, so nothing was changed."
    refusal = BridgeError("protected_path", cause, "Name the other files in it instead.", status=403)
    if is_link:
        is_own = any(is_inside(fold(own), fold(path)) for own in paths.bridge_files())
        if is_own or fold(entry) == ".git" or draft.path_access.hides(path, os.path.isdir(path)):
            raise refusal
        return replace(folder, real=path)
    try:
        place = writing.locate_to_write(draft.path_access, path)
    except BridgeError as error:
        if error.code == "protected_path":
            raise refusal from None
        raise
    if place.real != path:  # It has become a link just now.
        raise refusal
    return place
