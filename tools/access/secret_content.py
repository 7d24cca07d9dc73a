"""Finding the secrets in a file by what it holds. Whether clients may see them all the same is for `view` to say."""

import os
import re
import stat
import time
from functools import lru_cache

from hermesbridge.lib import secret_shapes
from tools.access import settings_files
from tools.fs import safe_open, text

MAX_BYTES = 1024 * 1024
"""A larger file is not searched."""

_SETTLED_NANOSECONDS = 2_000_000_000
_INSTALLED = re.compile(
    r"/(node_modules|bower_components|(site|dist)-packages|lib/python3[.\d]*|vendor|Pods|__pycache__"
    r"|\.terraform/(modules|providers)|\.cargo/registry|pkg/mod|\.git)/"
)


def is_searched(from_root: str) -> bool:
    """Rule out installed packages, whose tests are full of keys, and git's own files apart from its settings."""
    return not _INSTALLED.search(from_root.replace(os.sep, "/")) or _is_of_git(from_root)


def _is_of_git(path: str) -> bool:
    return f".git{os.sep}" in path and settings_files.is_one(path)


def decoded(data: bytes) -> str:
    """Give the text of a file that is searched, and nothing for a large or binary one."""
    encoding = text.sniff(data)
    if encoding is None or len(data) > MAX_BYTES:
        return ""
    return data.removeprefix(encoding.bom).decode(encoding.codec, "replace")


def in_data(path: str, data: bytes) -> frozenset[str]:
    content = decoded(data)
    found = secret_shapes.secrets_in(content)
    if settings_files.is_one(path):
        found |= settings_files.secrets_in(content)
    return frozenset(found)


def read(real: str) -> bytes:
    """Read a regular file that is small enough to be searched, following no link. Anything else is empty."""
    try:
        with safe_open.open_file(real) as file:
            size = os.fstat(file.fileno()).st_size
            return file.read(size) if size <= MAX_BYTES else b""
    except OSError:
        return b""


def is_all_of(real: str, data: bytes) -> bool:
    """Tell an empty file from a folder, a link or a large file, which `read` gives as empty too."""
    try:
        status = os.lstat(real)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == len(data)


def in_file(real: str) -> frozenset[str]:
    """Give a file's secrets. One that has not changed since it was last asked about is not read again."""
    try:
        status = os.lstat(real)
    except (OSError, ValueError):
        return frozenset()
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
        return frozenset()
    if time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns) < _SETTLED_NANOSECONDS:
        return in_data(real, read(real))
    return _in_settled_file(real, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=4096)
def _in_settled_file(real: str, _version: tuple[int, ...]) -> frozenset[str]:
    return in_data(real, read(real))
