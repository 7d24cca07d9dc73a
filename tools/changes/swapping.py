"""The journal's work on the disk: putting new files in place of old ones, and taking that back from any point.

Each new file is first written under a hidden name, and each old one keeps a hidden name until the end, so that going
back takes only renames. The hidden names lie in an anchor: the nearest folder that the write itself leaves alone.
"""

import logging
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from hermesbridge.errors import BridgeError
from hermesbridge.lib.files import sync_folder
from tools.fs import disk
from tools.fs.disk import FOLDER, FileWrite, Folder

logger = logging.getLogger(__name__)


class Item(NamedTuple):
    """One path of a write, with the digests and modes of what was there and what is to be."""

    number: int
    path: str
    anchor: str
    before: str | None
    after: str | None
    mode_before: int | None = None
    mode_after: int | None = None


@dataclass(frozen=True)
class Entry:
    """An entry is all that the journal knows of one write."""

    token: str
    items: list[Item]
    """A folder comes before what is in it."""
    anchors: dict[str, int]
    """The inode of each anchor."""
    needs_record: bool
    """This is false for one new file, which appears whole or not at all, and so may stand as it is found."""

    def hidden(self, item: Item, kind: str) -> str:
        return os.path.join(item.anchor, f".hermesbridge-{self.token}-{item.number}.{kind}")


def with_folders(steps: Sequence[FileWrite]) -> list[FileWrite]:
    """Add a step for each folder that is needed and missing, and put each folder before what is in it."""
    by_path = {step.path: step for step in steps}
    for step in steps:
        path = step.path
        while step.after and (path := os.path.dirname(path)) not in by_path and not os.path.lexists(path):
            by_path[path] = FileWrite(path, None, Folder())
    return [by_path[path] for path in sorted(by_path)]


def plan(steps: Sequence[FileWrite], *, needs_record: bool) -> Entry:
    paths, items = {step.path for step in steps}, []
    for number, step in enumerate(steps):
        anchor, before, after = os.path.dirname(step.path), step.before, step.after
        while anchor in paths:
            anchor = os.path.dirname(anchor)
        digests = (before.digest if before else None, after.digest if after else None)
        modes = (before.mode if before else None, after.mode if after else None)
        items.append(Item(number, step.path, anchor, *digests, *modes))
    anchors = {anchor: os.lstat(anchor).st_ino for anchor in {item.anchor for item in items}}
    return Entry(secrets.token_hex(8), items, anchors, needs_record)


def write(entry: Entry, steps: Sequence[FileWrite]) -> None:
    """Make every path new. A folder that is to go, but holds something else too, stays."""
    for item, step in zip(entry.items, steps, strict=True):
        with _writing(item.path):
            if step.after and not isinstance(step.after, Folder):
                disk.create(entry.hidden(item, "new"), step.after, owned_like=item.path)
            _open_folder(item.path, item.mode_before if item.before == FOLDER else None)
    for item in reversed(entry.items):
        with _writing(item.path):
            _clear(entry, item)
    for item in entry.items:
        with _writing(item.path):
            _fill(entry, item)
    for item in reversed(entry.items):
        with _writing(item.path):
            mode = item.mode_after if item.after == FOLDER else None
            if FOLDER in (item.before, item.after) and (mode := item.mode_before if mode is None else mode) is not None:
                disk.set_folder_mode(item.path, mode)
    with _writing(entry.items[0].anchor if entry.items else ""):
        _sync(entry.items)


def settle(entry: Entry, *, stands: bool) -> Entry | None:
    """Tidy up after a write, taking it back unless it stands. This is safe to repeat, since it may be interrupted.

    What lies in a folder that is away, as on a disk that is not mounted, must wait. That part is returned.
    """
    away = _away(entry)
    items = [item for item in entry.items if item.anchor not in away]
    try:
        if stands:
            for item in items:
                disk.remove(entry.hidden(item, "old"))
                disk.remove(entry.hidden(item, "new"))
        else:
            _take_back(entry, items)
    except FileNotFoundError:
        if _away(entry) == away:
            raise
        return entry
    away |= _away(entry)
    return replace(entry, items=[item for item in entry.items if item.anchor in away]) if away else None


def may_be_unsettled(entry: Entry) -> bool:
    """Tell whether a write has hidden files left, or may have them in a folder that is away."""
    hidden = (entry.hidden(item, kind) for item in entry.items for kind in ("old", "new", "out"))
    return bool(_away(entry)) or any(map(os.path.lexists, hidden))


def changed_meanwhile(path: str) -> BridgeError:
    cause = f"Something else changed {path} just now, so no file was changed."
    return BridgeError("file_changed", cause, "Read it and try again.", retryable=True, status=409)


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except (FileExistsError, FileNotFoundError):
        raise changed_meanwhile(path) from None
    except OSError as error:
        cause = f"{path} could not be written: {error.strerror}. No file was changed."
        raise BridgeError("write_failed", cause, "Fix that and try again.", retryable=True, status=507) from None


def _is_file(digest: str | None) -> bool:
    """Tell whether a digest is of a file or a link, which are moved alike."""
    return digest not in (None, FOLDER)


def _open_folder(path: str, mode: int | None) -> None:
    if mode is not None and ~mode & stat.S_IRWXU:
        disk.set_folder_mode(path, mode | stat.S_IRWXU)


def _clear(entry: Entry, item: Item) -> None:
    if item.before == FOLDER and item.after != FOLDER:
        disk.remove_if_empty(item.path)
    elif _is_file(item.before) and not _is_file(item.after):
        _require_unchanged(item, item.path)
        disk.rename(item.path, entry.hidden(item, "old"))
        _require_unchanged(item, entry.hidden(item, "old"))


def _fill(entry: Entry, item: Item) -> None:
    if item.after == FOLDER and item.before != FOLDER:
        disk.make_folder(item.path, private=item.mode_after is not None)
    elif _is_file(item.after) and not _is_file(item.before):
        disk.link(entry.hidden(item, "new"), item.path)
    elif _is_file(item.after):
        _require_unchanged(item, item.path)
        disk.replace_keeping(item.path, entry.hidden(item, "new"), entry.hidden(item, "old"))
        _require_unchanged(item, entry.hidden(item, "old"))


def _require_unchanged(item: Item, path: str) -> None:
    """Editors and commands do not take the lock, so what was replaced is checked afterwards too."""
    if disk.digest_of(path) != item.before:
        raise changed_meanwhile(item.path)


def _take_back(entry: Entry, items: list[Item]) -> None:
    for item in items:
        _open_folder(item.path, item.mode_after if item.after == FOLDER else None)
    for item in reversed(items):
        if _is_file(item.after):
            _withdraw(entry, item)
        elif item.after == FOLDER and item.before != FOLDER:
            disk.remove_if_empty(item.path)
    for item in items:
        if item.before == FOLDER and not os.path.lexists(item.path):
            with suppress(NotADirectoryError):
                disk.make_folder(item.path)
        elif _is_file(item.before):
            _put_back(entry, item, "old")
    for item in reversed(items):
        if item.before == FOLDER and item.mode_before is not None:
            disk.set_folder_mode(item.path, item.mode_before)
    _sync(items)


def _withdraw(entry: Entry, item: Item) -> None:
    """Take what was written out of its place. It is moved before it is judged, so that a save just then is not lost."""
    old, new, out = (entry.hidden(item, kind) for kind in ("old", "new", "out"))
    if disk.are_one(old, new):
        disk.remove(old)
    was_placed = os.path.lexists(old) or not _is_file(item.before)
    is_ours = not os.path.lexists(new) or disk.are_one(new, item.path)
    if was_placed and is_ours and not os.path.lexists(out) and disk.digest_of(item.path) == item.after:
        disk.rename(item.path, out)
    if disk.digest_of(out) == item.after:
        disk.remove(out)
    _put_back(entry, item, "out")
    disk.remove(new)


def _put_back(entry: Entry, item: Item, kind: str) -> None:
    if not os.path.lexists(hidden := entry.hidden(item, kind)):
        return
    try:
        disk.link(hidden, item.path)
    except (FileExistsError, NotADirectoryError):
        if disk.digest_of(hidden) != disk.digest_of(item.path):
            disk.rename(hidden, saved := entry.hidden(item, "saved" if kind == "old" else "also.saved"))
            logger.warning("%s was edited during a change, and stays. What it held before is %s.", item.path, saved)
    disk.remove(hidden)


def _away(entry: Entry) -> set[str]:
    """Find the anchors that are gone, or that are another and empty folder now, as a mount point is."""

    def is_away(anchor: str) -> bool:
        status = disk.status_of(anchor)
        if status is None or not stat.S_ISDIR(status.st_mode):
            return True
        return status.st_ino != entry.anchors[anchor] and not os.listdir(anchor)

    return {anchor for anchor in {item.anchor for item in entry.items} if anchor in entry.anchors and is_away(anchor)}


def _sync(items: list[Item]) -> None:
    for folder in {os.path.dirname(item.path) for item in items} | {item.anchor for item in items}:
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            sync_folder(Path(folder))
