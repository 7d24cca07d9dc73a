"""Planning to delete or move a whole folder, and to remove the folders that a git diff empties."""

import os
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import paths
from tools.access.paths import CheckedPath
from tools.fs import safe_open
from tools.fs.disk import Content, Folder
from tools.fs.paths import fold, is_inside
from tools.patching.draft import Draft, Node

MAX_ENTRIES = 2000


def take_away(draft: Draft, place: CheckedPath, given: str) -> dict[str, Node]:
    """Remove a folder from the draft, and give it and all that it held, by path. A link in it is not followed."""
    name = clip(given, 300)
    if any(is_inside(fold(root.real), fold(place.real)) for root in draft.path_access.every_root):
        cause = f"{name} is a root, or holds one."
        raise BridgeError("protected_path", cause, "Name the files and folders inside it instead.", status=403)
    _load_all(draft, place, name)
    taken = {path: node for path, node in draft.now.items() if node and is_inside(path, place.real)}
    draft.now |= dict.fromkeys(taken)
    return taken


def put(draft: Draft, taken: dict[str, Node], source: str, target: CheckedPath, given: str) -> None:
    if is_inside(target.real, source):
        raise BridgeError("invalid_path", f"{clip(given, 300)} is inside the folder that moves.", "Choose another.")
    for path, node in taken.items():
        moved = target.real + path[len(source) :]
        place = paths.locate_to_write(draft.path_access, moved)
        draft.require_free(place, moved, "Give the folder's whole new path, which must not exist yet.")
        draft.now[moved] = node


def keep_those_in_use(draft: Draft) -> None:
    """Keep a deleted folder if the patch goes on to put something in it."""
    for path in [path for path, node in draft.now.items() if node]:
        while path != (path := os.path.dirname(path)):
            if isinstance(draft.before.get(path), Folder) and draft.now[path] is None:
                draft.now[path] = draft.before[path]


def remove_emptied(draft: Draft, removed: list[str]) -> None:
    """Remove each folder above these files that has nothing left in it, short of a root or the working folder."""
    kept = {root.real for root in draft.path_access.every_root}
    with suppress(BridgeError):
        kept.add(draft.path_access.default_folder())
    for folder in sorted(set(map(os.path.dirname, removed)), reverse=True):
        with suppress(BridgeError, OSError):
            while folder not in kept and _is_emptied(draft, folder):
                draft.load(paths.locate_to_write(draft.path_access, folder), folder)
                draft.now[folder], folder = None, os.path.dirname(folder)


def _is_emptied(draft: Draft, folder: str) -> bool:
    with safe_open.scan_folder(folder) as entries:
        if not all(draft.now.get(os.path.join(folder, entry.name), True) is None for entry in entries):
            return False
    return not any(node and path.startswith(folder + os.sep) for path, node in draft.now.items())


def _load_all(draft: Draft, top: CheckedPath, name: str) -> None:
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
            if isinstance(node := draft.before[place.real], Content):
                draft.count(len(node.data))
            elif isinstance(node, Folder):
                pending.append(place)


def _checked(draft: Draft, folder: CheckedPath, entry: str, name: str, *, is_link: bool) -> CheckedPath:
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
        place = paths.locate_to_write(draft.path_access, path)
    except BridgeError as error:
        raise (refusal if error.code == "protected_path" else error) from None
    if place.real != path:  # It has become a link just now.
        raise refusal
    return place
