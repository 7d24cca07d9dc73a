"""The folders that a client can read and write."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import product

from hermesbridge import reach
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.models import BridgeSettings, Client
from tools.access import roots
from tools.access.paths import AccessTable, PathAccess
from tools.fs.paths import is_inside
from tools.models import WorkbenchSettings


class Level(IntEnum):
    SHUT = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Folders:
    view: PathAccess
    most: Level
    writing_is_on: bool

    @classmethod
    def of(cls, client: Client | None) -> "Folders":
        """Measure one client's folders, or with None those of any client that has every root."""
        settings = reach.once(WorkbenchSettings.load)
        allowed = settings.allow_patch or settings.allow_exec or settings.allow_save
        return cls(
            PathAccess(clients.as_caller(client) if client else None, reach.once(AccessTable.load)),
            Level.READ if client and client.read_only else Level.WRITE,
            allowed and not reach.once(BridgeSettings.load).read_only,
        )

    @property
    def edges(self) -> set[str]:
        """The only folders where the level can differ from that of the folder above."""
        return {root.real for root in self.view.every_root}

    def level(self, folder: str) -> Level:
        try:
            place = self.view.locate(folder)
        except BridgeError:
            return Level.SHUT
        return min(self.most, Level.WRITE if place.writable else Level.READ)

    def allows_commands(self, folder: str) -> bool:
        return self.level(folder) is Level.WRITE and self.view.locate(folder).allows_commands

    def beyond(self, earlier: "Folders | None") -> Iterator[str]:
        edges = sorted(self.edges | (earlier.edges if earlier else set()))
        steps = {edge: (earlier.level(edge) if earlier else Level.SHUT, self.level(edge)) for edge in edges}
        for edge, (then, now) in steps.items():
            above = [other for other in edges if other != edge and is_inside(edge, other)]
            if now > then and not (above and steps[above[-1]] == (then, now)):
                less = [other for other in edges if is_inside(other, edge) and steps[other][1] < now]
                yield self._worded(edge + (f" (but not all of it: see {', '.join(less)})" if less else ""), then, now)
        start = self.view.default_path
        if earlier and earlier.view.default_path not in ("", start) and start and self.level(start):
            yield f"will start relative paths in {start}, and no longer in {earlier.view.default_path}"

    def _worded(self, folder: str, then: Level, now: Level) -> str:
        if now is Level.READ:
            return f"can read {folder}"
        if self.writing_is_on:
            return f"can write in {folder}" if then else f"can read and write {folder}"
        return (
            f"can write in {folder} once writing is on" if then else f"can read {folder}, and write once writing is on"
        )


@dataclass(frozen=True)
class NestedRoots:
    """What roots inside other roots keep shut. It counts even before any client has those roots."""

    folders: Folders
    is_given: bool

    def beyond(self, earlier: "NestedRoots | None") -> Iterator[str]:
        if earlier and not self.is_given:
            for edge in sorted(earlier.folders.edges - self.folders.edges):
                if (now := self.folders.level(edge)) > earlier.folders.level(edge):
                    yield f"lets a client with every root {'write in' if now is Level.WRITE else 'read'} {edge}"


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


@reach.client_parts.add
def folders(client: Client) -> Folders | None:
    return Folders.of(client) if roots.are_used_by(client) else None


@reach.bridge_parts.add
def nested_roots() -> NestedRoots:
    unlimited = Client.objects.filter(revoked=False, workbench=True, read_only=False)
    return NestedRoots(Folders.of(None), unlimited.exclude(root_access__all_roots=False).exists())


@reach.bridge_parts.add
def patterns() -> Patterns:
    return Patterns(lines(reach.once(WorkbenchSettings.load).protected_patterns))
