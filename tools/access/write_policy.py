"""A file tool may write the paths that it may read, in a writable root, less a few."""

import os
import sys
from weakref import WeakKeyDictionary

from hermesbridge import protected
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, encodable
from tools.access import git_folders
from tools.access.view import CheckedPath, Confinement
from tools.commands import environment, rules
from tools.fs.paths import fold, is_inside

_USE_GIT = "Use a git command, or ask the owner."

_planned: WeakKeyDictionary[Confinement, set[str]] = WeakKeyDictionary()
"""Each call has asked to write these paths and their folders. Together they could make a repository."""


def own_files() -> list[str]:
    """List what the bridge runs, and what makes other programs run it. Whoever writes there is past every rule."""
    virtual = [os.path.realpath(sys.prefix)] if sys.prefix != sys.base_prefix else []
    return [str(program.CODE), *virtual, *(path for listed in protected.files for path in listed())]


def locate(confinement: Confinement, given: str) -> CheckedPath:
    place = confinement.locate(given)
    name = clip(given, 300)
    if place.real != encodable(place.real):
        raise BridgeError("invalid_path", f"{name} leads to a name that is not valid Unicode.", "Rename it first.")
    require_writable(place, given)
    # Windows drops the dots and spaces at the end of a name.
    if any(part.rstrip(". ") == ".git" for path in (place.real, given) for part in fold(path).split("/")):
        raise BridgeError("protected_path", f"{name} is inside .git, which only git may change.", _USE_GIT, status=403)
    if cause := _why_git_obeys(confinement, place):
        raise BridgeError("protected_path", f"{name} {cause}, which only git may change.", _USE_GIT, status=403)
    if any(is_inside(fold(place.real), fold(own)) for own in own_files()):
        raise BridgeError(
            "protected_path",
            f"{name} is the bridge's own code, or a file that `connect` edits.",
            "Ask the owner to change it.",
            status=403,
        )
    if _is_started_by_name(place.real):
        raise BridgeError(
            "protected_path",
            f"{name} is on PATH, and would run in place of a program that the owner trusts.",
            "Choose another name.",
            status=403,
        )
    return place


def _why_git_obeys(confinement: Confinement, place: CheckedPath) -> str:
    """Say how git would come to obey or run a path outside `.git`, or nothing if it would not."""
    planned, folders = _planned.setdefault(confinement, set()), [place.real]
    while (above := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(above)
    planned.update(map(fold, folders))
    for folder in folders[1:]:
        if git_folders.is_git_folder(folder, lambda path: fold(path) in planned or os.path.lexists(path)):
            return f"would lie in {clip(folder, 300)}, a folder that git takes for a repository's own"
        if os.path.isdir(dot := os.path.join(folder, ".git")):
            named = (path for path, _ in git_folders.controls(dot))
            if any(is_inside(fold(place.real), fold(path)) and not is_inside(dot, path) for path in named):
                return f"is a hook or a part of the configuration of {clip(dot, 300)}"
    return ""


def _is_started_by_name(path: str) -> bool:
    """Tell whether the bridge could take this file for rg, Hermes or a rule's program."""
    folder, name = os.path.split(fold(path))
    trusted = {"rg", "hermes", *map(fold, rules.programs())}
    if name not in trusted and not (os.name == "nt" and os.path.splitext(name)[0] in trusted):
        return False
    return any(folder == fold(os.path.realpath(each)) for each in environment.owners_path())


def require_writable(place: CheckedPath, given: str) -> None:
    if not place.writable:
        raise BridgeError(
            "read_only",
            f"{clip(given, 300)} is in a read-only root.",
            "Choose another place, or ask the owner to make it writable.",
            status=403,
        )


def is_link(confinement: Confinement, given: str) -> bool:
    """Tell whether the last name of a located path is a link, which its `CheckedPath` no longer shows."""
    return os.path.islink(os.path.normpath(confinement.spell_out(given)))


def already_there(given: str, remedy: str) -> BridgeError:
    return BridgeError("exists", f"{clip(given, 300)} exists already, and is never overwritten.", remedy, status=409)
