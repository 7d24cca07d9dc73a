"""Which paths a file tool may write: those that it may read, in a writable root, less a few."""

import os
import sys

from hermesbridge import program
from hermesbridge.connecting import targets
from hermesbridge.errors import BridgeError
from hermesbridge.text import clip, encodable
from tools.confinement import Confinement, Place, fold, is_inside


def own_files() -> list[str]:
    """What the bridge runs, and what makes other programs run it. Whoever writes there is past every rule."""
    return [str(program.CODE), *targets.editable_files()]


def locate(confinement: Confinement, given: str) -> Place:
    place = confinement.locate(given)
    name = clip(given, 300)
    if place.real != encodable(place.real):
        raise BridgeError("invalid_path", f"{name} leads to a name that is not valid Unicode. Rename it first.")
    require_writable(place, given)
    # Windows drops the dots and spaces at the end of a name.
    if any(part.rstrip(". ") == ".git" for path in (place.real, given) for part in fold(path).split("/")):
        raise BridgeError("protected_path", f"{name} is inside .git, which only git may change.", status=403)
    environment = [os.path.realpath(sys.prefix)] if sys.prefix != sys.base_prefix else []
    if any(is_inside(fold(place.real), fold(own)) for own in own_files() + environment):
        raise BridgeError(
            "protected_path",
            f"{name} is the bridge's own code, or a file that `connect` edits. Ask the owner to change it.",
            status=403,
        )
    return place


def require_writable(place: Place, given: str) -> None:
    if not place.writable:
        raise BridgeError(
            "read_only",
            f"{clip(given, 300)} is in a read-only root. Choose another place, or ask the owner to make it writable.",
            status=403,
        )


def is_link(confinement: Confinement, given: str) -> bool:
    """Whether the last name of a located path is a link, which its `Place` no longer shows."""
    named = os.path.expanduser(given) if given.startswith(("~/", "~" + os.sep)) else given
    named = named if os.path.isabs(named) else os.path.join(confinement.default_area().real, named)
    return os.path.islink(os.path.normpath(named))


def already_there(given: str, remedy: str) -> BridgeError:
    return BridgeError("exists", f"{clip(given, 300)} exists already, and is never overwritten. {remedy}", status=409)
