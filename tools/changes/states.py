"""What a path held at one moment, and the steps from one such state to the next."""

import os
import stat
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from tools.fs import disk
from tools.fs.disk import FOLDER, LINK, PIPE, SOCKET
from tools.git import repository

SKIPPED = "skipped"

IGNORED = "ignored"
PROTECTED = "protected"
TOO_LARGE = "too large"
NOT_COPIED = "not copied yet"
UNREADABLE = "unreadable"
TOO_LONG = "path too long"
DATA_LOST = "its undo data was lost"
SPECIAL = "not a regular file"
OVERWRITTEN = "overwritten by someone else"


class PathState(NamedTuple):
    """A file, link or folder, or something that a scan passed over."""

    digest: str
    """As `disk.digest_of` gives it, or SKIPPED."""
    mode: int | None = None
    size: int = 0
    staged: str = ""
    """For git's index, a digest of what is staged. Any `git status` may rewrite the rest of that file."""
    reason: str = ""
    """Why the content is not kept, if it is not."""
    identity: str = ""
    """Lets something whose content is not kept, or a folder that was moved, be known again under another name."""
    attributes: str = ""
    """Its extended attributes, as `disk.attributes_of` gives them."""
    is_secret: bool = False
    """Its content is kept, since it would otherwise be lost, but no diff may show it."""

    @property
    def is_file(self) -> bool:
        return self.digest not in (FOLDER, PIPE, SOCKET, SKIPPED) and not self.digest.startswith(LINK)

    @property
    def is_skipped_folder(self) -> bool:
        return self.identity.startswith(FOLDER)


class Step(NamedTuple):
    """One path going from one state to another. None stands for nothing."""

    order: tuple[int, int]
    """The newest change's id at that moment, then 0 if that change wrote it, or else a growing number."""
    path: str
    before: PathState | None
    after: PathState | None

    @property
    def was_scanned(self) -> bool:
        return self.order[1] != 0

    @property
    def obstacle(self) -> str:
        """Say why it cannot be taken back, if it cannot."""
        if self.before and self.before.reason:
            return self.before.reason
        if self.after and self.after.digest == SKIPPED:
            return self.after.reason
        return ""

    def as_json(self) -> list[Any]:
        return [self.order, self.path, to_json(self.before), to_json(self.after)]

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Self:
        order, path, before, after = fields
        return cls((order[0], order[1]), path, from_json(before), from_json(after))


def to_json(state: PathState | None) -> list[Any] | None:
    if state is None:
        return None
    if any(state[3:]):
        return list(state)
    return list(state[:3])


def from_json(fields: Sequence[Any] | None) -> PathState | None:
    return PathState(*fields) if fields else None


def of_node(node: disk.DiskNode) -> PathState:
    if isinstance(node, disk.FileContent):
        return PathState(node.digest, node.mode, len(node.data), attributes=node.attributes or "")
    return PathState(node.digest, node.mode)


def as_node(state: PathState, data: bytes | None) -> disk.FileContent | disk.Symlink | disk.Folder | None:
    """Give a folder, a link, or a file if its `data` is at hand."""
    if state.digest == FOLDER:
        return disk.Folder(state.mode)
    if state.digest.startswith(LINK):
        return disk.Symlink(state.digest.removeprefix(LINK))
    return None if data is None else disk.FileContent(data, state.mode, attributes=state.attributes)


def same_content(one: PathState | None, other: PathState | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.reason and other.reason:
        return one.identity == other.identity
    return one.digest == other.digest or (one.staged != "" and one.staged == other.staged)


def same(one: PathState | None, other: PathState | None) -> bool:
    if one is None or other is None:
        return one is other
    return same_content(one, other) and one.mode == other.mode


def differ(one: PathState | None, other: PathState | None) -> bool:
    """Tell whether two states are not the `same`, or have other extended attributes."""
    if one and other and one.attributes != other.attributes:
        return True
    return not same(one, other)


def are_identical(one: PathState | None, other: PathState | None) -> bool:
    """Compare more strictly than `same`: byte for byte, and with the extended attributes."""
    if one is None or other is None:
        return one is other
    return (one.digest, one.mode, one.attributes) == (other.digest, other.mode, other.attributes)


def by_path(steps: Iterable[Step]) -> dict[str, list[Step]]:
    """Give each path's steps, oldest first. A step that two overlapping changes share counts once."""
    grouped: dict[str, list[Step]] = {}
    for step in sorted(set(steps), key=lambda step: (step.path, step.order)):
        grouped.setdefault(step.path, []).append(step)
    return grouped


def net(steps: Iterable[Step]) -> list[Step]:
    """Give one step for each path that these steps leave different."""
    joined = (chain[-1]._replace(before=chain[0].before) for chain in by_path(steps).values())
    return [step for step in joined if differ(step.before, step.after)]


def stretches(steps: Iterable[Step]) -> list[Step]:
    """Join each path's steps as `net` does, but never across a write by someone else, which would pass for theirs."""
    joined: list[Step] = []
    for path, chain in by_path(steps).items():
        for step in chain:
            if joined and joined[-1].path == path and same_content(joined[-1].after, step.before):
                joined[-1] = step._replace(before=joined[-1].before)
            else:
                joined.append(step)
    return [step for step in joined if differ(step.before, step.after)]


def kept_files(steps: Iterable[Step]) -> dict[str, int]:
    """Give the size of each content that these steps name, by its digest."""
    states = (state for step in steps for state in (step.before, step.after))
    return {state.digest: state.size for state in states if state and state.is_file}


def present(path: str) -> PathState | None:
    """Give what a path holds now. What cannot be read has an empty digest, which nothing equals."""
    try:
        with disk.inspected(path) as found:
            if found is None:
                return None
            if found.digest.startswith(LINK):
                return PathState(found.digest)
            mode = stat.S_IMODE(found.status.st_mode)
            if found.digest == FOLDER:
                return PathState(found.digest, mode, attributes=disk.attributes_at(path))
            if found.descriptor is None:
                return PathState(found.digest, mode)
            staged = ""
            if repository.is_index(path):
                staged = repository.staged(repository.read_index(os.path.dirname(path)))
            attributes = disk.attributes_of(found.descriptor)
            return PathState(found.digest, mode, found.status.st_size, staged, attributes=attributes)
    except OSError:
        return PathState("")
