"""Mounts cannot stop every way of planting something for the owner's git to run. The guard takes those back.

The owner may change the same files while a command runs. A change stays if it is known to run nothing, or if it is not
the command's: a witness did not see it written, a mount was in the way, or the command was asleep. Any other is set
aside whole, so that the owner can have it back. No command is ended for any of this.
"""

import logging
import math
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from tools.access import secret_content
from tools.fs import safe_open
from tools.fs.paths import is_inside
from tools.git import config
from tools.git.config import ControlKind
from tools.git.repository import named_in
from tools.sandbox import git_controls, git_settings, set_aside
from tools.sandbox.authorship import Authorship
from tools.sandbox.git_controls import Controls, SavedFile
from tools.sandbox.git_settings import Edit
from tools.sandbox.mounts import Identity, identity
from tools.sandbox.policy import Policy, inside_any
from tools.sandbox.set_aside import SetAside
from tools.scanner.protocol import Survey
from tools.scanner.scanner import survey

logger = logging.getLogger(__name__)

MAX_REOPENINGS = 100
_MARKS = ("HEAD", "objects", "refs", "commondir")
"""By these git knows a repository's folder."""
_UNMOUNTABLE = ("commondir", "config.worktree")

made_by_commands: deque[tuple[str, Identity | None]] = deque(maxlen=1000)
"""These repositories appeared while a command ran. They are guarded but not mounted, so a command can remove them."""
_taken_back: deque[tuple[float, SetAside]] = deque(maxlen=20)
"""Another command's guard may have started meanwhile, and so trust what was planted."""


class Reverted(NamedTuple):
    path: str
    held: str
    """What the file held before it was put back."""


@dataclass
class GuardedRepository:
    folder: str
    """Where its git folder lay when its controls were last accepted."""
    accepted: Controls
    is_made: bool = False
    """Whether the command has made it, or may have."""
    is_assembled: bool = False
    """Whether the command has made it around files that were there already. All in it is then the command's."""
    is_suspect: bool = False
    """Whether it holds something that will be taken back."""


class GitGuard:
    def __init__(self, policy: Policy, found: Survey, process_id: int) -> None:
        self._policy, self._process_id = policy, process_id
        self.ended_at = math.inf
        """A file that changed after this time is not the command's work."""
        self.repositories = {folder: _inode(folder) for folder in found.git_folders if policy.may_write(folder)}
        """The repositories that were there at the start."""
        self.reverted: list[Reverted] = []
        self.noticed: list[str] = []
        """These files have come to make git run something. That was very likely the owner's doing, so it stays."""
        self.has_untold = False
        """Whether those two lists have grown since the owner was told."""
        self.has_news = False
        """Whether `as_json` has changed."""
        self.is_witnessed: Callable[[str], bool] = lambda _path: False
        """Tells whether a witness sees the writes to a path. Hooks there that git may check out are left to drafts."""
        self._began_at = time.time()
        self._tops = {top: _inode(top) for top in policy.write}
        self._unlisted = set(found.unlisted)
        self._sealed: dict[str, Identity | None] = {}
        self._mounted: set[str] = set()
        self._shut: set[str] = set()
        self._refused: set[str] = set()
        self._pointers = {pointer: git_controls.of_pointer(pointer) for pointer in found.pointers}
        self._suspect_pointers: set[str] = set()
        self._known = {
            inode: GuardedRepository(folder, git_controls.of(folder)) for folder, inode in self.repositories.items()
        }

    def as_json(self) -> dict[str, Any]:
        """Give what `check` needs. A later release must be able to read this."""
        before = dict(self._pointers)
        for repository in self._known.values():
            before |= repository.accepted.files
        writable = {path: saved for path, saved in before.items() if saved and self._policy.may_write(path)}
        return {
            "policy": {name: getattr(self._policy, name) for name in ("write", "deny_read", "deny_write")},
            "tops": self._tops,
            "repositories": {repository.folder: inode for inode, repository in self._known.items()},
            "assembled": [each.folder for each in self._known.values() if each.is_assembled],
            "unlisted": sorted(self._unlisted),
            "sealed": self._sealed,
            "before": {path: saved.as_json() for path, saved in writable.items()},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], process_id: int) -> "GitGuard":
        guard = cls(Policy(**stored["policy"]), Survey(unlisted=stored["unlisted"]), process_id)
        guard._tops = {top: inode and tuple(inode) for top, inode in stored.get("tops", {}).items()}
        guard._sealed = {path: tuple(found) for path, found in stored["sealed"].items()}
        guard._pointers = {path: SavedFile.from_json(fields) for path, fields in stored["before"].items()}
        accepted = Controls(dict(guard._pointers), {})
        for folder, inode in stored["repositories"].items():
            is_assembled = folder in stored.get("assembled", ())
            guard._known[inode and tuple(inode)] = GuardedRepository(folder, accepted, is_assembled=is_assembled)
        return guard

    def seal(self, folder: str) -> list[str]:
        """List what must be mounted read-only for a repository, and from now on trust those mounts."""
        with suppress(OSError), safe_open.parent_of(os.path.join(folder, "hooks")) as (parent, name):
            os.mkdir(name, dir_fd=parent)
        self._known[self.repositories[folder]].accepted = git_controls.of(folder)
        self._mounted.add(folder)
        self._shut.add(folder)
        sealed = {path: identity(path) for path in self._to_bar(folder)}
        self._sealed |= sealed
        return list(sealed)

    def shut(self, folder: str) -> None:
        """Have one of the owner's repositories listed by `unrefused`, and put right while the command runs."""
        self._shut.add(folder)

    def unrefused(self) -> list[str]:
        """List what a witness must refuse from now on, and trust that it does."""
        paths = {path for folder in self._shut for path in self._to_bar(folder)}
        paths.update(f"{folder}/{name}" for folder in self._shut for name in _UNMOUNTABLE)
        paths -= self._refused
        self._refused |= paths
        return sorted(paths)

    def _to_bar(self, folder: str) -> list[str]:
        """List the files and folders that hold a repository's controls."""
        files = self._known[self.repositories[folder]].accepted.files
        there = {path for path, saved in files.items() if saved and not stat.S_ISLNK(saved.mode)}
        outermost = [path for path in there if path.rpartition("/")[0] not in there]
        paths = [path for path in outermost if not inside_any(folder, [path])]
        drafted = self._drafted_hooks(folder, paths)
        return sorted(path for path in paths if self._policy.may_write(path) and path not in drafted)

    def _drafted_hooks(self, folder: str, controls: list[str]) -> set[str]:
        top = os.path.dirname(folder)
        in_the_project = {path for path in controls if not is_inside(path, folder) and is_inside(path, top)}
        if not in_the_project:
            return set()
        folders = {path for path in in_the_project if os.path.isdir(path) and self.is_witnessed(f"{path}/")}
        return folders.intersection(config.programs(top))

    def to_seal(self) -> dict[str, Identity]:
        """Give all that should be mounted by now. A mount goes when the owner replaces its file."""
        moved = self._moved_tops()
        self._sealed = {path: was for path, was in self._sealed.items() if _inode(path) or inside_any(path, moved)}
        paths = (path for folder in self._mounted for path in self._to_bar(folder))
        present = {path: identity(path) for path in paths if not inside_any(path, moved)}
        return {path: found for path, found in present.items() if found}

    def note_sealed(self, sealed: dict[str, Identity]) -> None:
        """Trust new mounts, unless something has slipped in since the last look. The next look then judges that."""
        for folder in self._mounted:
            if git_controls.of(folder).files == self._known[self.repositories[folder]].accepted.files:
                self._sealed |= {path: sealed[path] for path in self._to_bar(folder) if path in sealed}
                self.has_news = True

    def note_unsealed(self, paths: Container[str]) -> None:
        self._sealed = {path: was for path, was in self._sealed.items() if path not in paths}
        self.has_news = True

    def has_all_in_reach(self) -> bool:
        """Tell whether each folder that the command can write is still where it was."""
        return not self._moved_tops()

    def _moved_tops(self) -> list[str]:
        """A sandbox follows a root that is renamed, so whatever has taken its place is none of the command's work."""
        moved = (top for top, was in self._tops.items() if _inode(top) != was)
        return [top for top in moved if not self._policy.may_write(os.path.dirname(top))]

    def survey(self, look: Callable[[], Survey] | None = None) -> Survey:
        """Survey what the command could write, once it has ended. Folders that it closed are made listable again."""
        for _ in range(MAX_REOPENINGS):
            found = look() if look else survey(self._policy.write, self._policy.deny_read, whole=False)
            closed = filter(self._may_have_changed, set(found.unlisted) - self._unlisted)
            opened = [folder for folder in closed if self._policy.may_write(folder) and git_controls.open_up(folder)]
            if not opened:
                break
        return found

    def _may_have_changed(self, path: str) -> bool:
        return _changed_at(path) < self.ended_at

    def check(self, found: Survey, authorship: Authorship) -> None:
        """Accept what is harmless or the owner's, and take back the rest.

        While the command runs, it may use what it has set up in repositories of its own. Those wait for its end.
        """
        known, moved = set(found.git_folders), self._moved_tops()
        for folder in found.git_folders:
            if not self._policy.may_write(folder) or inside_any(folder, moved):
                continue
            inode = _inode(folder)
            if inode not in self._known:
                self._known[inode] = self._meet(folder, authorship)
            repository = self._known[inode]
            if repository.folder != folder or not repository.accepted.are_current():
                self._check_repository(folder, repository, known, authorship)
            if repository.is_made and authorship.is_over:
                made_by_commands.append((folder, inode))
        for pointer in found.pointers:
            if self._policy.may_write(pointer) and not inside_any(pointer, moved):
                self._check_pointer(pointer, known, authorship)

    def _meet(self, folder: str, authorship: Authorship) -> GuardedRepository:
        """Begin to guard a new repository, which may have taken another's place."""
        self.has_news = True
        earlier = (each.accepted.files for each in self._known.values() if each.folder == folder)
        repository = GuardedRepository(folder, Controls(next(earlier, {}), {}))
        if not authorship.sees(os.path.join(folder, "HEAD")):
            repository.is_made = not authorship.has_slept()
        elif any(authorship.has_made(os.path.join(folder, mark)) for mark in _MARKS):
            repository.is_made = True
            present = (path for path, kind in self._controls(folder) if kind is not ControlKind.HOOKS)
            repository.is_assembled = not all(map(authorship.has_made, filter(os.path.lexists, present)))
        return repository

    def _controls(self, folder: str) -> Iterator[tuple[str, ControlKind]]:
        return ((path, kind) for path, kind in config.controls(folder) if self._policy.may_write(path))

    def _check_repository(self, folder: str, repository: GuardedRepository, known: set[str], who: Authorship) -> None:
        """Go through its controls in order, since each must be put right before those that it names are looked for."""
        may_act = who.is_over or folder in self._shut
        if folder in self._shut:  # The change may have taken a mount of the witness's with it.
            self._mounted.add(folder)
        if repository.is_suspect and not may_act:
            return
        earlier = {_moved(path, repository.folder, folder): saved for path, saved in repository.accepted.files.items()}
        accepted, is_reconfigured = Controls({}, {}), False
        for path, kind in config.controls(folder):
            accepted.versions[path] = git_controls.version(path)
            now, before = git_controls.read(path, kind), self._corrected(path, earlier.get(path))
            accepted.files[path] = now
            if now is None or now == before:
                continue
            if stat.S_ISDIR(now.mode):
                self._open_up(path, kind, who)
                continue
            if kind is ControlKind.OTHER and not is_inside(path, folder) and who.has_let_pass(path):
                continue
            # The owner's new setting may name hooks that have been there all along.
            is_newly_named = path not in earlier and os.path.dirname(path) not in earlier
            left: SavedFile | None = now
            edits: list[Edit] = []
            if self._may_be_planted(path, known, was_named_by_the_owner=is_reconfigured and is_newly_named):
                edits = self._edits(folder, repository, path, Edit(before, now), who)
                left = self._without(edits, now, before, kind, folder)
                if left == now:
                    self._notice(path, Edit(before, now), kind, folder, who)
            if kind is ControlKind.CONFIG and not edits:
                is_reconfigured = is_reconfigured or path in earlier
            if left == now:
                continue
            if not may_act:
                repository.is_suspect = self.has_news = True
                return
            self._take_back(SetAside(path, kind, now, left), who)
            accepted.files[path] = git_controls.read(path, kind)
        self.has_news = self.has_news or accepted.files != earlier
        repository.folder, repository.accepted, repository.is_suspect = folder, accepted, False

    def _open_up(self, folder: str, kind: ControlKind, who: Authorship) -> None:
        """Git can run a hook in a folder that cannot be listed."""
        if kind is not ControlKind.HOOKS or not who.is_over:
            return
        if self._policy.may_write(folder) and self._may_have_changed(folder):
            git_controls.open_up(folder)

    def _may_be_planted(self, path: str, known: set[str], *, was_named_by_the_owner: bool) -> bool:
        if not self._policy.may_write(path) or _is_worktree_link(path, known):
            return False
        return not was_named_by_the_owner or _changed_at(path) >= self._began_at

    def _corrected(self, path: str, before: SavedFile | None) -> SavedFile | None:
        for at, entry in _taken_back.copy():
            if at > self._began_at and (entry.path, entry.taken) == (path, before):
                before = entry.left
        return before

    def _edits(self, folder: str, repository: GuardedRepository, path: str, seen: Edit, who: Authorship) -> list[Edit]:
        """List the edits of a changed control that are the command's, or may be."""
        if not self._may_have_changed(path) or set_aside.was_restored(path, seen.after):
            return []
        if folder.endswith("/.git") and path == f"{folder}/commondir":  # Git writes none there.
            return [seen]
        if repository.is_assembled or (repository.is_suspect and repository.folder != folder):
            return [seen]
        witnessed = who.edits(path, seen.after)
        if witnessed is not None:
            return witnessed
        if self._was_barred(path) or (who.configured and folder in self._shut):
            return []
        if seen.before and seen.before.size > config.MAX_BYTES:  # Nothing could be put in its place.
            return []
        if not repository.is_suspect and who.has_slept():
            return []
        return [seen]

    def _was_barred(self, path: str) -> bool:
        """Only the owner can replace a file that is mounted on, or write one that the witness refuses."""
        return any(each in self._sealed or each in self._refused for each in (path, os.path.dirname(path)))

    def _without(
        self, edits: list[Edit], now: SavedFile, accepted: SavedFile | None, kind: ControlKind, folder: str
    ) -> SavedFile | None:
        """Give what a control should hold, once these edits can do no harm."""
        if not edits:
            return now
        before = edits[0].before
        if kind is not ControlKind.CONFIG or not stat.S_ISREG(now.mode) or not now.is_whole:
            return before
        trusted = set(config.settings(accepted.data if accepted else b""))
        return git_settings.without_planted(
            now, edits, lambda setting: setting in trusted or git_settings.is_harmless(setting, folder, self._policy)
        )

    def _notice(self, path: str, seen: Edit, kind: ControlKind, folder: str, who: Authorship) -> None:
        """A command can outrun a witness, or a new mount. So the owner hears of what it might have slipped in."""
        if who.configured or not self._may_have_changed(path) or not who.may_have_written():
            return
        above = os.path.dirname(path)
        if above in self._sealed and self._sealed[above] == identity(above):
            return
        is_harmless = self._without([seen], seen.after, seen.before, kind, folder) == seen.after
        if not is_harmless and path not in self.noticed and not set_aside.was_restored(path, seen.after):
            self.noticed.append(path)
            self.has_untold = True

    def _check_pointer(self, pointer: str, known: set[str], who: Authorship) -> None:
        """Check that a file or link named `.git` leads to a repository that is guarded."""
        now, before = git_controls.of_pointer(pointer), self._pointers.get(pointer)
        if not now or now == before or not self._may_have_changed(pointer):
            return
        target = os.path.realpath(pointer) if stat.S_ISLNK(now.mode) else named_in(pointer, "gitdir: ")
        if not target or target in known or set_aside.was_restored(pointer, now):
            return
        edits = who.edits(pointer, now)
        if edits is None:
            is_owners = pointer not in self._suspect_pointers and who.has_slept()
            edits = [] if is_owners else [Edit(before, now)]
        if not edits:
            self._notice(pointer, Edit(before, now), ControlKind.OTHER, target, who)
            self._pointers[pointer], self.has_news = now, True
        elif who.is_over:
            self._take_back(SetAside(pointer, ControlKind.OTHER, now, edits[0].before), who)
        else:
            self._suspect_pointers.add(pointer)

    def _take_back(self, entry: SetAside, who: Authorship) -> None:
        self.has_untold = True
        try:
            set_aside.replace(self._process_id, entry)
            who.note_taken_back(entry.path, entry.taken, entry.left)
        except OSError as error:
            logger.warning("%s could not be set aside: %s", entry.path, error)
            self.noticed.append(entry.path)
            return
        _taken_back.append((time.time(), entry))
        held = entry.taken.data[: safe_open.START_BYTES].decode(errors="replace")
        if secret_content.is_settings_file(entry.path):
            held = secret_content.without_secrets(held)
        if entry.path not in dict(self.reverted):
            self.reverted.append(Reverted(entry.path, held))


def _inode(folder: str) -> Identity | None:
    try:
        status = os.lstat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _changed_at(path: str) -> float:
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return math.inf


def _moved(path: str, origin: str, folder: str) -> str:
    """Give where a control lies, now that its repository has gone from one folder to another."""
    if origin.endswith("/.git") and folder.endswith("/.git"):
        origin, folder = os.path.dirname(origin), os.path.dirname(folder)
    return folder + path.removeprefix(origin) if is_inside(path, origin) else path


def _is_worktree_link(path: str, known: set[str]) -> bool:
    """Tell whether a file is the `commondir` that `git worktree add` writes."""
    common = os.path.normpath(os.path.join(path, "../../.."))
    return os.path.basename(path) == "commondir" and common in known and safe_open.read_start(path) == b"../..\n"
