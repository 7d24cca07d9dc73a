"""Which paths a client may read and write. Every file tool asks here, then opens the answer through `safe_open`.

`PathAccess.locate` refuses what lies outside the client's roots or is protected. `locate_to_write` also refuses a
read-only root, and whatever git, the bridge or a rule would run.
"""

import copy
import io
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import BinaryIO

from hermesbridge import hermes, hooks
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from hermesbridge.storage import config_cache, data_folder
from tools.access import client_written_secrets, secret_content, stand_in_text, tracked_content
from tools.fs import paths, safe_open
from tools.fs.paths import fold, is_inside
from tools.git import config
from tools.models import Root, RootAccess, RootGrant, Rule, WorkbenchSettings
from tools.protected_names import ProtectedNames

_KANBAN_WORKSPACE = re.compile(r"kanban/(boards/[^/]+/)?workspaces(/|\Z)")
# /proc holds every process's environment and open files, the bridge's own among them.
# The others are where macOS offers any file under a second name.
_SYSTEM_FOLDERS = ("/proc", "/dev/fd", "/.vol", "/.nofollow", "/.resolve")
TMP, SPARE_TMP = "/tmp", "/run/hermesbridge/tmp"
"""Where a sandboxed command finds its client's own temporary folder."""


@dataclass(frozen=True)
class CachedRoot:
    """A root, safe to use on any thread."""

    id: int
    path: str
    real: str
    read_only: bool
    enabled: bool
    no_commands: bool = False

    @property
    def allows_commands(self) -> bool:
        return not (self.read_only or self.no_commands)

    @cached_property
    def prefix(self) -> str:
        """The folded path of anything in it starts so."""
        return fold(self.real).rstrip("/") + "/"


@dataclass(frozen=True)
class CheckedPath:
    """A path that passed the checks. It need not exist."""

    real: str
    """The absolute path, with no link in it."""
    root: CachedRoot
    """The deepest of the client's roots that holds it."""
    writable: bool
    """Whether the roots allow writing there. The switches are the gate's business."""
    allows_commands: bool
    """Whether the roots allow a command to run or write there."""


def _roots() -> dict[int, CachedRoot]:
    return {
        r.pk: CachedRoot(r.pk, r.path, r.resolved, r.read_only, r.enabled, r.no_commands) for r in Root.objects.all()
    }


def _limited_clients() -> dict[int, list[int]]:
    """Give the ids of each limited client's roots, its default first."""
    limited: dict[int, list[int]] = {access.client_id: [] for access in RootAccess.objects.filter(all_roots=False)}
    for grant in RootGrant.objects.filter(client_id__in=limited):
        limited[grant.client_id].append(grant.root_id)
    return limited


@dataclass(frozen=True)
class AccessTable:
    """The roots, grants and patterns in one piece, so that a call looks at the cache's revision once."""

    roots: dict[int, CachedRoot]
    limited: dict[int, list[int]]
    chosen_defaults: dict[int, str]
    names: ProtectedNames
    plain_roots: set[int] = field(default_factory=set, compare=False)
    """The ids of the roots that have been found to be open by their paths alone."""

    @classmethod
    def load(cls) -> "AccessTable":
        defaults = dict(RootAccess.objects.exclude(default_root="").values_list("client_id", "default_root"))
        return cls(
            _roots(), _limited_clients(), defaults, ProtectedNames(lines(WorkbenchSettings.load().protected_patterns))
        )


_access = config_cache.cached(AccessTable.load)


@config_cache.cached
def programs_of_rules() -> set[str]:
    return {name for rule in Rule.objects.all() for name in rule.line.words[:1]}


def readable_roots() -> list[str]:
    return [root.real for root in PathAccess(None).every_root]


def writable_roots() -> list[str]:
    """List the writable roots of every client, on or off, since what was written there stays."""
    return [root.real for root in _access().roots.values() if not root.read_only]


def _real(*folders: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(form for path in folders for form in (path, os.path.realpath(path))))


def data_folders() -> tuple[str, ...]:
    return _real(str(data_folder.path()))


def hermes_homes() -> tuple[str, ...]:
    return _real(str(hermes.root_home()), str(hermes.default_home()))


@lru_cache(maxsize=1)
def _shut_prefixes(*_chosen_homes: str | None) -> tuple[tuple[str, ...], ...]:
    groups = ((*data_folders(), *_SYSTEM_FOLDERS), hermes_homes())
    return tuple(tuple(fold(folder).rstrip("/") + "/" for folder in group) for group in groups)


def _holds_a_secret(given: str, real: str) -> BridgeError:
    cause = f"{clip(given, 300)} is protected: it holds a private key, token or password that git does not have."
    if secret_content.is_settings_file(real):
        remedy = "It can be read without those. Ask the owner to change it."
    else:
        remedy = "Go on without it. If that is no secret, the owner can spare the file with ! in protected_patterns."
    return BridgeError("protected_path", cause, remedy, status=403)


class WritePolicy:
    """What the checks of one patch have looked up. What the bridge and git run is held as folded prefixes."""

    def __init__(self) -> None:
        self._controls: dict[str, tuple[str, ...]] = {}
        self.located: dict[str, CheckedPath] = {}
        self.exists = cache(os.path.lexists)

    @cached_property
    def bridge_files(self) -> tuple[str, ...]:
        return tuple(map(as_prefix, bridge_files()))

    def git_controls(self, folder: str) -> tuple[str, ...]:
        """Give the hooks and the configuration of the repository in a folder, if it has one."""
        if folder not in self._controls:
            dot = os.path.join(folder, ".git")
            named = config.controls(dot) if os.path.isdir(dot) else ()
            self._controls[folder] = tuple(as_prefix(path) for path, _ in named if not is_inside(dot, path))
        return self._controls[folder]


def as_prefix(path: str) -> str:
    return fold(path).rstrip("/") + "/"


class PathAccess:
    """One client's view of the disk, for the length of one call. With no caller, the owner's: every root."""

    def __init__(
        self, caller: Caller | None, access: AccessTable | None = None, find_tmp: Callable[[], str] = str
    ) -> None:
        """`find_tmp` gives the folder that the client's commands see as /tmp, if paths are to lead there too."""
        self.caller, self._find_tmp = caller, find_tmp
        self._tmp: CachedRoot | None = None
        self.write_policy: WritePolicy | None = None
        """Set in a view for one patch, which then looks these things up only once."""
        access = access or _access()
        self._every, self._patterns, self._plain_roots = access.roots, access.names, access.plain_roots
        listed = access.limited.get(caller.id) if caller else None
        task = caller.task if caller else None
        if task and task.is_stranger and listed is None:
            listed = []
        self.has_all_roots = listed is None
        self._given = [self._every[pk] for pk in (self._every if listed is None else listed) if pk in self._every]
        self.roots = [root for root in self._given if root.enabled]
        """The client's roots that are on."""
        chosen = access.chosen_defaults.get(caller.id) if caller else None
        first = self._given[0].real if self._given else ""
        self.default_path = chosen or first
        """Where relative paths start, even if that root is off or gone."""
        self.planned: set[str] = set()
        """The paths that this call has asked to write, and their folders. Together they could make a repository."""
        self._cwd = caller.cwd if caller else ""
        self._workdir, self._attachments = (task.project, task.attachments) if task else ("", "")
        if self._attachments:
            attached = CachedRoot(0, self._attachments, self._attachments, read_only=True, enabled=True)
            self.roots.append(attached)
            self._every = self._every | {attached.id: attached}
        self._closed, self._hermes = _shut_prefixes(os.environ.get("HERMESBRIDGE_HOME"), os.environ.get("HERMES_HOME"))

    @property
    def every_root(self) -> list[CachedRoot]:
        """List all roots, the client's or not, on or off: a nested one can close or freeze part of another."""
        return list(self._every.values())

    def require_roots(self) -> None:
        if not self.roots:
            raise BridgeError(
                "no_roots",
                "No folder is approved for this client.",
                f"The owner can approve one with `{program.NAME} root add PATH`, or turn one on under Roots in the "
                "admin.",
                status=403,
            )

    def default_root(self) -> CachedRoot:
        self.require_roots()
        if root := next((root for root in self.roots if root.real == self.default_path), None):
            return root
        if any(root.real == self.default_path for root in self._given):
            cause, more = f"The default root {self.default_path} is turned off.", ""
        else:
            cause = f"The default root {self.default_path} was withdrawn."
            more = f" The owner can choose another with `{program.NAME} root default PATH`."
        raise BridgeError("root_off", cause, f"Give an absolute path in: {self._names()}.{more}", status=403)

    def default_folder(self) -> str:
        """Give the folder where relative paths start: the call's, the one that the relay started in, or the root."""
        if self._workdir:
            return self._workdir
        if os.path.isabs(self._cwd):
            with suppress(BridgeError):
                return self.locate(self._cwd).real
            # Relative paths must not move to another project because this one was turned off.
            if off := next((r for r in self._given if not r.enabled and is_inside(self._cwd, r.real)), None):
                cause = f"This client started in {off.path}, which is turned off."
                raise BridgeError("root_off", cause, f"Give an absolute path in: {self._names()}.", status=403)
        return self.default_root().real

    def within(self, workdir: str) -> "PathAccess":
        """Give the same view with relative paths starting in `workdir`, unless that is empty."""
        view = copy.copy(self)
        view.planned, view.write_policy = set(), WritePolicy()
        if workdir:
            view._workdir = view.locate_folder(workdir).real
            view._start = self._start if self._start == view._workdir + os.sep else ""
        return view

    def locate_folder(self, given: str) -> CheckedPath:
        """Check a path that must name an existing folder."""
        place = self.locate(given)
        if not os.path.lexists(place.real):
            raise self.failure(place, given, FileNotFoundError())
        if not os.path.isdir(place.real):
            raise BridgeError("invalid_path", f"{clip(given, 300)} is not a folder.", "Name the folder that holds it.")
        return place

    def spell_out(self, given: str) -> str:
        """Make a client's path absolute, spelled as the disk has it. It is unchecked, and still holds its links."""
        named = given
        if given == "~" or given.startswith(("~/", "~" + os.sep)):
            named = os.path.expanduser(given)
        if not os.path.isabs(named):
            return paths.as_on_disk(os.path.join(self.default_folder(), named))
        return paths.as_on_disk(self._in_own_tmp(named) or named)

    def _in_own_tmp(self, named: str) -> str:
        """Give the real place of what the client's commands see under /tmp. The way to a root there is the host's."""
        plain = os.path.normpath(named)
        top = next((each for each in (TMP, SPARE_TMP) if is_inside(plain, each)), "")
        if not top:
            return ""
        first = os.path.join(top, plain[len(top) + 1 :].partition("/")[0])
        for folder in (path for root in self._given for path in (root.path, root.real)):
            if is_inside(plain, folder) or (plain != top and is_inside(folder, first)):
                return ""
        folder = self._tmp.real if self._tmp else self._find_tmp()
        if not folder:
            return ""
        self._tmp = CachedRoot(-1, top, folder, read_only=True, enabled=True)
        return folder + plain[len(top) :]

    def is_in_own_tmp(self, real: str) -> bool:
        return self._tmp is not None and is_inside(real, self._tmp.real)

    def shown(self, real: str) -> str:
        """Spell a checked path as briefly as the client can hand it back."""
        if self._tmp and is_inside(real, self._tmp.real):
            return self._tmp.path + real[len(self._tmp.real) :]
        if not self._start or not real.startswith(self._start):
            return real
        relative = real[len(self._start) :]
        return os.path.join(".", relative) if relative.startswith("~") else relative

    @cached_property
    def _start(self) -> str:
        """The default folder with its separator. A call with another `workdir` has none, since it would be unclear."""
        if self.caller and self.caller.task:  # Hermes's own tools give absolute paths.
            return ""
        try:
            folder = self.default_folder()
        except BridgeError:
            return ""
        return folder.rstrip(os.sep) + os.sep

    def locate(self, given: str) -> CheckedPath:
        """Check a path as a client gave it."""
        place = self._locate_by_name(given)
        if self.secrets_in(place.real):
            raise _holds_a_secret(given, place.real)
        return place

    def locate_to_read(self, given: str) -> CheckedPath:
        """Check a path that is then opened by `open_to_read`. A file of settings passes, whatever it holds."""
        place = self._locate_by_name(given)
        if not secret_content.is_settings_file(place.real) and self.secrets_in(place.real):
            raise _holds_a_secret(given, place.real)
        return place

    def open_to_read(self, real: str) -> BinaryIO:
        """Open a checked file. One of settings comes without its tokens."""
        if secret_content.is_settings_file(real) and self.secrets_in(real):
            return io.BytesIO(stand_in_text.of_settings(real).encode())
        return safe_open.open_file(real)

    def _locate_by_name(self, given: str) -> CheckedPath:
        self.require_roots()
        paths.require_usable(given)
        named = self.spell_out(given)
        try:
            real = os.path.realpath(named)
        except (OSError, RecursionError):
            cause = f"{clip(given, 300)} has too many links, or one changed."
            raise BridgeError("invalid_path", cause, "Name the file by its real path.") from None
        if self._tmp and self.is_in_own_tmp(real):
            return CheckedPath(real, self._tmp, writable=False, allows_commands=False)
        root = self._deepest(real)
        if root is None:
            raise BridgeError(
                "outside_roots",
                f"{clip(given, 300)} is outside the approved folders: {self._names()}.",
                f"The owner can approve another with `{program.NAME} root add PATH`.",
                status=403,
            )
        is_folder = os.path.isdir(real)
        if self.hides(real, is_folder) or (named != real and self.hides(os.path.abspath(named), is_folder)):
            raise BridgeError(
                "protected_path",
                f"{clip(given, 300)} is protected: it is a usual file of credentials, matches protected_patterns, "
                "belongs to the bridge or to Hermes, or lies in a root that is turned off.",
                "Go on without it.",
                status=403,
            )
        # A root inside the client's own can narrow it, but never widen it.
        narrowing = [
            other
            for other in self._every.values()
            if not other.allows_commands
            and is_inside(fold(real), fold(other.real))
            and is_inside(fold(other.real), fold(root.real))
        ]
        writable = not any(other.read_only for other in narrowing)
        return CheckedPath(real, root, writable, allows_commands=not narrowing)

    def hides(self, path: str, is_folder: bool = False) -> bool:
        """Say whether an absolute path must not be read, written or even listed."""
        return self._refuses(path, is_folder, self._patterns.protect)

    def hides_root(self, root: CachedRoot) -> bool:
        """Say what `hides` would. Each command asks about every root several times, so a sure no is remembered."""
        if root.id in self._plain_roots:
            return False
        if self._refuses(root.real, True, lambda name, _: self._patterns.may_protect(name)):
            return self.hides(root.real, is_folder=True)
        if not self._attachments:
            self._plain_roots.add(root.id)
        return False

    def shuts(self, path: str, is_folder: bool = False) -> bool:
        """Say whether a path is hidden whatever it holds: by its place, or by a pattern that the owner added."""
        return self._refuses(path, is_folder, lambda name, _: self._patterns.are_added(name))

    def secrets_in(self, real: str, data: bytes | None = None) -> frozenset[str]:
        """Give the secrets that clients may not see in a file, or in `data` if the file once held that."""
        found = secret_content.in_file(real) if data is None else secret_content.in_data(real, data)
        if not found or self._is_clients_own(real):
            return frozenset()
        holders = [root.real for root in self._every.values() if is_inside(real, root.real)]
        if not secret_content.is_searched(real[len(max(holders, key=len, default="").rstrip(os.sep)) :]):
            return frozenset()
        if any(self._patterns.spare(fold(real[len(top.rstrip(os.sep)) :])) for top in holders):
            return frozenset()
        return frozenset(
            each for each in found - tracked_content.secrets_of(real) if not client_written_secrets.has(real, each)
        )

    def _is_clients_own(self, path: str) -> bool:
        return self.is_in_own_tmp(path) or bool(self._attachments and is_inside(path, self._attachments))

    def _refuses(self, path: str, is_folder: bool, by_name: Callable[[str, str], bool]) -> bool:
        if self._is_clients_own(path):
            return False
        folded = fold(path).rstrip("/") + "/"
        if folded.startswith(self._closed):
            return True
        if any(folded.startswith(each) and not _KANBAN_WORKSPACE.match(folded, len(each)) for each in self._hermes):
            return True
        holders = [root for root in self._every.values() if folded.startswith(root.prefix)]
        if holders and not max(holders, key=lambda root: len(root.real)).enabled:
            return True
        # From the top of the disk, for a root inside a protected folder; and from each root, for anchored patterns.
        starts = {0} | {len(root.prefix) - 1 for root in holders}
        name = folded if is_folder else folded[:-1]
        return any(by_name(name[start:], path) for start in starts)

    def failure(self, place: CheckedPath, given: str, error: OSError) -> BridgeError:
        """Explain why a checked path could not be opened."""
        if not os.path.isdir(place.root.real):
            cause = f"The root {place.root.path} is missing. It may have been moved, or its disk may be away."
            return BridgeError("not_found", cause, "Ask the owner to bring it back.", status=404)
        if isinstance(error, FileNotFoundError):
            near = paths.nearest(place.real, place.root.real, self.hides)
            hint = f"Did you mean {self.shown(near)}?" if near else "Use find to look for it."
            if place.root is self._tmp:
                hint += " This /tmp is the one of your sandboxed commands, and not the owner's."
            return BridgeError("not_found", f"{clip(given, 300)} does not exist.", hint, status=404)
        return BridgeError(
            "unreadable", f"{clip(given, 300)} cannot be opened: {error.strerror}.", "Choose another path."
        )

    def _deepest(self, real: str) -> CachedRoot | None:
        return max((root for root in self.roots if is_inside(real, root.real)), key=lambda a: len(a.real), default=None)

    def _names(self) -> str:
        moved = " (which leads elsewhere now, and must be approved again)"
        names = [root.path if os.path.realpath(root.path) == root.real else root.path + moved for root in self.roots]
        return clip(", ".join(names), 1000)


def bridge_files() -> list[str]:
    """List what the bridge runs, and what makes other programs run it. Whoever writes there is past every rule."""
    virtual = [os.path.realpath(sys.prefix)] if sys.prefix != sys.base_prefix else []
    return [str(program.CODE), *virtual, *(path for listed in hooks.protected_files for path in listed())]


def require_writable(place: CheckedPath, given: str) -> None:
    if not place.writable:
        raise BridgeError(
            "read_only",
            f"{clip(given, 300)} is in a read-only root.",
            "Choose another place, or ask the owner to make it writable.",
            status=403,
        )


def is_link(path_access: PathAccess, given: str) -> bool:
    """Tell whether the last name of a located path is a link, which its `CheckedPath` no longer shows."""
    return os.path.islink(os.path.normpath(path_access.spell_out(given)))


def already_there(given: str, remedy: str) -> BridgeError:
    return BridgeError("exists", f"{clip(given, 300)} exists already, and is never overwritten.", remedy, status=409)
