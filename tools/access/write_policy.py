"""Which paths a file tool may write: those that it may read, in a writable root, less a few."""

import os
import sys

from hermesbridge import protected
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip, encodable
from tools.access.view import CheckedPath, Confinement
from tools.commands import environment, rules
from tools.fs.paths import fold, is_inside


def own_files() -> list[str]:
    """What the bridge runs, and what makes other programs run it. Whoever writes there is past every rule."""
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
        raise BridgeError("protected_path", f"{name} is inside .git, which only git may change.", status=403)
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


def _is_started_by_name(path: str) -> bool:
    """Whether the bridge could take this file for rg, Hermes or a rule's program."""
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
    """Whether the last name of a located path is a link, which its `CheckedPath` no longer shows."""
    return os.path.islink(os.path.normpath(confinement.spell_out(given)))


def already_there(given: str, remedy: str) -> BridgeError:
    return BridgeError("exists", f"{clip(given, 300)} exists already, and is never overwritten.", remedy, status=409)
