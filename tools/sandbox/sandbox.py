"""A `Sandbox` is set up before one command, watched while the command runs, and checked afterwards."""

import logging
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace

from hermesbridge.auth.clients import Caller
from tools.access.paths import PathAccess
from tools.changes import flags
from tools.fs import trees
from tools.fs.paths import is_inside
from tools.sandbox import git_guard, git_view, landlock, launcher, levels, masks, mounts, network, scratch
from tools.sandbox.caps import DeletedFile
from tools.sandbox.git_guard import GitGuard, Reverted
from tools.sandbox.home import PrivateHome
from tools.sandbox.levels import SandboxLevel
from tools.sandbox.mounts import Bubblewrap, FileSystem, Mount, enclose
from tools.sandbox.policy import Policy, Rights, inside_any
from tools.sandbox.spawn import SpawnSpec
from tools.scanner import scanner
from tools.scanner.protocol import Survey
from tools.witness.witness import Witness

logger = logging.getLogger(__name__)

FIRST_READ_SECONDS, LAST_READ_SECONDS = 5, 1
"""Files that are new to the bridge are read for secrets for at most this long before a command, and after it."""
MAX_SEALED = 30
"""This many repositories, the nearest first, have their hooks and configuration mounted. The guard has the rest."""


class Sandbox:
    """One command's sandbox. Every method blocks, and none may run beside another."""

    def __init__(
        self, caller: Caller, rights: Rights, *, line: str, workdir: str, program: str, process_id: int
    ) -> None:
        self._caller = caller
        self._rights = rights
        self._line = line
        self._workdir = workdir
        self._process_id = process_id
        self._path_access = PathAccess(caller)
        self.policy = Policy.of(self._path_access, rights, program)
        self.system: FileSystem | None = None
        self.loopback: network.Loopback | None = None
        self.masks: masks.Masks | None = None
        self._late_masks: masks.LateMasks | None = None
        self.reverted: list[Reverted] = []
        self.flagged: list[str] = []
        """These files, which other programs run unasked, changed while it ran."""
        self.unsaved_history: list[str] = []
        """These git folders are read-only, because undo could not bring them back."""
        self.witness: Witness | None = None
        """Its session gives it one before `enclose`, if it can have one."""
        self.guard: GitGuard | None = None
        self._record: git_guard.GuardRecord | None = None
        self._autorun: dict[str, tuple[int, int]] | None = None
        self._outer = {root: git_view.outer_checkout(root, self._path_access) for root in self.policy.roots}
        is_full = levels.best() is SandboxLevel.FULL
        if is_full:
            self._open_outer_repositories()
        self._is_shared = is_full and not rights.are_extended
        self.scratch = scratch.shared(self._caller.id) if self._is_shared else scratch.Scratch()
        self._copies = tempfile.mkdtemp(prefix="settings-", dir=scratch.top())

    def outer_git_folders(self, *, writable: bool = False) -> list[str]:
        """List the git folders of the roots that lie outside them."""
        every = sorted({checkout.common for checkout in self._outer.values() if checkout})
        return [folder for folder in every if folder in self.policy.write or not writable]

    def _open_outer_repositories(self) -> None:
        for root, checkout in self._outer.items():
            if checkout:
                self.policy.read.append(checkout.common)
                if root in self.policy.write and not inside_any(checkout.common, self.policy.deny_write):
                    self.policy.write.append(checkout.common)

    def enclose(self, orders: SpawnSpec, changeable_history: frozenset[str] | None) -> SpawnSpec:
        """Give orders that run the same command in its sandbox.

        Of the owner's `.git` folders, it may change only those in `changeable_history`, or all of them for None.
        """
        rights, bubblewrap = self._rights, levels.bubblewrap()
        self.scratch.prepare()
        found = Survey()
        if bubblewrap and not rights.read_protected:
            tops = {*self.policy.write, *self.policy.roots}
            found = scanner.survey(tops, self.policy.deny_read, read_seconds=FIRST_READ_SECONDS)
            self._autorun = flags.versions(found.autorun)
        elif not rights.git_config:
            found = scanner.survey(self.policy.write, self.policy.deny_read, whole=False)
            self._autorun = flags.versions(found.autorun)
        if not rights.git_config:
            self.guard = GitGuard(self.policy, found)
        if bubblewrap:
            orders = self._in_bubblewrap(orders, bubblewrap, found, changeable_history)
        else:
            orders = self._in_landlock(orders)
        if self.guard:
            self._record = git_guard.GuardRecord(self.guard, self._caller.name, self._process_id, bool(bubblewrap))
            self._record.save()
        return orders

    def start_witness(self, orders: SpawnSpec, room: int) -> SpawnSpec:
        """Give the same enclosed orders with a witness, which may save this many bytes."""
        system = self.system
        if not (self.witness and system):
            return orders
        tops = sorted(filter(system.lets_write, [*self.policy.roots, *self.outer_git_folders()]), key=len)
        places: dict[str, str | None] = dict.fromkeys(system.mounts)
        for path in filter(system.lets_write, [*system.mounts, *tops]):
            places[path] = next((top for top in tops if is_inside(path, top)), None)
        hides_secrets = not self._rights.read_protected
        return replace(orders, witness=self.witness.start(places, room=room, hides_secrets=hides_secrets, may_ask=True))

    def _in_landlock(self, orders: SpawnSpec) -> SpawnSpec:
        home = PrivateHome(self.policy, self._workdir, self.scratch.home, self._copies, self._copies)
        grants = landlock.grants(self.policy) + [(path, launcher.READ) for path in (self._copies, *home.authorities())]
        grants += [(path, launcher.WRITE) for path in (self.scratch.home, orders.environment["TMPDIR"])]
        return replace(orders, environment=home.variables(orders.environment, []), grants=grants, links=home.links())

    def _in_bubblewrap(
        self, orders: SpawnSpec, bubblewrap: Bubblewrap, found: Survey, changeable_history: frozenset[str] | None
    ) -> SpawnSpec:
        rights, roots = self._rights, list(self.policy.roots)
        home = PrivateHome(self.policy, self._workdir, mounts.HOME, self._copies, mounts.SETTINGS)
        home.write("empty", "")
        empty_file = os.path.join(self._copies, "empty")
        system = self.system = mounts.for_policy(self.policy, empty_file)
        for path in home.authorities():
            system.show(path)
        self._guard_repositories(system, changeable_history)
        self.masks = masks.Masks(home, self._line)
        if not rights.read_protected:
            to_hide = self._in_roots(found)
            self._late_masks = masks.LateMasks(self.masks, system, self._look_again, to_hide)
            self.masks.put_on(system, to_hide, self._path_access)
        for checkout in set(filter(None, self._outer.values())):
            if system.shows(checkout.top):
                continue
            if tree := git_view.fill_in(system, checkout):
                self.masks.trees.append(tree)
        # A service of the owner's may listen in a root. Landlock can shut that, but a root in /tmp has /tmp's rights.
        without_sockets = [] if rights.network or rights.read_protected else roots
        for path in found.sockets:
            is_open = launcher.landlock_version() < 9 or inside_any(path, ("/tmp", "/dev/shm"))
            must_be_shut = inside_any(path, without_sockets) and path not in rights.write_folders
            if is_open and must_be_shut and system.shows(path):
                system.mounts[path] = Mount(empty_file)
        temporary = mounts.add_scratch(system, self.scratch, self._copies)
        variables = home.variables(orders.environment, self.masks.hidden)
        variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), temporary)
        if not rights.network:
            self.loopback = network.loopback_of(self._caller.id, bubblewrap)
            variables = {name: value for name, value in variables.items() if name.lower() != "all_proxy"}
            variables |= self.loopback.variables()
        orders = replace(
            orders, environment=variables, grants=mounts.grants(system, without_sockets), links=home.links()
        )
        return enclose(replace(orders, loopback=self.loopback.namespace if self.loopback else None), bubblewrap, system)

    def _in_roots(self, found: Survey) -> Survey:
        """Keep what may have to be hidden: the finds in the roots, and the settings of every repository in sight."""
        roots, git_folders = self.policy.roots, {*found.git_folders, *self.outer_git_folders()}
        holders = [path for path in found.holders if inside_any(path, roots)]
        holders += [os.path.join(folder, name) for folder in git_folders for name in ("config", "config.worktree")]
        return replace(found, suspects=[path for path in found.suspects if inside_any(path, roots)], holders=holders)

    def _look_again(self, read_seconds: float) -> Survey:
        tops = {*self.policy.write, *self.policy.roots}
        return self._in_roots(scanner.survey(tops, self.policy.deny_read, whole=False, read_seconds=read_seconds))

    def note_input(self, typed: str) -> None:
        """Note what its client has typed to it. This alone may be called at any time."""
        if self.masks:
            self.masks.own.learn([typed])

    def hide_new_secrets(self, bubblewrap_id: int) -> tuple[str, str] | None:
        """Mask what has become protected. Give a reason to end the command, as `watch` does, if that fails."""
        if not self._late_masks:
            return None
        if path := self._late_masks.catch_up(bubblewrap_id, PathAccess(self._caller)):
            return (
                "exposed",
                f"It was ended, because {path} is protected and could not be hidden from it. Run it again.",
            )
        return None

    def _guard_repositories(self, system: FileSystem, changeable_history: frozenset[str] | None) -> None:
        """Mount the hooks and configuration of the owner's repositories read-only, and keep each in its place."""
        workdir, outer = self._workdir, self.outer_git_folders()
        if not self.guard:
            return
        owners = [
            folder
            for folder, identity in self.guard.repositories.items()
            if (folder.endswith("/.git") or folder in outer)
            # A root's own repository is the owner's, whoever made it.
            and (os.path.dirname(folder) in self._outer or (folder, identity) not in git_guard.made_by_commands)
        ]
        owners.sort(key=lambda folder: (not is_inside(workdir, os.path.dirname(folder)), len(folder)))
        for folder in owners[:MAX_SEALED]:
            for path in self.guard.seal(folder):
                system.freeze(path)
        if changeable_history is not None:
            self.unsaved_history = [folder for folder in owners if folder not in changeable_history]
            for folder in self.unsaved_history:
                system.freeze(folder)

    def watch(self, git_was_configured: Callable[[], bool], deleted: list[DeletedFile]) -> tuple[str, str] | None:
        """Give the reason for which the command must end now, if there is one, and a sentence about it."""
        configured = git_was_configured()
        if self._record and configured:
            self._record.guard.accept_sealed()
            try:
                self._record.save()
            except OSError as error:
                logger.warning("The guard of process %d could not be saved again: %s", self._process_id, error)
        elif self._record:
            self._record.touch()
        reverted = self.guard.check_sealed(configured=configured) if self.guard else []
        if reverted:
            self.reverted += reverted
            return "exposed", "It was ended, because git's configuration changed while it ran."
        private = [file for file in deleted if not inside_any(file.path, self.policy.write)]
        return ("size", "") if self.scratch.measure(private) else None

    def check(self, git_was_configured: Callable[[], bool]) -> None:
        """Once the command has ended, take back what it planted for git, and note what else must be flagged."""
        if self._autorun is None:
            return
        if self.guard:
            found = self.guard.survey()
            self.reverted += self.guard.check(found, configured=git_was_configured())
        else:
            found = scanner.survey(self.policy.write, self.policy.deny_read, whole=False)
        if self._record:  # A later check could only take back the owner's own work.
            self._record.remove()
        now = flags.versions(found.autorun)
        changed = (path for path, version in now.items() if self._autorun.get(path) != version)
        self.flagged = list(filter(self.policy.may_write, changed))
        if self._late_masks:
            self._late_masks.claim(PathAccess(self._caller), LAST_READ_SECONDS)

    def discard(self) -> None:
        """Remove what only this command used, whether or not it ever started."""
        if self._record:
            self._record.remove()
        trees.remove(self._copies)
        if self.scratch.measure() or not self._is_shared:
            trees.remove(self.scratch.path)
        if self.masks:
            self.masks.trees.clear()
