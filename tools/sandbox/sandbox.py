"""A `Sandbox` is set up before one command, watched while the command runs, and checked afterwards."""

import logging
import os
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import psutil

from hermesbridge.auth.clients import Caller
from hermesbridge.lib import processes
from tools.access import autorun
from tools.access.known_content import KnownContent
from tools.access.paths import PathAccess
from tools.changes import flags
from tools.fs import trees
from tools.fs.paths import folders_above, is_inside
from tools.sandbox import (
    git_guard,
    git_remotes,
    git_view,
    landlock,
    late_mounts,
    launcher,
    levels,
    masks,
    mounts,
    network,
    pre_commit,
    scratch,
)
from tools.sandbox.authorship import Authorship
from tools.sandbox.caps import DeletedFile, ProcessFamily
from tools.sandbox.git_guard import GitGuard, Reverted
from tools.sandbox.guard_record import GuardRecord
from tools.sandbox.home import PrivateHome
from tools.sandbox.hosts import Guest
from tools.sandbox.levels import SandboxLevel
from tools.sandbox.mounts import Bubblewrap, FileSystem, Mount, enclose
from tools.sandbox.policy import Policy, Rights, inside_any
from tools.sandbox.quarantine import Quarantine
from tools.sandbox.spawn import SpawnSpec
from tools.scanner import scanner
from tools.scanner.protocol import Survey
from tools.witness.witness import Witness

logger = logging.getLogger(__name__)

FIRST_READ_SECONDS, READ_SECONDS, LAST_READ_SECONDS = 5, 0.1, 1
"""Files that are new to the bridge are read for secrets for at most this long before, during and after a command."""
MAX_SEALED = 30
"""This many repositories, the nearest first, have their hooks and configuration mounted at a command's start."""
FEW_REPOSITORIES = 4
"""Mounts take time. Of more than these, all but the workdir's are left to a witness, until the first write."""
_REST = 3
"""After a look, the next waits at least this many times as long as that took."""


class Sandbox:
    """One command's sandbox. Every method blocks, and none may run beside another."""

    def __init__(
        self, caller: Caller, rights: Rights, *, line: str, workdir: str, project: str, program: str, process_id: int
    ) -> None:
        self._caller = caller
        self._rights = rights
        self._line = line
        self._workdir = workdir
        self._project = project
        self._process_id = process_id
        self._path_access = PathAccess(caller)
        self._every_root = [root.real for root in self._path_access.every_root]
        self.known = KnownContent(self._every_root)
        self.policy = Policy.of(self._path_access, rights, program)
        self.system: FileSystem | None = None
        self.loopback: network.Loopback | None = None
        self.masks: masks.Masks | None = None
        self._late_masks: masks.LateMasks | None = None
        self.flagged: list[str] = []
        """These files, which other programs run unasked, changed outside its project while it ran with no witness."""
        self.quarantine: Quarantine | None = None
        self.unsaved_history: list[str] = []
        """These git folders are read-only, because undo could not bring them back."""
        self.witness: Witness | None = None
        """Its session gives it one before `enclose`, if it can have one."""
        self.guard: GitGuard | None = None
        self._record: GuardRecord | None = None
        self._holders: list[str] = []
        self._witnessed_tops: list[str] = []
        self._hides = False
        self._tag = ""
        self._look_at = 0.0
        self._inside: psutil.Process | None = None
        self._family: ProcessFamily | None = None
        self._sleep: dict[str, bytes] | None = None
        self._autorun: dict[str, tuple[int, int]] | None = None
        self._outer = {root: git_view.outer_checkout(root, self._path_access) for root in self.policy.roots}
        is_full = levels.best() is SandboxLevel.FULL
        if is_full:
            self._open_outer_repositories()
        self._is_shared = is_full and not rights.are_extended
        self.scratch = scratch.shared(self._caller.id) if self._is_shared else scratch.Scratch()
        self._copies = tempfile.mkdtemp(prefix="settings-", dir=scratch.top())

    @property
    def reverted(self) -> list[Reverted]:
        return self.guard.reverted if self.guard else []

    def outer_git_folders(self) -> list[str]:
        """List the git folders of the roots that lie outside them."""
        return sorted({checkout.common for checkout in self._outer.values() if checkout})

    def writable_git_folders(self) -> dict[str, str]:
        """Give those of them that it may write, each with a root that gives it the right."""
        write = self.policy.write
        pairs = [(checkout.common, root) for root, checkout in sorted(self._outer.items()) if checkout]
        return {folder: root for folder, root in pairs if folder in write and root in write}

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
        self._hides = bool(bubblewrap) and not rights.read_protected
        self._tag = orders.environment[processes.TAG_VARIABLE]
        found = Survey()
        if self._hides or not rights.git_config:
            found = self._survey(FIRST_READ_SECONDS, whole=self._hides)
            self._autorun = {} if self.witness else flags.versions(found.autorun)
        if not rights.git_config:
            self.guard = GitGuard(self.policy, found, self._process_id)
        if self.witness:
            self.known.note_project(self._project, found.autorun)
            self._holders = [each for each in autorun.holders_of(found.autorun) if each not in self._every_root]
        elif self.guard:
            self.quarantine = Quarantine(self._project, self.policy, self.known, self._process_id, found)
        if bubblewrap:
            orders = self._in_bubblewrap(orders, bubblewrap, found, changeable_history)
        else:
            orders = self._in_landlock(orders)
        if self.guard:
            token = self.witness.token if self.witness else ""
            self._record = GuardRecord(
                self.guard, self._caller.name, self._process_id, bool(bubblewrap), token, self._witnessed_tops
            )
            self._record.save()
        return orders

    def start_witness(self, orders: SpawnSpec, room: int, guest: Guest) -> SpawnSpec:
        """Give the same enclosed orders with a witness, which may save this many bytes."""
        system = self.system
        if not (self.witness and system):
            return orders
        tops = set(self._witnessed_tops)
        places: dict[str, str | None] = dict.fromkeys(system.mounts)
        # The witness itself may save a configuration that is sealed.
        sealed = [path for path in system.mounts if path.endswith("/config") and system.shows(path)]
        sealed = [path for path in sealed if self.guard and os.path.dirname(path) in self.guard.repositories]
        for path in [*filter(system.lets_write, {*system.mounts, *tops}), *sealed]:
            holders = [each for each in (path, *folders_above(path)) if each in tops]
            places[path] = holders[-1] if holders else None
        with ExitStack() as held:
            connects = None
            if self.loopback:
                ours, connects = socket.socketpair(type=socket.SOCK_SEQPACKET)
                held.enter_context(connects)
                self.loopback.local_ports.serve(ours, guest)
            channel = self.witness.start(
                places,
                room=room,
                hides_secrets=not self._rights.read_protected,
                may_ask=True,
                roots=self._every_root,
                holders=self._holders,
                mounter=late_mounts.MOUNTER,
                connects=connects,
            )
        return replace(orders, witness=channel)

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
        if store := pre_commit.store_for(self._line, self._project, self.policy.changeable):
            for path in pre_commit.needed_in(store):
                system.show(path)
            orders = replace(orders, copies=pre_commit.copies_from(store))
        if self.witness:
            self._witnessed_tops = list(filter(system.lets_write, [*roots, *self.outer_git_folders()]))
        self._guard_repositories(system, changeable_history)
        self.masks = masks.Masks(home, self._line, is_witnessed=bool(self.witness))
        if not rights.read_protected:
            to_hide = self._in_roots(found)
            self._late_masks = masks.LateMasks(self.masks, system, to_hide)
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
        if not rights.network:
            git_remotes.lead_through_the_bridge(home, self._line, found.git_folders)
        variables = home.variables(orders.environment, self.masks.hidden)
        variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), temporary)
        if not rights.network:
            self.loopback = network.loopback_of(self._caller.id, bubblewrap, has_a_witness=bool(self.witness))
            variables = network.through_the_proxy(variables) | {"PATH": f"{variables['PATH']}:{mounts.SETTINGS}"}
        orders = replace(
            orders, environment=variables, grants=mounts.grants(system, without_sockets), links=home.links()
        )
        return enclose(replace(orders, loopback=self.loopback.namespace if self.loopback else None), bubblewrap, system)

    def _in_roots(self, found: Survey) -> Survey:
        """Keep what may have to be hidden: the finds in the roots, and the settings of every repository in sight."""
        roots, git_folders = self.policy.roots, {*found.git_folders, *self.outer_git_folders()}
        holders = [path for path in found.holders if inside_any(path, roots)]
        settings = [f"{folder}/{name}" for folder in git_folders for name in ("config", "config.worktree")]
        holders += [path for path in settings if os.access(path, os.F_OK)]
        return replace(found, suspects=[path for path in found.suspects if inside_any(path, roots)], holders=holders)

    def _survey(self, read_seconds: float, *, whole: bool = False) -> Survey:
        if not self._hides:
            return scanner.survey(self.policy.write, self.policy.deny_read, whole=False)
        tops = {*self.policy.write, *self.policy.roots}
        return scanner.survey(tops, self.policy.deny_read, whole=whole, read_seconds=read_seconds)

    def note_input(self, typed: str) -> None:
        """Note what its client has typed to it. This alone may be called at any time."""
        if self.masks:
            self.masks.own.learn([typed])

    def look(self, leader: int, git_was_configured: Callable[[], bool]) -> tuple[str, str] | None:
        """Mask what has become protected, and guard git. Give a reason to end the command, as `watch` does.

        `leader` is the id of the process that was started.
        """
        if time.monotonic() < self._look_at or not (self._late_masks or self.guard):
            return None
        if self.system:
            self._inside = self._inside or late_mounts.first_process(leader)
            if not self._inside:
                return None
        self._family = self._family or ProcessFamily(leader, self._tag, set())
        # The survey comes second, so that it has all that the command did before it fell asleep.
        sleep = self._family.sleep() if self.guard and self.guard.has_all_in_reach() else None
        found = self._survey(READ_SECONDS)
        path = ""
        if self._late_masks and self._inside:
            path = self._late_masks.catch_up(self._inside, self._in_roots(found), PathAccess(self._caller))
        began = time.thread_time()
        if self._record:
            self._guard_meanwhile(self._record, found, git_was_configured())
        self._sleep = sleep
        self._look_at = time.monotonic() + _REST * (found.seconds + time.thread_time() - began)
        if path:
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
        to_mount = owners
        if self.witness and len(owners) > FEW_REPOSITORIES:
            own = [each.common for root, each in self._outer.items() if each and is_inside(workdir, root)]
            at_hand = {*own, *(os.path.join(each, ".git") for each in (workdir, *folders_above(workdir)))}
            to_mount = [each for each in owners if each in at_hand or not inside_any(each, self._witnessed_tops)]
        if self.witness:
            self.guard.is_witnessed = self._authorship(False, is_over=False).sees
        for folder in owners:
            if inside_any(folder, self._witnessed_tops):
                self.guard.shut(folder)
        for folder in to_mount[:MAX_SEALED]:
            for path in self.guard.seal(folder):
                system.freeze(path)
        if self.witness:
            self.witness.refuse(self.guard.unrefused())
        if changeable_history is not None:
            self.unsaved_history = [folder for folder in owners if folder not in changeable_history]
            for folder in self.unsaved_history:
                system.freeze(folder)

    def _guard_meanwhile(self, record: GuardRecord, found: Survey, configured: bool) -> None:
        guard = record.guard
        authorship = self._authorship(configured, is_over=False)
        guard.check(found, authorship)
        if self.quarantine:
            self.quarantine.look(found, authorship.has_slept)
        if self.witness and (paths := guard.unrefused()):
            self.witness.refuse(paths)
        if self._inside:
            self._seal_again(guard, self._inside)
        record.refresh()

    def _authorship(self, configured: bool, *, is_over: bool) -> Authorship:
        def has_slept() -> bool:
            return bool(self._family and self._sleep and self._family.sleep() == self._sleep)

        return Authorship(self.witness, self._witnessed_tops, is_over, has_slept, configured, self.known)

    def _seal_again(self, guard: GitGuard, inside: psutil.Process) -> None:
        wanted = {path: found for path, found in guard.to_seal().items() if late_mounts.is_writable(inside, path)}
        if not wanted:
            return
        try:
            late_mounts.put_on(inside, [(path, path, inode) for path, (_, inode) in wanted.items()])
        except OSError as error:
            logger.warning("Git's controls could not be sealed again for process %d: %s", self._process_id, error)
            guard.note_unsealed(wanted)
        else:
            guard.note_sealed(wanted)

    def watch(self, deleted: list[DeletedFile]) -> tuple[str, str] | None:
        """Give the reason for which the command must end now, if there is one, and a sentence about it."""
        private = [file for file in deleted if not inside_any(file.path, self.policy.write)]
        return ("size", "") if self.scratch.measure(private) else None

    def check(self, git_was_configured: Callable[[], bool]) -> None:
        """Once the command has ended, take back what it planted for git, and note what else must be flagged."""
        if self._autorun is None:
            return
        if self.guard:
            found = self.guard.survey(partial(self._survey, LAST_READ_SECONDS))
            self.guard.check(found, self._authorship(git_was_configured(), is_over=True))
        else:
            found = self._survey(LAST_READ_SECONDS)
        if self._record:  # A later check could only take back the owner's own work.
            self._record.remove()
        now = {} if self.witness else flags.versions(found.autorun)
        changed = (path for path, version in now.items() if self._autorun.get(path) != version)
        self.flagged = list(filter(self.policy.may_write, changed))
        if self.quarantine:
            self.quarantine.look(found, has_slept=lambda: False, is_over=True)
            self.flagged = [path for path in self.flagged if not self.quarantine.covers(path)]
        if self._late_masks:
            self._late_masks.claim(self._in_roots(found), PathAccess(self._caller))

    def discard(self) -> None:
        """Remove what only this command used, whether or not it ever started."""
        if self._record:
            self._record.remove()
        if self.quarantine:
            self.quarantine.close()
        trees.remove(self._copies)
        if self.scratch.measure() or not self._is_shared:
            trees.remove(self.scratch.path)
        if self.masks:
            self.masks.close()
