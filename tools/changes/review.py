"""What the owner reviews: the changes of a project, a client or a task since some time, as one list of files."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from tools.changes import diffs, rebuildable, standing, summary, timeline
from tools.changes.diffs import Counts, FilePair
from tools.changes.standing import Share
from tools.changes.states import Step
from tools.fs.paths import is_inside
from tools.models import Change

MAX_CHANGES = 2000

_GENERATED = re.compile(
    r"(.*\.(lock|lockb|min\.js|min\.css|map|snap|pb\.go)|.*_pb2\.py|package-lock\.json|npm-shrinkwrap\.json"
    r"|pnpm-lock\.yaml|go\.sum)"
)


@dataclass(frozen=True)
class Scope:
    """One change, or all from one on, narrowed by the other fields."""

    first: Change
    since: bool = False
    client: str = ""
    task: str = ""
    folder: str = ""

    @cached_property
    def shares(self) -> list[Share]:
        """Give what still stands of it, newest first."""
        if not self.since:
            return standing.shares_of(timeline.with_parts(self.first))
        shares = standing.since(self.first, None, client_name=self.client, task_id=self.task)
        if not self.folder:
            return shares
        inside = (Share(each.change, (u for u in each.units if is_inside(u, self.folder))) for each in shares)
        return [share for share in inside if share.units]

    @cached_property
    def changes(self) -> list[Change]:
        return [share.change for share in self.shares] if self.since else timeline.with_parts(self.first)

    @cached_property
    def steps(self) -> list[Step]:
        """One change is shown whole, even where it has been undone."""
        if self.since:
            return [step for share in self.shares for step in share.steps]
        return [step for change in self.changes for step in timeline.steps_of(change)]


@dataclass(frozen=True)
class Beginning:
    first: Change | None
    too_old: int
    """So many of the changes asked for have lost their undo data, and so their diffs."""
    is_cut: bool


def beginning(moment: datetime | None, *, client: str, task: str, folder: str) -> Beginning:
    """Find the first change from that time on that can still be shown, among the newest `MAX_CHANGES`."""
    changes = timeline.of_known_cause(timeline.visible_to(None, client_name=client, task_id=task))
    if moment:
        changes = changes.filter(at__gte=moment)
    newest = list(changes.only("project", "kept_bytes")[: MAX_CHANGES + 1])
    wanted = [change for change in newest[:MAX_CHANGES] if _may_touch(change, folder)]
    kept = [change.pk for change in wanted if change.kept_bytes is not None]
    first = Change.objects.filter(pk__in=kept[-1:]).first()
    return Beginning(first, len(wanted) - len(kept), len(newest) > MAX_CHANGES)


def _may_touch(change: Change, folder: str) -> bool:
    return folder in change.project or is_inside(folder, change.main_project)


@dataclass
class ReviewedFile:
    """A file, or a whole `.git`. A file has several pairs if someone else wrote it in between."""

    path: str
    pairs: list[FilePair] = field(default_factory=list)

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]

    @property
    def is_git(self) -> bool:
        return os.path.basename(self.path) == ".git"

    @property
    def source(self) -> str:
        return self.path if self.is_git else self.pairs[0].source

    @property
    def action(self) -> str:
        if self.is_git:
            return "changed"
        if self.source != self.path:
            return "moved"
        if self.pairs[-1].after is None:
            return "deleted"
        if self.pairs[0].before is None:
            return "added"
        return "changed"

    @property
    def size(self) -> int:
        return sum(state.size for pair in self.pairs for state in (pair.before, pair.after) if state)

    @property
    def counts(self) -> Counts | None:
        """Give its added and removed lines, if they have been counted."""
        known = [diffs.known_counts(pair) for pair in self.pairs]
        if None in known:
            return None
        return total(known)

    def is_generated(self, project: str) -> bool:
        *folders, name = summary.relative(self.path, project).split(os.sep)
        return bool(_GENERATED.fullmatch(name)) or any(map(rebuildable.has_such_a_name, folders))


def files_of(net: list[Step], changes: Sequence[Change]) -> list[ReviewedFile]:
    """List the repositories first, and then the files by path."""
    files = {path: ReviewedFile(path) for path in diffs.other_entries_of_git(net)}
    for pair in diffs.pairs_of(net, diffs.moves_in(changes)):
        path = standing.unit_of(pair.path)
        files.setdefault(path, ReviewedFile(path)).pairs.append(pair)
    return sorted(files.values(), key=lambda file: (not file.is_git, file.path))


def total(counts: Sequence[Counts | None]) -> Counts:
    known = [each for each in counts if each]
    return Counts(sum(each.added for each in known), sum(each.removed for each in known))
