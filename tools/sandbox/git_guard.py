"""Mounts cannot stop every way of planting something for the owner's git to run. The guard takes those back.

The owner may change the same files while a command runs, and nothing tells who wrote. So a change is left alone
wherever it is known to run nothing, or cannot have been the command's. A guard is kept on disk while its command runs,
so that the next server can check what a killed one could not.
"""

import json
import logging
import math
import os
import re
import secrets
import stat
from collections import deque
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from hermesbridge.storage import data_folder
from tools.access import secret_content
from tools.changes import flags
from tools.fs import safe_open
from tools.fs.paths import is_inside
from tools.git import config
from tools.git.config import ControlKind, GitSetting
from tools.git.repository import named_in
from tools.sandbox import scratch
from tools.sandbox.mounts import Identity, identity
from tools.sandbox.policy import Policy
from tools.scanner.protocol import Survey
from tools.scanner.scanner import survey

logger = logging.getLogger(__name__)

MAX_REOPENINGS = 100
MARGIN_SECONDS = 60
"""A command that ends with its server is taken to have run for this long after it was last seen."""

_HARMLESS = re.compile(
    r"core\.(autocrlf|eol|safecrlf|whitespace|commentchar|abbrev|logallrefupdates)|init\.defaultbranch"
    r"|(user|author|committer)\.(name|email)|extensions\.(objectformat|refstorage|partialclone)"
    r"|branch\.\*\.(merge|rebase|description|[a-z]+-(merge-base|pr-[a-z-]+))|(color|advice)\.[a-z.*]+"
    r"|remote\.\*\.(fetch|push|tagopt|partialclonefilter|gh-resolved)|submodule\.active|submodule\.\*\.(branch|ignore)"
    r"|pull\.(rebase|ff)|push\.default|merge\.(ff|conflictstyle)|diff\.algorithm|lfs\.\*\.access"
)
_ADDRESS = re.compile(r"(remote|submodule)\.\*\.(url|pushurl)|branch\.\*\.(remote|pushremote)|remote\.pushdefault")
# A program's name or a path could be "1" or "true" too, so a plain value is harmless only in these places.
_SWITCH = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|ignorecase|precomposeunicode|symlinks|sparsecheckout(cone)?"
    r"|untrackedcache|quotepath|longpaths)|extensions\.(worktreeconfig|relativeworktrees)|(commit|tag)\.gpgsign"
    r"|(branch|fetch|gc|index|lfs|log|maintenance|pack|pull|push|rebase|rerere|status|submodule)\.[a-z.*]+"
    r"(?<!path)(?<!hook)"
    r"|remote\.\*\.(promisor|mirror|prune)"
)

made_by_commands: deque[tuple[str, Identity | None]] = deque(maxlen=1000)
"""These repositories appeared while a command ran. They are guarded but not mounted, so a command can remove them."""


class SavedFile(NamedTuple):
    mode: int
    data: bytes
    """A file's content or a link's target."""
    size: int


class Reverted(NamedTuple):
    path: str
    held: str
    """What the file held before it was put back."""


class GitGuard:
    def __init__(self, policy: Policy, found: Survey) -> None:
        self._policy = policy
        self.ended_at = math.inf
        """A file that changed after this time is not the command's work."""
        self.repositories = {folder: identity(folder) for folder in found.git_folders if policy.may_write(folder)}
        self._unlisted = set(found.unlisted)
        self._sealed: dict[str, Identity | None] = {}
        self._watched: list[str] = []
        self._before = {pointer: _state(pointer) for pointer in found.pointers}
        for folder in self.repositories:
            self._remember(folder)

    def as_json(self) -> dict[str, Any]:
        """Give what `check` needs. A later release must be able to read this."""
        before = {path: saved for path, saved in self._before.items() if saved}
        return {
            "policy": {name: getattr(self._policy, name) for name in ("write", "deny_read", "deny_write")},
            "repositories": self.repositories,
            "unlisted": sorted(self._unlisted),
            "sealed": self._sealed,
            "before": {path: [mode, data.decode("latin-1"), size] for path, (mode, data, size) in before.items()},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "GitGuard":
        guard = cls(Policy(**stored["policy"]), Survey(unlisted=stored["unlisted"]))
        guard.repositories = {path: found and tuple(found) for path, found in stored["repositories"].items()}
        guard._sealed = {path: tuple(found) for path, found in stored["sealed"].items()}
        for path, (mode, text, size) in stored["before"].items():
            guard._before[path] = SavedFile(mode, text.encode("latin-1"), size)
        return guard

    def _remember(self, folder: str) -> None:
        self._before |= {path: _state(path) for path, _ in config.controls(folder) if self._policy.may_write(path)}

    def seal(self, folder: str) -> list[str]:
        """List what must be mounted read-only for a repository, and from now on trust those mounts."""
        with suppress(OSError), safe_open.parent_of(os.path.join(folder, "hooks")) as (parent, name):
            os.mkdir(name, dir_fd=parent)
        paths = [path for path, _ in config.controls(folder) if self._policy.may_write(path)]
        identities = {path: identity(path) for path in paths if not is_inside(folder, path)}
        sealed = {path: found for path, found in identities.items() if found}
        sealed = {path: found for path, found in sealed.items() if os.path.dirname(path) not in sealed}
        self._sealed |= sealed
        self._watched.append(folder)
        return list(sealed)

    def accept_sealed(self) -> None:
        """Take the sealed repositories as they are now, after a command that was allowed to configure them."""
        for folder in self._watched:
            commondir = os.path.join(folder, "commondir")
            before = self._before.get(commondir)
            self._remember(folder)
            self._before[commondir] = before

    def check_sealed(self, *, configured: bool) -> list[Reverted]:
        """Check the sealed repositories while the command runs: a mount goes when the host replaces its file.

        `configured` means that a command which may configure them has run, or still does.
        """
        known = set(self.repositories)
        return [each for folder in self._watched for each in self._check(folder, folder, known, configured)]

    def survey(self) -> Survey:
        """Survey what the command could write, once it has ended. Folders that it closed are made listable again."""
        for _ in range(MAX_REOPENINGS):
            found, opened = survey(self._policy.write, self._policy.deny_read, whole=False), False
            for folder in filter(self._may_have_changed, set(found.unlisted) - self._unlisted):
                with suppress(OSError):
                    _open_up(folder)
                    opened = True
            if not opened:
                break
        return found

    def _may_have_changed(self, path: str) -> bool:
        with suppress(OSError):
            return os.lstat(path).st_ctime < self.ended_at
        return False

    def check(self, found: Survey, *, configured: bool = False) -> list[Reverted]:
        """Check every repository once the command has ended, given a new survey."""
        known, reverted = set(found.git_folders), []
        origins = {was: folder for folder, was in self.repositories.items()}
        for folder in filter(self._policy.may_write, found.git_folders):
            now = identity(folder)
            if folder not in self.repositories:
                made_by_commands.append((folder, now))
            origin = folder if folder in self.repositories else origins.get(now, folder)
            reverted += self._check(folder, origin, known, configured and folder in self._watched)
        for pointer in filter(self._policy.may_write, found.pointers):
            is_link = os.path.islink(pointer)
            target = os.path.realpath(pointer) if is_link else named_in(pointer, "gitdir: ")
            state, before = _state(pointer), self._before.get(pointer)
            if not state or state == before:
                continue
            if target and target not in known and self._may_have_changed(pointer):
                reverted.append(_put_back(pointer, state, before))
        return reverted

    def _check(self, folder: str, origin: str, known: set[str], configured: bool) -> list[Reverted]:
        """Check one repository against what it held at the start, when it lay at `origin`."""
        reverted = []
        for path, kind in config.controls(folder):
            if not self._policy.may_write(path) or self._is_sealed(path):
                continue
            if configured and path != os.path.join(folder, "commondir"):
                continue
            was_at = os.path.normpath(os.path.join(origin, os.path.relpath(path, folder)))
            now, before = _state(path), self._before.get(was_at)
            if now is None or now == before or not self._may_have_changed(path):
                continue
            if stat.S_ISDIR(now.mode):
                if kind is ControlKind.HOOKS and not os.access(path, os.R_OK):
                    with suppress(OSError):
                        _open_up(path)
            elif kind is ControlKind.CONFIG and stat.S_ISREG(now.mode):
                harmless = self._made_harmless(folder, now, before)
                if harmless != now:
                    reverted.append(_put_back(path, now, harmless))
            elif not _is_worktree_link(path, known):
                reverted.append(_put_back(path, now, before))
        return reverted

    def _is_sealed(self, path: str) -> bool:
        return any(is_inside(path, top) and identity(top) == was for top, was in self._sealed.items())

    def _made_harmless(self, folder: str, now: SavedFile, before: SavedFile | None) -> SavedFile:
        """Give a configuration without its new settings that could run something."""
        earlier = set(config.settings(before.data if before else b""))
        every = list(config.settings(now.data))
        kept = [setting for setting in every if setting in earlier or self._is_harmless(setting, folder)]
        was_read_whole = now.size == len(now.data)
        was_emptied = bool(earlier) and not every
        if len(kept) == len(every) and was_read_whole and not was_emptied:
            return now
        if before and not earlier < set(kept):
            return before
        # What else was added may be the owner's.
        sections = groupby(kept, key=lambda setting: setting.header)
        data = os.fsencode("".join(f"{top}\n" + "".join(f"{each.line}\n" for each in rest) for top, rest in sections))
        return SavedFile(now.mode, data, len(data))

    def _is_harmless(self, setting: GitSetting, folder: str) -> bool:
        name, value = setting.name, setting.value
        if name == "core.worktree":
            is_plain = re.fullmatch(r"[^\"\\#;~]+", value) and "/modules/" in folder
            return bool(is_plain) and self._policy.may_write(os.path.realpath(os.path.join(folder, value)))
        if _ADDRESS.fullmatch(name):
            # "NAME::", and "NAME://" unless git knows it, would start the program git-remote-NAME.
            starts_a_helper = re.search(r"::|://", re.sub(r"\A(https?|ssh|git|file)://", "", value))
            return bool(re.fullmatch(r"[\w/.~][^\"\\]*", value)) and not starts_a_helper
        if name.startswith("alias."):
            return bool(re.fullmatch(r"[a-z][a-z-]*", value))
        return bool(_HARMLESS.fullmatch(name) or (_SWITCH.fullmatch(name) and re.fullmatch(r"true|false|\d+", value)))


def _is_worktree_link(path: str, known: set[str]) -> bool:
    """Tell whether a file is the `commondir` that `git worktree add` writes."""
    common = os.path.normpath(os.path.join(path, "../../.."))
    return os.path.basename(path) == "commondir" and common in known and safe_open.read_start(path) == b"../..\n"


def _state(path: str) -> SavedFile | None:
    try:
        with safe_open.parent_of(path) as (parent, name):
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                target = os.fsencode(os.readlink(name, dir_fd=parent))
                return SavedFile(status.st_mode, target, len(target))
    except OSError:
        return None
    return SavedFile(status.st_mode, safe_open.read_start(path), status.st_size if stat.S_ISREG(status.st_mode) else 0)


def _open_up(folder: str) -> None:
    with safe_open.parent_of(os.path.join(folder, "entry")) as (descriptor, _):
        held = f"/proc/self/fd/{descriptor}"
        os.chmod(held, stat.S_IMODE(os.stat(held).st_mode) | stat.S_IRWXU)


def _put_back(path: str, now: SavedFile, before: SavedFile | None) -> Reverted:
    held = now.data.decode(errors="replace")
    if secret_content.is_settings_file(path):
        held = secret_content.without_secrets(held)
    with suppress(OSError):
        _open_up(os.path.dirname(path))
    with safe_open.parent_of(path) as (parent, name):
        draft = f".hermesbridge-{secrets.token_hex(4)}.new"
        if before and stat.S_ISLNK(before.mode):
            os.symlink(before.data, draft, dir_fd=parent)
        elif before and stat.S_ISREG(before.mode) and before.size == len(before.data):
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
                file.write(before.data)
                os.fchmod(file.fileno(), stat.S_IMODE(before.mode))
        else:
            os.unlink(name, dir_fd=parent)
            return Reverted(path, held)
        os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    return Reverted(path, held)


class GuardRecord(NamedTuple):
    """A guard as it is kept on disk."""

    guard: GitGuard
    client_name: str
    process_id: int
    ends_with_the_server: bool

    @property
    def file(self) -> Path:
        """The time of this file says when the command was last seen."""
        return Path(scratch.top(), f"guard-{self.process_id}.json")

    def save(self) -> None:
        draft = self.file.with_name(f"draft-{self.process_id}")
        draft.write_bytes(json.dumps(self._asdict() | {"guard": self.guard.as_json()}).encode())
        draft.replace(self.file)

    @classmethod
    def load(cls, file: Path) -> "GuardRecord":
        stored = json.loads(file.read_bytes())
        return cls(**stored | {"guard": GitGuard.from_json(stored["guard"])})

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self.file)

    def remove(self) -> None:
        with suppress(OSError):
            self.file.unlink()


def recover() -> None:
    """Take back what the last server's commands planted for git, and remove their private folders."""
    for file in (data_folder.path() / scratch.FOLDER).glob("guard-*.json"):
        try:
            record = GuardRecord.load(file)
            if record.ends_with_the_server:  # What changed later is the owner's own work.
                record.guard.ended_at = file.stat().st_mtime + MARGIN_SECONDS
            reverted = record.guard.check(record.guard.survey())
            flags.flag(record.client_name, f"process {record.process_id}", (), dict(reverted))
        except Exception:
            logger.exception("What a command of the last server changed for git could not be checked.")
        file.unlink()
    scratch.clear()
