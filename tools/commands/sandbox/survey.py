"""A survey walks the roots for what a sandbox must guard: protected files, repositories and sockets.

A folder is listed again only if it has changed, so a survey costs about one `stat` for each folder.
"""

import fnmatch
import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import program
from tools.access import autorun
from tools.fs.paths import fold
from tools.models import workbench_settings

MAX_FOLDERS = 300_000
_SETTLED_NANOSECONDS = 2_000_000_000
"""A folder that changed more lately than this could change again without its times showing it."""


@dataclass
class Survey:
    suspects: list[str] = field(default_factory=list)
    """The last name of each of these fits a protected pattern."""
    git_folders: list[str] = field(default_factory=list)
    pointers: list[str] = field(default_factory=list)
    """These are named `.git`, and are files or links."""
    sockets: list[str] = field(default_factory=list)
    autorun: list[str] = field(default_factory=list)
    """These files and folders have a name that other programs look for."""
    unlisted: list[str] = field(default_factory=list)
    """These folders could not be listed, so they may hold anything."""


class _Listing(NamedTuple):
    version: tuple[int, ...]
    folders: tuple[str, ...]
    finds: tuple[tuple[str, str], ...]
    """Each is the field of `Survey` that it belongs in, and a path."""


@lru_cache(maxsize=64)
def _listings(top: str, patterns: str) -> dict[str, _Listing]:
    return {}


def take(tops: Iterable[str], skipped: Iterable[str], *, whole: bool = True) -> Survey:
    """Walk these real folders, following no link. Unless it must be `whole`, one that is too large is cut short."""
    survey, patterns, tops = Survey(), workbench_settings().protected_patterns, set(tops)
    stops = {*skipped, *tops, "/proc", "/sys", "/dev"}
    for top in filter(os.path.isdir, tops):
        earlier, now, waiting = _listings(top, patterns), {}, [top]
        while waiting and len(now) < MAX_FOLDERS:
            folder = waiting.pop()
            try:
                listing = now[folder] = _list(folder, earlier.get(folder), patterns)
            except PermissionError:
                survey.unlisted.append(folder)
            except OSError:
                continue
            else:
                waiting += [each for each in listing.folders if each not in stops]
                for kind, path in listing.finds:
                    getattr(survey, kind).append(path)
        if waiting and whole:
            raise BridgeError(
                "too_large",
                f"{top} has over {MAX_FOLDERS:,} folders, too many to search for protected files before a command.",
                f"The owner can approve single projects in its place, with `{program.NAME} root add PATH`.",
                status=413,
            )
        earlier.clear()
        earlier.update(now)
    return survey


def _list(folder: str, earlier: _Listing | None, patterns: str) -> _Listing:
    status = os.lstat(folder)
    version = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    if earlier and earlier.version == version:
        return earlier
    if not stat.S_ISDIR(status.st_mode):
        raise NotADirectoryError(folder)
    if not os.access(folder, os.R_OK | os.X_OK):
        raise PermissionError(folder)
    is_suspect, folders, finds, names = _last_names(patterns).match, [], [], set()
    with os.scandir(folder) as entries:
        for entry in entries:
            names.add(name := fold(entry.name))
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif name == ".git":
                finds.append(("pointers", entry.path))
            elif not entry.is_file(follow_symlinks=False) and _is_socket(entry):
                finds.append(("sockets", entry.path))
            if is_suspect(name):
                finds.append(("suspects", entry.path))
            if name in autorun.NAMES:
                finds.append(("autorun", entry.path))
    if "head" in names and ("commondir" in names or {"objects", "refs"} <= names):
        finds.append(("git_folders", folder))
    is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
    return _Listing(version if is_settled else (), tuple(folders), tuple(finds))


def _is_socket(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        return not entry.is_symlink() and stat.S_ISSOCK(entry.stat(follow_symlinks=False).st_mode)
    return False


@lru_cache(maxsize=1)
def _last_names(patterns: str) -> re.Pattern[str]:
    """Match each name that could end a protected path. That is far quicker than judging every whole path."""
    names = [fold(line).rstrip("/").rpartition("/")[2] for line in lines(patterns) if not line.startswith(("!", "#"))]
    # A .gitignore reads escapes and some brackets otherwise than `fnmatch` does.
    globs = ("*" if "\\" in name or "[" in name else name for name in names)
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
