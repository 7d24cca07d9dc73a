"""A secret that appears while a command runs is masked in its running sandbox, so that a server need not be ended.

A mask goes when the host replaces the file under it, as an editor does. That file is masked again in the same way.
"""

import json
import logging
import os
import stat
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import psutil

from tools.access import git_index, secret_content
from tools.access.view import Confinement
from tools.commands.sandbox import layout, masks
from tools.commands.sandbox.bubblewrap import FileSystem, Identity, identity
from tools.commands.sandbox.masks import Masks
from tools.commands.sandbox.survey import Survey

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.2
READ_SECONDS = 0.1
CHECKOUT_SECONDS = 10
"""A checkout writes its files before the index that shows them to be tracked. It is given this long."""
MOUNT_SECONDS = 10
_REST = 3
"""After a look, the next waits at least this many times as long as that took."""
_MOUNTER = os.path.join(os.path.dirname(__file__), "mounter.py")

Version = tuple[int, int]


class LateMasks:
    def __init__(self, put_on: Masks, system: FileSystem, look: Callable[[float], Survey], found: Survey) -> None:
        """Take what a survey found as dealt with. `look` gives another, after reading files for so many seconds."""
        self._masks, self._system, self._look = put_on, system, look
        self._settled = {path: _version(path) for path in (*found.suspects, *found.holders)}
        self._seen: set[str] = set()
        self._just_masked: list[str] = []
        self._look_at = 0.0
        self._inside: psutil.Process | None = None

    def catch_up(self, bubblewrap_id: int, confinement: Confinement) -> str:
        """Mask what has appeared. Give a path that could not be put out of reach, if there is one."""
        if time.monotonic() < self._look_at or not (inside := self._process_inside(bubblewrap_id)):
            return ""
        # A process that was only just reading a file when it was masked has finished by now.
        just_masked, self._just_masked = self._just_masked, []
        if just_masked and (followed := _open_for_reading(inside, just_masked)):
            return followed
        changed, wanted = self.claim(confinement, READ_SECONDS)
        exposed = [path for path in wanted if _is_seen_by(inside, path) and not _came_with_git_or_a_package(path)]
        self._settled |= {path: version for path, version in changed.items() if os.path.realpath(path) not in exposed}
        # A new file has one look's time, in which a command that has just made a key can use it.
        due = [path for path in exposed if path in self._seen or path in self._masks.hidden]
        due = [path for path in due if not git_index.is_being_written(path, time.time() - CHECKOUT_SECONDS)]
        self._seen = set(exposed)
        if not due:
            return ""
        if len({*self._masks.hidden, *due}) > masks.MAX_MASKS:
            return due[0]
        try:
            self._cover(inside, {path: wanted[path] for path in due})
        except (OSError, subprocess.SubprocessError) as error:
            if not inside.is_running() or inside.status() == psutil.STATUS_ZOMBIE:
                return ""
            logger.warning("%s could not be hidden from a running command: %s", due[0], getattr(error, "stderr", error))
            return due[0]
        self._just_masked = due
        return ""

    def claim(self, confinement: Confinement, seconds: float) -> tuple[dict[str, Version | None], dict[str, bool]]:
        """Give what has changed, and those of it that must be hidden. The rest is noted as the command's own."""
        found = self._look(seconds)
        self._look_at = time.monotonic() + _REST * found.seconds
        versions = {path: _version(path) for path in (*found.suspects, *found.holders)}
        changed = {path: version for path, version in versions.items() if self._settled.get(path) != version}
        suspects = [path for path in found.suspects if path in changed]
        holders = [path for path in found.holders if path in changed]
        wanted = self._masks.wanted(replace(found, suspects=suspects, holders=holders), confinement, claims=True)
        return changed, {path: is_settings for path, is_settings in wanted.items() if self._may_cover(path)}

    def _may_cover(self, path: str) -> bool:
        return path in self._masks.hidden or masks.may_cover(self._system, path)

    def _process_inside(self, bubblewrap_id: int) -> psutil.Process | None:
        """Find the sandbox's first process, once its file system is set up."""
        with suppress(psutil.Error):
            for process in () if self._inside else psutil.Process(bubblewrap_id).children():
                if os.path.isdir(f"/proc/{process.pid}/root{layout.SETTINGS}"):
                    self._inside = process
        return self._inside

    def _cover(self, inside: psutil.Process, wanted: dict[str, bool]) -> None:
        orders = []
        for path, is_settings in wanted.items():
            if found := identity(path):
                stand_in = self._masks.stand_in(path, is_settings=is_settings)
                orders.append((os.path.join(layout.SETTINGS, os.path.basename(stand_in)), path, found[1]))
        self._masks.hide_from_git(list(wanted))
        words = [sys.executable, "-I", "-S", _MOUNTER, str(inside.pid)]
        subprocess.run(words, input=json.dumps(orders).encode(), capture_output=True, timeout=MOUNT_SECONDS, check=True)


def _version(path: str) -> Version | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _is_seen_by(process: psutil.Process, real: str) -> bool:
    try:
        return _identity_of(f"/proc/{process.pid}/root{real}") == identity(real)
    except PermissionError:  # The command can open again a folder that it has closed.
        return True
    except OSError:
        return False


def _came_with_git_or_a_package(real: str) -> bool:
    """A package that is being installed does not show yet which files are its own."""
    if "/node_modules/" in real or "/site-packages/" in real:
        return True
    data = secret_content.read(real)
    return secret_content.is_all_of(real, data) and git_index.has(real, data)


def _open_for_reading(inside: psutil.Process, paths: list[str]) -> str:
    """Find a file that a process opened before it was masked, and so would still read what is saved in it."""
    by_identity = {identity(path): path for path in paths}
    processes = []
    with suppress(psutil.Error):
        processes = inside.children(recursive=True)
    for process in processes:
        with suppress(OSError):
            for link in os.scandir(f"/proc/{process.pid}/fd"):
                with suppress(OSError):
                    path = by_identity.get(_identity_of(link.path))
                    if path and not link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        return path
    return ""


def _identity_of(path: str) -> Identity:
    status = os.stat(path)
    return status.st_dev, status.st_ino
