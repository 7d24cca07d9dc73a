"""Changing several files so that all are new or all are old, whenever the disk fills or the process dies.

The journal is synced first. Each new file is then written under a hidden name, and each old one keeps a hidden name
until the end, so that going back takes only renames. The hidden names lie in an anchor: the nearest folder that the
write itself leaves alone.

The change counts from the moment that a `Change` row holds the journal's token. Whoever takes the lock next settles a
journal that was left behind. One whose folder is away is set aside until that is back, and holds up nothing meanwhile.
"""

import json
import logging
import os
import secrets
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from hermesbridge.background import pools
from hermesbridge.errors import BridgeError
from hermesbridge.lib.files import sync_folder, write_atomically, write_through
from hermesbridge.storage import data_folder, failures
from tools.changes import freeing, locks
from tools.fs import disk
from tools.fs.disk import FOLDER, FileWrite, Folder
from tools.fs.paths import folders_above
from tools.git import lock_files
from tools.models import Change

logger = logging.getLogger(__name__)

WAIT_SECONDS, OWNER_WAIT_SECONDS = 20, 60
_MAX_SYNCED_SINGLY = 50
"""For more files than this, it is quicker to sync their whole file system once."""


pool = pools.Pool("writing", 8)
"""Work under `locked` runs here, so that those who wait their turn hold up no search."""


# The file lock alone would do, but those who wait for it poll.
_turn = threading.Lock()


class JournalItem(NamedTuple):
    """One path of a write, with the digests and modes of what was there and what is to be."""

    number: int
    path: str
    anchor: str
    before: str | None
    after: str | None
    mode_before: int | None = None
    mode_after: int | None = None
    attributes_before: str | None = None
    """Those of a folder. A file keeps its own under its hidden name."""


@dataclass(frozen=True)
class JournalEntry:
    """All that the journal knows of one write."""

    token: str
    items: list[JournalItem]
    """A folder comes before what is in it."""
    anchors: dict[str, int]
    """The inode of each anchor."""
    needs_record: bool
    """False for one new file, which appears whole or not at all, and so may stand as it is found."""
    git_locks: list[str] = field(default_factory=list)
    """The lock files that keep git away meanwhile."""

    def hidden(self, item: JournalItem, kind: str) -> str:
        return os.path.join(item.anchor, f".hermesbridge-{self.token}-{item.number}.{kind}")


@contextmanager
def locked(*, for_owner: bool = False) -> Iterator[None]:
    """Hold the one lock of patches, undo and downloads, in every process.

    The owner waits only for the change that is being written, because everyone else must get past the owner's lock.
    """
    with ExitStack() as held:
        try:
            if for_owner:
                held.enter_context(data_folder.lock("owner").acquire(timeout=OWNER_WAIT_SECONDS))
            elif _turn.acquire(timeout=WAIT_SECONDS):
                held.callback(_turn.release)
                with data_folder.lock("owner").acquire(timeout=5):
                    pass
            else:
                raise TimeoutError
            held.enter_context(data_folder.lock("patch").acquire(timeout=OWNER_WAIT_SECONDS if for_owner else 5))
        except TimeoutError:
            cause = "Another change is still being written."
            raise BridgeError("busy", cause, "Try again.", retryable=True, status=503) from None
        _settle_leftovers()
        yield


@contextmanager
def transaction(
    steps: Sequence[FileWrite], *, needs_record: bool = True, git_locks: Sequence[str] = ()
) -> Iterator[JournalEntry]:
    """Write the files, under `locked`. The body records the token; if it fails, they are old again."""
    with locks.roots_of({os.path.dirname(step.path) for step in steps}):
        yield from _written(with_folders(steps), git_locks, needs_record=needs_record)


def _written(steps: Sequence[FileWrite], git_locks: Sequence[str], *, needs_record: bool) -> Iterator[JournalEntry]:
    try:
        entry = replace(_entry_for(steps, needs_record=needs_record), git_locks=list(git_locks))
    except OSError as error:
        raise changed_meanwhile(error.filename) from None
    try:
        _begin(entry)
        lock_files.take(entry.git_locks, entry.token)
        _make_new(entry, steps)
        yield entry
    except Exception:
        rest = _settle_file(journal_file(), entry, stands=False)
        if rest:
            raise BridgeError(
                "root_missing",
                f"{_common_anchor(rest)} went away while it was being written, so some of its files may be new.",
                "They are made old again as soon as the folder is back. Then try again.",
                status=503,
            ) from None
        raise
    except KeyboardInterrupt:  # Perhaps just after the record was written.
        _settle_leftovers()
        raise
    try:
        _settle_file(journal_file(), entry, stands=True)
    except BridgeError as error:
        logger.warning("A change was made, and the next one tidies up after it. %s", error.cause)


def recover() -> None:
    if journal_file().exists() or waiting_files():
        try:
            with locked():
                pass
        except BridgeError as error:
            logger.error(error.message)


def recover_if_idle() -> None:
    """Settle a write whose process has died, before a scan sees it half done. One under way is not waited for."""
    if journal_file().exists():
        with suppress(TimeoutError), data_folder.lock("patch").acquire(timeout=0):
            _settle_leftovers()


def disown() -> None:
    """In a copy of the data folder, drop each journal that the original has settled, perhaps with another verdict."""
    for file in (journal_file(), *waiting_files()):
        with suppress(FileNotFoundError, ValueError):
            if not _may_be_unsettled(_read(file)):
                file.unlink()


def journal_file() -> Path:
    return data_folder.path() / "undo" / "journal"


def waiting_files() -> list[Path]:
    """List the journals that wait for a folder to come back."""
    return sorted(journal_file().parent.glob("waiting-*"))


def awaited_folder(file: Path) -> str:
    return _common_anchor(_read(file))


def storage_failed(error: Exception) -> BridgeError:
    found = failures.of_storage(error)
    return BridgeError("write_failed", f"{found.cause} No file was changed.", found.remedy, retryable=True, status=507)


def with_folders(steps: Sequence[FileWrite]) -> list[FileWrite]:
    """Add a step for each folder that is needed and missing, and put each folder before what is in it."""
    by_path = {step.path: step for step in steps}
    for step in steps:
        if step.after is None:
            continue
        for folder in folders_above(step.path):
            if folder in by_path or os.path.lexists(folder):
                break
            by_path[folder] = FileWrite(folder, None, Folder())
    return [by_path[path] for path in sorted(by_path)]


def _entry_for(steps: Sequence[FileWrite], *, needs_record: bool) -> JournalEntry:
    paths, items = {step.path for step in steps}, []
    for number, step in enumerate(steps):
        anchor, before, after = os.path.dirname(step.path), step.before, step.after
        while anchor in paths:
            anchor = os.path.dirname(anchor)
        digests = (before.digest if before else None, after.digest if after else None)
        modes = (before.mode if before else None, after.mode if after else None)
        attributes = before.attributes if isinstance(before, Folder) else None
        items.append(JournalItem(number, step.path, anchor, *digests, *modes, attributes))
    anchors = {anchor: os.lstat(anchor).st_ino for anchor in {item.anchor for item in items}}
    return JournalEntry(secrets.token_hex(8), items, anchors, needs_record)


def _begin(entry: JournalEntry) -> None:
    try:
        data_folder.folder("undo")
        write_through(journal_file(), json.dumps(vars(entry)).encode())
        sync_folder(journal_file().parent)
    except OSError as error:
        raise storage_failed(error) from None


def _make_new(entry: JournalEntry, steps: Sequence[FileWrite]) -> None:
    """Make every path new. A folder that is to go, but holds something else too, stays."""
    in_bulk = sys.platform == "linux" and len(steps) > _MAX_SYNCED_SINGLY
    for item, step in zip(entry.items, steps, strict=True):
        with _writing(item.path):
            if step.after and not isinstance(step.after, Folder):
                disk.create(entry.hidden(item, "new"), step.after, owned_like=item.path, sync=not in_bulk)
            if item.before == FOLDER:
                _open_folder(item.path, item.mode_before)
    if in_bulk:
        with _writing(_common_anchor(entry)):
            disk.sync_file_systems(entry.anchors)
    for item in reversed(entry.items):
        with _writing(item.path):
            _clear(entry, item)
    for item in entry.items:
        with _writing(item.path):
            _fill(entry, item)
    for item, step in zip(reversed(entry.items), reversed(steps), strict=True):
        with _writing(item.path):
            if isinstance(step.after, Folder):
                disk.set_folder_attributes(item.path, step.after.attributes)
            if item.after == FOLDER and item.mode_after is not None:
                disk.set_folder_mode(item.path, item.mode_after)
            elif FOLDER in (item.before, item.after) and item.mode_before is not None:
                disk.set_folder_mode(item.path, item.mode_before)
    with _writing(entry.items[0].anchor if entry.items else ""):
        if in_bulk:
            disk.sync_file_systems(entry.anchors)
        else:
            _sync(entry.items)


def _clear(entry: JournalEntry, item: JournalItem) -> None:
    if item.before == FOLDER and item.after != FOLDER:
        disk.remove_if_empty(item.path)
    elif _is_file(item.before) and not _is_file(item.after):
        _require_unchanged(item, item.path)
        disk.rename(item.path, entry.hidden(item, "old"))
        _require_unchanged(item, entry.hidden(item, "old"))


def _fill(entry: JournalEntry, item: JournalItem) -> None:
    if item.after == FOLDER and item.before != FOLDER:
        disk.make_folder(item.path, private=item.mode_after is not None)
    elif _is_file(item.after) and not _is_file(item.before):
        disk.link(entry.hidden(item, "new"), item.path)
    elif _is_file(item.after):
        _require_unchanged(item, item.path)
        disk.replace_keeping(item.path, entry.hidden(item, "new"), entry.hidden(item, "old"))
        _require_unchanged(item, entry.hidden(item, "old"))


def _require_unchanged(item: JournalItem, path: str) -> None:
    """Editors and commands do not take the lock, so what was replaced is checked afterwards too."""
    if disk.digest_of(path) != item.before:
        raise changed_meanwhile(item.path)


def _settle_leftovers() -> None:
    for file in (journal_file(), *waiting_files()):
        try:
            entry = _read(file)
        except FileNotFoundError:
            continue
        except ValueError:
            logger.info("Dropped a journal that was cut short, after which nothing was written.")
            file.unlink()
            continue
        record = Change.objects.filter(token=entry.token)
        if not _settle_file(file, entry, stands=not entry.needs_record or record.exists()):
            logger.info("Settled a change that had been interrupted.")


def _settle_file(file: Path, entry: JournalEntry, *, stands: bool) -> JournalEntry | None:
    """Settle what can be reached, and give the part that must wait."""
    try:
        rest = settle(entry, stands=stands)
        waiting = file.with_name(f"waiting-{entry.token}")
        if rest and (file != waiting or rest != entry):
            logger.warning("An interrupted change waits for %s to come back.", _common_anchor(rest))
            # The record may be forgotten before the folder is back, so the verdict is kept here.
            write_atomically(waiting, json.dumps(vars(rest) | {"needs_record": not stands}).encode())
        if not rest or file != waiting:
            file.unlink(missing_ok=True)
    except OSError as error:
        raise BridgeError(
            "write_failed",
            f"An interrupted change cannot be settled ({error}). Nothing is lost, but no patch can be applied.",
            f"The owner must make its files writable again. {file} lists them.",
            status=507,
        ) from None
    return rest


def settle(entry: JournalEntry, *, stands: bool) -> JournalEntry | None:
    """Tidy up after a write, taking it back unless it stands. This is safe to repeat, since it may be interrupted.

    What lies in a folder that is away, as on a disk that is not mounted, must wait. That part is returned.
    """
    away = _away(entry)
    items = [item for item in entry.items if item.anchor not in away]
    try:
        if stands:
            _remove_hidden(entry, items)
        else:
            _take_back(entry, items)
        lock_files.release(entry.git_locks, entry.token)
    except FileNotFoundError:
        if _away(entry) == away:
            raise
        return entry
    away |= _away(entry)
    if not away:
        return None
    return replace(entry, items=[item for item in entry.items if item.anchor in away])


def _remove_hidden(entry: JournalEntry, items: list[JournalItem]) -> None:
    old_files = [entry.hidden(item, "old") for item in items]
    with freeing.later(old_files) if len(items) > _MAX_SYNCED_SINGLY else nullcontext():
        for item, old in zip(items, old_files, strict=True):
            disk.remove(old)
            disk.remove(entry.hidden(item, "new"))


def _take_back(entry: JournalEntry, items: list[JournalItem]) -> None:
    for item in items:
        if item.after == FOLDER:
            _open_folder(item.path, item.mode_after)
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
            disk.set_folder_attributes(item.path, item.attributes_before)
            disk.set_folder_mode(item.path, item.mode_before)
    _sync(items)


def _withdraw(entry: JournalEntry, item: JournalItem) -> None:
    """Take what was written out of its place. It is moved before it is judged, so that a save just then is not lost."""
    old, new, out = (entry.hidden(item, kind) for kind in ("old", "new", "out"))
    if disk.are_one(old, new):
        disk.remove(old)
    was_placed = os.path.lexists(old) or not _is_file(item.before)
    is_ours = not os.path.lexists(new) or disk.are_one(new, item.path)
    is_still_in_place = was_placed and not os.path.lexists(out)
    if is_still_in_place and is_ours:
        if disk.digest_of(item.path) == item.after:
            disk.rename(item.path, out)
    if disk.digest_of(out) == item.after:
        disk.remove(out)
    _put_back(entry, item, "out")
    disk.remove(new)


def _put_back(entry: JournalEntry, item: JournalItem, kind: str) -> None:
    hidden = entry.hidden(item, kind)
    if not os.path.lexists(hidden):
        return
    try:
        disk.link(hidden, item.path)
    except (FileExistsError, NotADirectoryError):
        if disk.digest_of(hidden) != disk.digest_of(item.path):
            saved = entry.hidden(item, "saved" if kind == "old" else "also.saved")
            disk.rename(hidden, saved)
            logger.warning("%s was edited during a change, and stays. What it held before is %s.", item.path, saved)
    disk.remove(hidden)


def _may_be_unsettled(entry: JournalEntry) -> bool:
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


def _away(entry: JournalEntry) -> set[str]:
    """Find the anchors that are gone, or that are another and empty folder now, as a mount point is."""

    def is_away(anchor: str) -> bool:
        status = disk.status_of(anchor)
        if status is None or not stat.S_ISDIR(status.st_mode):
            return True
        return status.st_ino != entry.anchors[anchor] and not os.listdir(anchor)

    return {anchor for anchor in {item.anchor for item in entry.items} if anchor in entry.anchors and is_away(anchor)}


def _sync(items: list[JournalItem]) -> None:
    for folder in {os.path.dirname(item.path) for item in items} | {item.anchor for item in items}:
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            sync_folder(Path(folder))


def _read(file: Path) -> JournalEntry:
    fields = json.loads(file.read_bytes())
    return JournalEntry(**fields | {"items": [JournalItem(*item) for item in fields["items"]]})


def _common_anchor(entry: JournalEntry) -> str:
    return min((item.anchor for item in entry.items), key=len)
