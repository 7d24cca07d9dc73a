"""A mask is a read-only mount that hides a protected file or folder from a command.

`Masks` are put on before the command starts. `LateMasks` covers a secret that appears while it runs, so that a server
need not be ended. It also covers a file again that the host has replaced, as an editor does, since that takes the mask
away. `OwnFiles` spares what the command itself has written.
"""

import glob
import logging
import os
import re
import sqlite3
import stat
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import psutil

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from hermesbridge.storage import data_folder
from tools import protected_names
from tools.access import client_written_secrets, secret_content, stand_in_text, tracked_content
from tools.access.paths import PathAccess
from tools.changes import store
from tools.fs import safe_open
from tools.fs.paths import fold, is_inside
from tools.sandbox import late_mounts, mounts
from tools.sandbox.git_guard import made_by_commands
from tools.sandbox.git_view import Checkout, StandInTree
from tools.sandbox.home import PrivateHome
from tools.sandbox.mounts import FileSystem, Identity, Mount, identity
from tools.sandbox.readings import Readings
from tools.scanner.protocol import Survey

logger = logging.getLogger(__name__)

MAX_MASKS = 500
"""Bubblewrap's time grows faster than the number of its mounts."""
MAX_KNOWN_CHARACTERS = 2_000_000
LOOK_SECONDS = 0.2
CHECKOUT_SECONDS = 10
"""A checkout writes its files before the index that shows them to be tracked. It is given this long."""

_QUOTING = re.compile(r"\\[nrt]|[\s\"'\\]")
_IN_A_NODE_PACKAGE = re.compile(r"(.*/node_modules/(?:@[^/]+/)?[^/]+)/.")
_IN_A_PYTHON_PACKAGE = re.compile(r"(.*/site-packages)/(.+)")

Version = tuple[int, int]


class Masks:
    """One command's masks."""

    def __init__(self, home: PrivateHome, line: str, *, is_witnessed: bool) -> None:
        self.hidden: list[str] = []
        self.trees: list[StandInTree] = []
        self.own = OwnFiles(line)
        self._home = home
        self._public: set[str] = set()
        self._may_check_out = is_witnessed and bool(re.search(r"\bgit\b", line))
        self._readings, self._read = Readings(), list[str]()

    def read_env_files(self) -> list[str]:
        """List the files such as `.env` whose stand-ins the command has read."""
        return self._read or self._readings.paths()

    def close(self) -> None:
        self.trees.clear()
        self._read = self._readings.close()

    def put_on(self, system: FileSystem, found: Survey, path_access: PathAccess) -> None:
        """Mask what is protected among the things that a survey found."""
        for path in found.holders:  # A build copies the public keys of the source into its output.
            self._public |= secret_content.in_file(path) - path_access.secrets_in(path)
        self.own.learn(self._public)
        wanted = self.wanted(found, path_access, claims=False) | dict.fromkeys(found.unlisted, False)
        paths: list[str] = []
        for path in sorted(wanted, key=lambda each: each.split("/")):
            is_covered = bool(paths) and is_inside(path, paths[-1])
            if not is_covered and may_cover(system, path):
                paths.append(path)
        _require_few(paths)
        tracked = _stand_ins(system, paths, self.trees, may_check_out=self._may_check_out)
        for path in paths:
            if tracked.get(path) == path:
                continue
            self.hidden.append(path)
            for below in [each for each in system.incidental if is_inside(each, path)]:
                system.mounts.pop(below, None)
            if path in tracked:
                system.mounts[path] = Mount(tracked[path])
            elif os.path.isdir(path) and any(each.startswith(f"{path}/") for each in system.mounts):
                system.mounts[path] = Mount(None)  # Only there can places be made for the mounts below.
            else:
                system.mounts[path] = Mount(self.stand_in(path, is_settings=wanted[path]))
                if stand_in_text.is_an_env_file(path):
                    self._readings.watch(path, str(system.mounts[path].source))

    def wanted(self, found: Survey, path_access: PathAccess, *, claims: bool) -> dict[str, bool]:
        """Give the real paths to mask, each with whether it is a file of settings, which loses only its secrets.

        `claims` means that these have changed since the command began, so that they may be its own.
        """
        wanted, own = {}, set()
        for path in found.suspects:
            # A branch may be named like a protected file.
            if "/.git/" in path or not path_access.hides(path, os.path.isdir(path)) or _is_published(path):
                continue
            real = os.path.realpath(path)
            content = client_written_secrets.content_of(real)
            if content is not None:
                self.own.learn([content.decode(errors="replace")])
                own.add(real)
            elif claims and real not in self.hidden and self.own.claim_whole(real):
                own.add(real)
            else:
                wanted[real] = False
        for path in set(found.holders) - own - wanted.keys():
            secrets = path_access.secrets_in(path)
            may_be_own = secrets <= self._public or (claims and path not in self.hidden)
            if secrets and not (may_be_own and self.own.claim_secrets(path, secrets)):
                wanted[path] = secret_content.is_settings_file(path)
        return wanted

    def stand_in(self, path: str, *, is_settings: bool) -> str:
        """Write what is shown in place of a path, and give where that lies on the host."""
        if os.path.isdir(path):
            folder = os.path.join(self._home.copies, "stand-in-folder")
            if not os.path.isdir(folder):
                os.mkdir(folder)
                self._home.write(os.path.join("stand-in-folder", "HIDDEN.txt"), stand_in_text.FOLDER)
            return folder
        text = stand_in_text.of_settings(path) if is_settings else stand_in_text.of_hidden_file(path)
        name = f"stand-in-{client_written_secrets.digest(text.encode())}"
        if not os.path.exists(os.path.join(self._home.copies, name)):
            self._home.write(name, text)
            self.own.learn([text])
        return os.path.join(self._home.copies, name)

    def hide_from_git(self, paths: list[str]) -> None:
        """Add masks to those that the running command's git leaves alone."""
        self.hidden = list(dict.fromkeys([*self.hidden, *paths]))
        self._home.write_git_settings(self.hidden)


def may_cover(system: FileSystem, path: str) -> bool:
    """A command can make a link with a protected name, which must not be able to hide a whole mount."""
    is_a_whole_mount = (
        path in system.mounts and path not in system.incidental and not secret_content.is_settings_file(path)
    )
    return not is_a_whole_mount and system.shows(path) and identity(path) is not None


def _require_few(paths: list[str]) -> None:
    if len(paths) > MAX_MASKS:
        raise BridgeError(
            "too_large",
            f"The roots hold {len(paths):,} protected files, such as {clip(paths[-1], 300)}. "
            f"The sandbox hides at most {MAX_MASKS}.",
            f"The owner can protect their folder as a whole, or spare it with a ! pattern, in protected_patterns "
            f"(`{program.NAME} config show`).",
            status=413,
        )


def _stand_ins(
    system: FileSystem, paths: list[str], trees: list[StandInTree], *, may_check_out: bool
) -> dict[str, str]:
    """Find a stand-in for each path that git tracks. With any other there, git would see a change.

    What a command has itself cloned or checked out stands for itself, so that the command can remove it again.
    For a command that `may_check_out` another branch, so does each file that is just as git has it.
    """
    by_top: dict[str, list[str]] = {}
    for path in paths:
        top = os.path.dirname(path)
        while top != "/" and not os.path.lexists(os.path.join(top, ".git")):
            top = os.path.dirname(top)
        by_top.setdefault(top, []).append(os.path.relpath(path, top))
    found = {}
    for top, names in by_top.items():
        repository = Checkout.at(top)
        if not repository or not all(map(system.shows, (repository.own, repository.common))):
            continue
        if not repository.may_track(names):
            continue
        if tree := repository.stand_ins(names, beside=False):
            trees.append(tree)
            is_free = may_check_out or (repository.own, identity(repository.own)) in made_by_commands
            for name in names:
                path, stand_in = os.path.join(top, name), os.path.join(tree.path, name)
                if identity(stand_in) and os.path.isdir(stand_in) == os.path.isdir(path):
                    found[path] = path if is_free and _is_same(path, stand_in) else stand_in
    return found


def _is_same(path: str, other: str) -> bool:
    data = safe_open.read_start(path)
    return 0 < len(data) < safe_open.START_BYTES and data == safe_open.read_start(other)


def _is_published(path: str) -> bool:
    """Tell whether a file came with an installed package, as a test's key does.

    A mask there would keep the package from being removed. No command can move a masked file into a package.
    """
    if found := _IN_A_NODE_PACKAGE.match(path):
        return os.path.isfile(os.path.join(found[1], "package.json"))
    if found := _IN_A_PYTHON_PACKAGE.match(path):
        return _is_recorded(found[1], found[2], os.stat(found[1]).st_mtime_ns)
    return False


@lru_cache(maxsize=1024)
def _is_recorded(folder: str, name: str, _version: int) -> bool:
    records = (safe_open.read_start(os.path.join(folder, each)) for each in glob.glob("*-info/RECORD", root_dir=folder))
    return any(b"\n" + os.fsencode(name) + b",sha256=" in b"\n" + record for record in records)


class LateMasks:
    def __init__(self, put_on: Masks, system: FileSystem, found: Survey) -> None:
        """Take what a survey found as dealt with."""
        self._masks, self._system = put_on, system
        self._settled = {path: _version(path) for path in (*found.suspects, *found.holders)}
        self._seen: set[str] = set()
        self._just_masked: list[str] = []

    def catch_up(self, inside: psutil.Process, found: Survey, path_access: PathAccess) -> str:
        """Mask what has appeared. Give a path that could not be put out of reach, if there is one."""
        # A process that was only just reading a file when it was masked has finished by now.
        just_masked, self._just_masked = self._just_masked, []
        if just_masked and (followed := _open_for_reading(inside, just_masked)):
            return followed
        changed, wanted = self.claim(found, path_access)
        for path in [path for path in wanted if _lies_beneath_a_draft(inside, path)]:
            del wanted[path]
            changed.pop(path, None)  # It comes into sight when the draft gives way, so the next look judges it.
        exposed = [path for path in wanted if _is_seen_by(inside, path) and not _came_with_git_or_a_package(path)]
        self._settled |= {path: version for path, version in changed.items() if os.path.realpath(path) not in exposed}
        # A new file has one look's time, in which a command that has just made a key can use it.
        due = [path for path in exposed if path in self._seen or path in self._masks.hidden]
        due = [path for path in due if not tracked_content.is_being_written(path, time.time() - CHECKOUT_SECONDS)]
        self._seen = set(exposed)
        if not due:
            return ""
        if len({*self._masks.hidden, *due}) > MAX_MASKS:
            return due[0]
        try:
            self._cover(inside, {path: wanted[path] for path in due})
        except OSError as error:
            logger.warning("%s could not be hidden from a running command: %s", due[0], error)
            return due[0]
        self._just_masked = due
        return ""

    def claim(self, found: Survey, path_access: PathAccess) -> tuple[dict[str, Version | None], dict[str, bool]]:
        """Give what has changed, and those of it that must be hidden. The rest is noted as the command's own."""
        versions = {path: _version(path) for path in (*found.suspects, *found.holders)}
        changed = {path: version for path, version in versions.items() if self._settled.get(path) != version}
        suspects = [path for path in found.suspects if path in changed]
        holders = [path for path in found.holders if path in changed]
        wanted = self._masks.wanted(replace(found, suspects=suspects, holders=holders), path_access, claims=True)
        return changed, {path: is_settings for path, is_settings in wanted.items() if self._may_cover(path)}

    def _may_cover(self, path: str) -> bool:
        return path in self._masks.hidden or may_cover(self._system, path)

    def _cover(self, inside: psutil.Process, wanted: dict[str, bool]) -> None:
        orders = []
        for path, is_settings in wanted.items():
            if found := identity(path):
                stand_in = self._masks.stand_in(path, is_settings=is_settings)
                orders.append((os.path.join(mounts.SETTINGS, os.path.basename(stand_in)), path, found[1]))
        self._masks.hide_from_git(list(wanted))
        late_mounts.put_on(inside, orders)


def _version(path: str) -> Version | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _lies_beneath_a_draft(process: psutil.Process, real: str) -> bool:
    with suppress(OSError):
        return os.lstat(f"/proc/{process.pid}/root{real}").st_nlink == 0
    return False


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
    return secret_content.is_all_of(real, data) and tracked_content.has(real, data)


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


class OwnFiles:
    """Tells a command's own files from secrets that the owner makes while it runs.

    Nothing says who wrote a file. But one that holds only what the client typed, or could read, is no secret from it.
    """

    def __init__(self, line: str) -> None:
        self._line, self._known, self._lock = line, "", threading.Lock()
        self.learn([line, stand_in_text.FOLDER])

    def learn(self, texts: Iterable[str]) -> None:
        """Note what the client has typed, or can read."""
        with self._lock:
            self._known = (self._known + "".join(map(_bare, texts)))[:MAX_KNOWN_CHARACTERS]

    def claim_whole(self, real: str) -> bool:
        """Note a file with a protected name as the client's own, if it is."""
        data = secret_content.read(real)
        if not secret_content.is_all_of(real, data):
            return False
        text, known = data.decode(errors="replace"), self._known + _bare(_templates_beside(real))
        if not all(_bare(piece) in known for piece in re.split(r"[=\n]", text)) and not self._is_a_copy(real, data):
            return False
        client_written_secrets.add(real, [client_written_secrets.digest(data)])
        self.learn([text])
        return True

    def claim_secrets(self, real: str, secrets: frozenset[str]) -> bool:
        """Note the keys and tokens in a file as the client's own, if they all are."""
        if not all(_bare(secret) in self._known for secret in secrets):
            return False
        client_written_secrets.add(real, secrets)
        return True

    def _is_a_copy(self, real: str, data: bytes) -> bool:
        """Tell whether the line names it, and undo has its content from a file that is not protected."""
        if os.path.basename(real) in self._line:
            with suppress(OSError, sqlite3.Error), store.opened(data_folder.folder()) as opened:
                return opened.has(client_written_secrets.digest(data))
        return False


def _bare(text: str) -> str:
    return _QUOTING.sub("", text)


def _templates_beside(real: str) -> str:
    """Give the text of files such as `.env.example`, apart from any that holds a token."""
    folder, texts = os.path.dirname(real), []
    with suppress(OSError):
        for name in os.listdir(folder):
            if protected_names.is_template(fold(name)) and not secret_content.in_file(os.path.join(folder, name)):
                texts.append(secret_content.decoded(secret_content.read(os.path.join(folder, name))))
    return "".join(texts)
