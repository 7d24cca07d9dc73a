"""How paths are spelled and compared, and which links they lead through."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from hermesbridge.errors import BridgeError
from hermesbridge.lib import similarity
from tools.fs import safe_open

MAX_PATH_LENGTH = 4096
MAX_PATH_DEPTH = 100
"""Checking a path takes time by the square of its depth."""
MAX_LINKS = 40

_MACOS_DATA_VOLUME = re.compile(r"\A/system/volumes/data(?=/)")


def fold(path: str) -> str:
    """Give the form in which paths are compared for refusal: some file systems ignore case and normal form."""
    path = path.replace(os.sep, "/")
    path = path.lower() if path.isascii() else unicodedata.normalize("NFC", path.casefold())
    return _MACOS_DATA_VOLUME.sub("", path)  # It holds /Users too, by a link that `realpath` does not see.


def is_inside(path: str, folder: str) -> bool:
    path, folder = os.path.normcase(path), os.path.normcase(folder)
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def folders_above(path: str) -> Iterator[str]:
    """List the folders that hold a path, the nearest first."""
    folder = os.path.dirname(path)
    while folder != path:
        yield folder
        path, folder = folder, os.path.dirname(folder)


def deepest_holder(path: str, folders: Iterable[str], default: str) -> str:
    """Pick the innermost of these folders that is or holds a path."""
    return max((folder for folder in folders if is_inside(path, folder)), key=len, default=default)


def mount_table_path(field: bytes) -> str:
    """Read a path as Linux's tables of mounts spell it, with white space in octal."""
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))


def require_usable(given: str) -> None:
    has_a_usable_length = 0 < len(given) <= MAX_PATH_LENGTH
    if not has_a_usable_length or "\0" in given or not _is_a_name(given):
        raise BridgeError("invalid_path", f"Give a path of 1 to {MAX_PATH_LENGTH} ordinary characters.")
    if given.replace(os.sep, "/").count("/") > MAX_PATH_DEPTH:
        raise BridgeError("invalid_path", f"Give a path that is at most {MAX_PATH_DEPTH} folders deep.")


def nearest(path: str, top: str, hides: Callable[[str, bool], bool]) -> str | None:
    """Give the path with its first missing name replaced by the most similar one that is there, below `top`."""
    folder, name = os.path.split(path)
    while is_inside(folder, top) and not os.path.isdir(folder):
        folder, name = os.path.split(folder)
    if "*" in name or not is_inside(folder, top):  # A glob is no misspelling of one file.
        return None
    try:
        with safe_open.scan_folder(folder) as entries:
            names = {entry.name.lower(): entry.name for entry in islice(entries, 2000)}
    except OSError:
        return None
    for close in similarity.similar(name.lower(), names)[:3]:
        guess = os.path.join(folder, names[close])
        if not hides(guess, os.path.isdir(guess)):
            return guess + path[len(os.path.join(folder, name)) :]
    return None


def as_on_disk(path: str) -> str:
    """Spell accented names in whichever Unicode normal form the disk has them."""
    if path.isascii() or os.path.lexists(path):
        return path
    drive, rest = os.path.splitdrive(path)
    found = drive + os.sep
    for name in rest.replace(os.sep, "/").split("/"):
        forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        found = os.path.join(found, next((f for f in forms if os.path.lexists(os.path.join(found, f))), name))
    return found


def _is_a_name(given: str) -> bool:
    try:
        os.fsencode(given)
    except UnicodeError:
        return False
    # On Windows a colon after the drive names a hidden stream of a file, past the patterns.
    return os.name != "nt" or ":" not in os.path.splitdrive(given)[1]


def links_on_the_way(path: str) -> list[str]:
    """List where each link lies that is followed to reach an absolute path."""
    found: list[str] = []
    here, ahead = os.sep, path.split(os.sep)[::-1]
    while ahead and len(found) < MAX_LINKS:
        step = os.path.normpath(os.path.join(here, ahead.pop()))
        try:
            target = os.readlink(step)
        except OSError:
            here = step
        else:
            found.append(step)
            if os.path.isabs(target):
                here = os.sep
            ahead += target.split(os.sep)[::-1]
    return found
