"""Where a client's patch or download may write: in a writable root, and nowhere that git or the bridge obeys."""

import os

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip, encodable
from tools.access.paths import CheckedPath, PathAccess, WritePolicy, as_prefix, programs_of_rules, require_writable
from tools.fs.paths import fold
from tools.git.repository import is_git_folder
from tools.shell import environment

_USE_GIT = "Use a git command, or ask the owner."


def locate_to_write(path_access: PathAccess, given: str) -> CheckedPath:
    name, policy = clip(given, 300), path_access.write_policy or WritePolicy()
    place = policy.located[given] = policy.located.get(given) or path_access.locate(given)
    if path_access.is_in_own_tmp(place.real):
        remedy = "Use write_file or a command there."
        raise BridgeError("read_only", f"{name} is in your private /tmp, which has no undo.", remedy, status=403)
    if place.real != encodable(place.real):
        raise BridgeError("invalid_path", f"{name} leads to a name that is not valid Unicode.", "Rename it first.")
    require_writable(place, given)
    # Windows drops the dots and spaces at the end of a name.
    if any(part.rstrip(". ") == ".git" for path in (place.real, given) for part in fold(path).split("/")):
        raise BridgeError("protected_path", f"{name} is inside .git, which only git may change.", _USE_GIT, status=403)
    if cause := _why_git_obeys(path_access, place, policy):
        raise BridgeError("protected_path", f"{name} {cause}, which only git may change.", _USE_GIT, status=403)
    if as_prefix(place.real).startswith(policy.bridge_files):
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


def _why_git_obeys(path_access: PathAccess, place: CheckedPath, policy: WritePolicy) -> str:
    """Say how git would come to obey or run a path outside `.git`, or nothing if it would not."""
    folders = [place.real]
    while os.path.dirname(folders[-1]) != folders[-1]:
        folders.append(os.path.dirname(folders[-1]))
    planned, prefix = path_access.planned, as_prefix(place.real)
    planned.update(map(fold, folders))
    for folder in folders[1:]:
        if is_git_folder(folder, lambda path: fold(path) in planned or policy.exists(path)):
            return f"would lie in {clip(folder, 300)}, a folder that git takes for a repository's own"
        if prefix.startswith(policy.git_controls(folder)):
            return f"is a hook or a part of the configuration of {clip(os.path.join(folder, '.git'), 300)}"
    return ""


def _is_started_by_name(path: str) -> bool:
    """Tell whether the bridge could take this file for rg, Hermes or a rule's program."""
    folder, name = os.path.split(fold(path))
    trusted = {"rg", "hermes", *map(fold, programs_of_rules())}
    if name not in trusted and not (os.name == "nt" and os.path.splitext(name)[0] in trusted):
        return False
    return any(folder == fold(os.path.realpath(each)) for each in environment.owners_path())
