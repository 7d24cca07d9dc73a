"""What the workbench lets each client reach: folders, switches and commands, and which of those a restore withdraws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from itertools import product
from pathlib import Path

from hermesbridge import reach
from hermesbridge.auth import clients
from hermesbridge.auth.standing_rights import Right
from hermesbridge.connect import setup
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.models import BridgeSettings, Client
from tools.access import roots
from tools.access.paths import AccessTable, PathAccess
from tools.commands import rules
from tools.commands.rules import CachedRule
from tools.fs.paths import is_inside
from tools.models import RemoteRule, Root, RootAccess, RootGrant, Rule, WorkbenchSettings
from tools.sandbox.policy import Rights
from tools.shell.syntax import ShellLine

_ANY_FURTHER_WORD = "\0"
_RULE_TERMS = (
    *("command", "exact", "shell", "root__resolved", "sandbox", "network"),
    *("read_protected", "git_config", "read_folders", "write_folders"),
)


class FolderLevel(IntEnum):
    SHUT = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Folders:
    view: PathAccess
    most: FolderLevel
    writing_is_on: bool

    @classmethod
    def of(cls, client: Client | None) -> "Folders":
        """Measure one client's folders, or with None those of any client that has every root."""
        settings = reach.once(WorkbenchSettings.load)
        allowed = settings.allow_patch or settings.allow_exec or settings.allow_save
        caller, most = None, FolderLevel.WRITE
        if client:
            caller = clients.as_caller(client)
            if client.read_only:
                most = FolderLevel.READ
        writing_is_on = allowed and not reach.once(BridgeSettings.load).read_only
        return cls(PathAccess(caller, reach.once(AccessTable.load)), most, writing_is_on)

    @property
    def edges(self) -> set[str]:
        """The only folders where the level can differ from that of the folder above."""
        return {root.real for root in self.view.every_root}

    def level(self, folder: str) -> FolderLevel:
        try:
            place = self.view.locate(folder)
        except BridgeError:
            return FolderLevel.SHUT
        return min(self.most, FolderLevel.WRITE if place.writable else FolderLevel.READ)

    def allows_commands(self, folder: str) -> bool:
        return self.level(folder) is FolderLevel.WRITE and self.view.locate(folder).allows_commands

    def beyond(self, earlier: "Folders | None") -> Iterator[str]:
        edges = sorted(self.edges | (earlier.edges if earlier else set()))
        steps = {edge: (earlier.level(edge) if earlier else FolderLevel.SHUT, self.level(edge)) for edge in edges}
        for edge, (then, now) in steps.items():
            above = [other for other in edges if other != edge and is_inside(edge, other)]
            if now <= then:
                continue
            if above and steps[above[-1]] == (then, now):  # The sentence on the folder above covers it.
                continue
            less = [other for other in edges if is_inside(other, edge) and steps[other][1] < now]
            named = f"{edge} (but not all of it: see {', '.join(less)})" if less else edge
            yield self._worded(named, then, now)
        start = self.view.default_path
        if earlier is None or not start:
            return
        if earlier.view.default_path not in ("", start) and self.level(start):
            yield f"will start relative paths in {start}, and no longer in {earlier.view.default_path}"

    def _worded(self, folder: str, then: FolderLevel, now: FolderLevel) -> str:
        if now is FolderLevel.READ:
            return f"can read {folder}"
        if self.writing_is_on:
            return f"can write in {folder}" if then else f"can read and write {folder}"
        if then:
            return f"can write in {folder} once writing is on"
        return f"can read {folder}, and write once writing is on"


@dataclass(frozen=True)
class NestedRoots:
    """What roots inside other roots keep shut. It counts even before any client has those roots."""

    folders: Folders
    is_given: bool

    def beyond(self, earlier: "NestedRoots | None") -> Iterator[str]:
        if earlier and not self.is_given:
            for edge in sorted(earlier.folders.edges - self.folders.edges):
                if (now := self.folders.level(edge)) > earlier.folders.level(edge):
                    yield f"lets a client with every root {'write in' if now is FolderLevel.WRITE else 'read'} {edge}"


@dataclass(frozen=True)
class Patterns:
    lines: list[str]

    def beyond(self, earlier: "Patterns | None") -> Iterator[str]:
        if earlier is None:
            return
        exceptions = [line for line in self.lines if line.startswith("!")]
        protecting = [line for line in earlier.lines if not line.startswith(("!", "#"))]
        yield from (f"no longer protects `{line}`" for line in protecting if line not in self.lines)
        yield from (f"exempts `{line[1:]}` from protection" for line in exceptions if line not in earlier.lines)
        for exception, line in product(exceptions, protecting):
            if self._overrides(exception, line) and earlier._overrides(line, exception):
                yield f"lets `{exception}` override `{line}`"

    def _overrides(self, one: str, other: str) -> bool:
        # The last pattern that matches a file decides.
        places = {line: place for place, line in enumerate(self.lines)}
        return one in places and other in places and places[one] > places[other]


def folders(client: Client) -> Folders | None:
    return Folders.of(client) if roots.are_used_by(client) else None


def nested_roots() -> NestedRoots:
    unlimited = Client.objects.filter(revoked=False, workbench=True, read_only=False)
    return NestedRoots(Folders.of(None), unlimited.exclude(root_access__all_roots=False).exists())


def patterns() -> Patterns:
    return Patterns(lines(reach.once(WorkbenchSettings.load).protected_patterns))


def wide_roots() -> reach.Powers:
    held = {}
    for root in Root.objects.filter(enabled=True):
        if why := setup.too_wide(Path(root.resolved)):
            held[f"lets clients read far more than a project: {why}"] = True
            held[f"lets them change anything in {root}, if writing is on"] = not root.read_only
    return reach.Powers.of(held)


def switches(client: Client) -> reach.Powers | None:
    if not roots.are_used_by(client):
        return None
    if client.read_only or reach.once(BridgeSettings.load).read_only:
        return None
    settings = reach.once(WorkbenchSettings.load)
    runs, unlisted = settings.allow_exec, settings.unlisted_commands
    return reach.Powers.of(
        {
            "can change files in writable roots": settings.allow_patch,
            "can run the commands that rules allow": runs,
            "can ask you to run any other command": runs and unlisted != "refuse",
            "can run any other command unasked, where the sandbox can confine it": runs and unlisted == "sandbox",
        }
        | {f"can run `{rule}` in {rule.project}, with your credentials": runs for rule in RemoteRule.objects.all()}
        | {f"can download files from {host}": settings.allow_save for host in lines(settings.download_hosts)}
    )


@dataclass(frozen=True)
class SandboxHosts:
    names: list[str]

    def beyond(self, earlier: "SandboxHosts | None") -> Iterator[str]:
        if new := [name for name in self.names if not earlier or name not in earlier.names]:
            yield f"can reach {', '.join(new)} from the sandbox"


def hosts(client: Client) -> SandboxHosts | None:
    settings = reach.once(WorkbenchSettings.load)
    return SandboxHosts(lines(settings.sandbox_hosts)) if settings.allow_exec and switches(client) else None


@dataclass(frozen=True)
class Commands:
    rules: list[CachedRule]
    workdirs: list[str]
    folders: Folders
    runs_unlisted: bool
    are_on: bool

    def beyond(self, earlier: "Commands | None") -> Iterator[str]:
        """Try each rule's words, old and new, in each root: removing a strict rule can let a looser one decide."""
        every = [*self.rules, *earlier.rules] if earlier else self.rules
        edges = self.folders.edges | (earlier.folders.edges if earlier else set())
        workdirs = [edge for edge in sorted(edges) if self.folders.allows_commands(edge)]
        if earlier:
            yield from self._opened_to_commands(earlier.folders, workdirs)
        for line in dict.fromkeys(line for rule in every for line in _lines_to_try(rule)):
            for workdir in workdirs:
                then = earlier._deciding(line, workdir) if earlier else None
                now = rules.best(self.rules, line, workdir)
                if gained := self._gain(then, now):
                    yield self._worded(gained)

    def _gain(self, then: CachedRule | None, now: CachedRule | None) -> CachedRule | None:
        """Compare the rules that decided one line then and now. Give what it may do now, if that is more."""
        if then is None:
            return now
        if now is None:
            if then.ask and self.runs_unlisted:
                return replace(then, rights=Rights(), ask=False)
            return None
        stops_asking = then.ask and not now.ask
        if stops_asking or not then.rights.covers(now.rights):
            longer = max(now.line, then.line, key=lambda each: len(each.words))
            return replace(now, line=longer, root=now.root or then.root)
        return None

    def _opened_to_commands(self, earlier: Folders, workdirs: list[str]) -> Iterator[str]:
        """A folder that could not even be written before is news enough as a writable one."""
        when = "" if self.are_on else ", once commands are on"
        for workdir in workdirs:
            if earlier.level(workdir) is FolderLevel.WRITE and not earlier.allows_commands(workdir):
                yield f"can run commands in {workdir}{when}"

    def _deciding(self, line: ShellLine, workdir: str) -> CachedRule | None:
        # A rule for every root is no news in a new root, but a rule of that root's own is.
        rule = rules.best(self.rules, line, workdir)
        if rule and rule.root:
            could_run = self.folders.allows_commands(workdir)
        else:
            could_run = bool(self.workdirs)
        return rule if could_run else None

    def _worded(self, rule: CachedRule) -> str:
        rights = rule.rights
        further = {
            "the network": rights.network,
            "protected files": rights.read_protected,
            "git's configuration": rights.git_config,
            f"{', '.join(rights.read_folders)} to read": rights.read_folders,
            f"{', '.join(rights.write_folders)} to write": rights.write_folders,
        }
        line = rule.line.text if rule.exact else f"{rule.line.text} …"
        said = f"can ask you to run `{line}`" if rule.ask else f"can run `{line}`"
        if rule.root:
            said += f" in {rule.root}"
        if not rights.sandbox:
            said += " with no sandbox"
        elif rights.are_extended:
            said += ", with " + ", ".join(right for right, is_held in further.items() if is_held)
        if not self.are_on:
            said += ", once commands are on"
        return said


def _lines_to_try(rule: CachedRule) -> list[ShellLine]:
    if not rule.line.words:
        return [rule.line]
    return [rule.line, ShellLine.of_words([*rule.line.words, _ANY_FURTHER_WORD])]


def commands(client: Client) -> Commands | None:
    if not roots.are_used_by(client):
        return None
    folders, settings = Folders.of(client), reach.once(WorkbenchSettings.load)
    return Commands(
        reach.once(rules.load),
        [edge for edge in folders.edges if folders.allows_commands(edge)],
        folders,
        settings.unlisted_commands == "sandbox",
        settings.allow_exec and folders.writing_is_on,
    )


def of_roots() -> Iterator[Right]:
    for root in Root.objects.all():
        row = Root.objects.filter(pk=root.pk)
        if root.enabled:
            yield Right(("root", root.resolved), partial(row.update, enabled=False), f"Root {root} is turned off.")
        if not root.read_only:
            loss = f"Root {root} is read-only."
            yield Right(("writable", root.resolved), partial(row.update, read_only=True), loss)
        if not root.no_commands:
            loss = f"Root {root} is closed to commands."
            yield Right(("commands", root.resolved), partial(row.update, no_commands=True), loss)
        if root.partial_undo:
            loss = f"You are asked again about what undo cannot keep in {root}."
            yield Right(("partial undo", root.resolved), partial(row.update, partial_undo=False), loss)


def of_clients() -> Iterator[Right]:
    every = list(Root.objects.all())
    for client in Client.objects.all():
        if _has_all_roots(client):
            loss = f"Client {client} has only its listed roots."
            yield Right(("all roots", client.name), partial(roots.grant, client, every), loss)
        if _has_all_roots(client):
            # They are noted so that a backup in which the client has a list keeps that list.
            yield from (Right(("has root", client.name, root.resolved), lambda: None, "") for root in every)
        else:
            for grant in RootGrant.objects.filter(client=client).select_related("root"):
                loss = f"Client {client} no longer has {grant.root}."
                yield Right(("has root", client.name, grant.root.resolved), grant.delete, loss)


def of_rules() -> Iterator[Right]:
    for pk, *terms in Rule.objects.filter(ask=False).values_list("pk", *_RULE_TERMS):
        ask = partial(Rule.objects.filter(pk=pk).update, ask=True)
        yield Right(("rule", *terms), ask, f"The rule `{terms[0]}` asks each time.")
    for remote in RemoteRule.objects.all():
        loss = f"You are asked about `{remote}` again."
        yield Right(("remote", remote.project, remote.address, remote.may_push), remote.delete, loss)


def _has_all_roots(client: Client) -> bool:
    return not RootAccess.objects.filter(client=client, all_roots=False).exists()
