"""This module recognises git's own files and reads its index, without ever running git."""

import hashlib
import os
import re
import struct

_OBJECT = re.compile(r"/objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[^/]+|[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64})\Z")
_FOR_PEOPLE = re.compile(r"/\.git(/(HEAD|commondir|config[^/]*|(refs|hooks|info)/.*))?\Z")
_GIT = f"{os.sep}.git{os.sep}"


def is_object(path: str) -> bool:
    """Tell whether a path is a loose object, a pack or a file of git-lfs, in a bare repository too."""
    return "objects" in path and _OBJECT.search(path.replace(os.sep, "/")) is not None


def folder_of(path: str) -> str | None:
    """Give the `.git` that a path is or lies in."""
    above, found, _ = (path + os.sep).partition(_GIT)
    return above + _GIT[:-1] if found else None


def is_for_people(path: str) -> bool:
    """Tell whether a path in a `.git` is one whose diff a person would want to read."""
    return _FOR_PEOPLE.search(path.replace(os.sep, "/")) is not None and not path.endswith(".sample")


def is_lock(path: str) -> bool:
    """Tell whether a path is one of git's locks, which would stop git if it were brought back."""
    return path.endswith(".lock") and _GIT in path


def is_index(path: str) -> bool:
    return path.endswith(f"{os.sep}index") and _GIT in path


def staged(index: bytes) -> str:
    """Hash the modes, objects, flags and names in an index, without its cached times. Give "" if it is no index."""
    uses_sha256 = hashlib.sha256(index[:-32]).digest() == index[-32:]
    name_at, digest, at = 74 if uses_sha256 else 62, hashlib.sha256(), 12
    try:
        signature, version, count = struct.unpack_from(">4sII", index)
        if signature != b"DIRC" or version not in (2, 3, 4):
            return ""
        for _ in range(count):
            name = at + name_at + (2 if index[at + name_at - 2] & 0x40 else 0)
            while version == 4 and index[(name := name + 1) - 1] & 0x80:  # A number of any length precedes the name.
                pass
            end = index.index(b"\0", name)
            digest.update(index[at + 24 : at + 28] + index[at + 40 : end + 1])
            at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
    except (struct.error, IndexError, ValueError):
        return ""
    # In a split index, the entries are only the differences from another file.
    return "" if index[at : at + 4] == b"link" else digest.hexdigest()
