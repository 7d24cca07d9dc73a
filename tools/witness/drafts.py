"""A draft takes what a command writes in a file that other programs run unasked, so that none of them can see it.

It is a file with no name, mounted on its path in the sandbox alone. Beneath it the host keeps the owner's content, or
an empty placeholder. Once the draft is closed and its content is known, that is copied down. The mount stays, since
git would take another inode for an edit.
"""

import errno
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from hermesbridge.lib import descriptors
from tools.access.autorun import AutorunPaths
from tools.access.known_content import MAX_BYTES, KnownContent
from tools.changes import states
from tools.fs import disk, leases
from tools.fs.disk import DiskNode, FileContent, Folder, StoredFile, Symlink
from tools.witness.coverage import Coverage
from tools.witness.draft_mounts import DraftMounts
from tools.witness.listener import Call
from tools.witness.sandbox_view import DELETED, SandboxView
from tools.witness.testimony import Entry, TestimonyWriter
from tools.witness.tracker import SMALL_BYTES, NoRoom, Stamp, Tracker, is_as_stamped, stamp_of

MAX_DRAFTS = 2000
MAX_NOTES = 20
WAIT_SECONDS = 1
"""While its command runs, a draft waits this long, so that one question covers the writes that belong together."""
FRESH_SECONDS = 1
"""The links and configurations that name further such files are read anew after this long."""

_EMPTY = FileContent(b"", None)
_LOOK_SECONDS, _REST = 0.02, 10


@dataclass(eq=False)
class Draft:
    file: int
    beneath: Stamp = None
    """What the host's file was like when the witness last wrote it."""
    has_a_placeholder: bool = False
    judged: Stamp = None
    """What the draft was like when its content was last looked up."""
    waits_since: float = 0
    """When its content was found to be unknown, unless it has been copied down since."""
    told: FileContent | Symlink | None = None
    """What the owner is being asked about."""
    moves: list[Call] = field(default_factory=list)
    """The calls that are moving it. It is not judged until they have returned."""
    was_beneath: FileContent | None = None
    """What the host's file held before it was emptied for a move."""
    origins: list[str] = field(default_factory=list)
    """Where it has been moved from."""


class Drafts:
    def __init__(
        self,
        coverage: Coverage,
        view: SandboxView,
        tracker: Tracker,
        writer: TestimonyWriter,
        mounts: DraftMounts,
        roots: list[str],
        holders: list[str],
    ) -> None:
        self._coverage, self._view, self._tracker, self._writer, self._mounts = coverage, view, tracker, writer, mounts
        self._autorun, self._known = AutorunPaths(roots, holders), KnownContent(roots)
        self._drafts: dict[str, Draft] = {}
        self._any_moves = False
        self._read_at = self._look_at = 0.0
        self._is_asking = self._is_over = False
        self._notes = 0

    def __bool__(self) -> bool:
        return bool(self._drafts)

    def guards(self, path: str) -> bool:
        """Tell whether other programs run a file unasked."""
        if time.monotonic() > self._read_at + FRESH_SECONDS:
            self._autorun.forget()
            self._read_at = time.monotonic()
        return self._coverage.covers(path) and path in self._autorun

    def passes(self, path: str, node: DiskNode | None) -> bool:
        """Tell whether the host may have this at a path."""
        return not self.guards(path) or self._known.has(path, node)

    def is_the_same_place(self, source: str, target: str) -> bool:
        """Tell whether whatever passes at one path passes at another, as when a project is moved."""
        return self.guards(source) and self._known.place_of(source) == self._known.place_of(target)

    def note_the_owners(self, path: str) -> None:
        """Note what the host has at a path that the command is about to touch."""
        if self.guards(path):
            self._known.note(path)

    def read_anew(self) -> None:
        self._read_at = 0

    def at(self, path: str) -> int | None:
        """Give a descriptor of the draft that the command sees at a path, if it has one."""
        if self._any_moves:
            self._follow_moves()
        draft = self._drafts.get(path)
        return draft.file if draft and self._still_stands(path, draft) else None

    def below(self, folder: str) -> list[str]:
        return [path for path in self._drafts if path.startswith(f"{folder}/")]

    def begin(self, path: str, node: FileContent | Symlink) -> int:
        """Make a draft that holds this, and give its descriptor."""
        self._make_room_at(path)
        hidden, status = disk.hidden_name_beside(path), self._coverage.status_of(path)
        try:
            disk.create(hidden, node, owned_like=path, sync=False)
            if status:
                os.utime(hidden, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
                draft = self._mount(hidden, path)
            else:
                draft = self._mount_on_a_placeholder(hidden, path)
                self._stand_beneath(path, draft, None)
        finally:
            disk.remove(hidden)
        return draft.file

    def lift(self, path: str, move: Call) -> None:
        """Make a draft of what the command sees at a path, and empty the host's file, so that both can be moved."""
        if self.at(path) is None:
            self._make_room_at(path)
            hidden = disk.hidden_name_beside(path)
            disk.rename(path, hidden)
            try:
                self._mount_on_a_placeholder(hidden, path)
            except OSError:
                disk.rename(hidden, path)
                raise
            disk.remove(hidden)
        draft = self._drafts[path]
        draft.was_beneath = draft.was_beneath or self.beneath(path)
        draft.judged = None
        self._write_beneath(path, draft, _EMPTY)
        draft.moves.append(move)
        draft.origins.append(path)
        self._any_moves = True

    def beneath(self, path: str) -> FileContent | None:
        """Give the file that the host has at a path, unless that is a placeholder."""
        node = disk.load_node(path, MAX_BYTES)
        is_a_placeholder = path in self._drafts and self._drafts[path].has_a_placeholder
        return node if isinstance(node, FileContent) and not is_a_placeholder else None

    def set_down(self, source: str, target: str, replaced: FileContent | None) -> None:
        """Take note that a lifted draft has moved. Until it passes, the host keeps what it has replaced."""
        draft = self._rename(source, target)
        draft.moves, draft.judged, draft.beneath = [], None, stamp_of(self._coverage.status_of(target))
        try:
            self._judge(target, draft)
        finally:
            if draft.judged is None or draft.waits_since:
                self._stand_beneath(target, draft, replaced)
            draft.was_beneath = None

    def _rename(self, source: str, target: str) -> Draft:
        draft = self._drafts.pop(source)
        if replaced := self._drafts.get(target):
            draft.origins += replaced.origins
        self.drop(target)
        self._drafts[target] = draft
        return draft

    def _follow_moves(self) -> None:
        """Find the drafts whose folders are being moved, and set down those that have arrived."""
        for path, draft in [each for each in self._drafts.items() if each[1].moves]:
            has_arrived = all(move.has_returned() for move in draft.moves)
            place = self._place_of(draft) or path
            if self._drafts.get(path) is not draft:
                continue
            if has_arrived:
                with suppress(OSError, NoRoom):  # The next look says why.
                    self.set_down(path, place, None)
            elif place != path:
                self._rename(path, place)
        self._any_moves = any(draft.moves for draft in self._drafts.values())

    def _place_of(self, draft: Draft) -> str | None:
        """Give the path on which a draft is mounted now, if it still is."""
        with suppress(OSError):
            path = os.readlink(f"/proc/self/fd/{draft.file}").removesuffix(DELETED)
            if os.path.samestat(self._view.status_of(path), os.fstat(draft.file)):
                return path
        return None

    def _make_room_at(self, path: str) -> None:
        folder = os.path.dirname(path)
        if self._view.inode_if_writable(folder) is None:
            number = errno.EROFS if os.path.isdir(folder) else errno.ENOENT
            raise OSError(number, os.strerror(number))
        if len(self._drafts) < min(MAX_DRAFTS, descriptors.limit() // 2):
            return
        self.look(at_once=True)
        spare = next((each for each, draft in self._drafts.items() if _is_copied_down(draft)), None)
        if spare is None:
            self.note_lost(path, f"At most {len(self._drafts):,} such files can wait for the owner.")
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        self._withdraw(spare)

    def _mount_on_a_placeholder(self, source: str, path: str) -> Draft:
        disk.create(path, _EMPTY, owned_like=path, sync=False)
        try:
            draft = self._mount(source, path)
        except OSError:
            disk.remove(path)
            raise
        draft.has_a_placeholder = True
        return draft

    def _mount(self, source: str, path: str) -> Draft:
        draft = Draft(self._mounts.mount(source, path), stamp_of(self._coverage.status_of(path)))
        status = os.fstat(draft.file)
        self._view.drafts.add((status.st_dev, status.st_ino))
        self._drafts[path] = draft
        return draft

    def _stand_beneath(self, path: str, draft: Draft, replaced: FileContent | None) -> None:
        """Give the host's empty file the owner's content, if the command has only made way for its own."""
        draft.has_a_placeholder = True
        for node in (replaced, draft.was_beneath, self._tracker.earlier(path, MAX_BYTES)):
            if isinstance(node, FileContent) and self.passes(path, node):
                self._write_beneath(path, draft, node)
                return

    def _write_beneath(
        self, path: str, draft: Draft, node: FileContent | StoredFile, modified_at: int | None = None
    ) -> None:
        self._save(path)
        try:
            disk.overwrite(path, node, modified_at)
        finally:
            draft.beneath = stamp_of(self._coverage.status_of(path))
        draft.has_a_placeholder = node is _EMPTY

    def _save(self, path: str) -> None:
        if self._coverage.covers(path):
            self._tracker.touch(path, None)
            self._writer.flush()

    def _still_stands(self, path: str, draft: Draft) -> bool:
        """A draft gives way to whoever writes the host's file later, as the file itself would."""
        if draft.moves or is_as_stamped(self._coverage.status_of(path), draft.beneath):
            return True
        if not _is_copied_down(draft):
            self.note_lost(path, "Someone else changed or moved it meanwhile.")
        self._withdraw(path)
        return False

    def look(self, *, at_once: bool = False) -> None:
        """Copy down the drafts that pass, and tell the server of those that have waited."""
        began = time.monotonic()
        if not self._drafts or (began < self._look_at and not at_once):
            return
        self._judge_all()
        self._look_at = time.monotonic() + max(_LOOK_SECONDS, _REST * (time.monotonic() - began))
        waiting = {path: draft for path, draft in self._drafts.items() if draft.waits_since and _is_as_judged(draft)}
        if not self._is_asking and any(draft.waits_since + WAIT_SECONDS < began for draft in waiting.values()):
            with suppress(OSError):  # The disk is full, so the next look tries again.
                self._writer.add(Entry.DRAFTS, {path: self._tell_of(draft) for path, draft in waiting.items()})
                self._is_asking = True

    def _judge_all(self) -> None:
        if self._any_moves:
            self._follow_moves()
        for path, draft in list(self._drafts.items()):
            try:
                if self._still_stands(path, draft) and not draft.moves:
                    self._judge(path, draft)
            except (OSError, NoRoom) as error:
                self.note_lost(path, f"It could not be written: {getattr(error, 'strerror', 'undo has no room')}.")
                self._take_back(path)

    def _judge(self, path: str, draft: Draft) -> None:
        status = os.fstat(draft.file)
        # The last process may be heard to end before its files are closed.
        if stamp_of(status) == draft.judged or (not self._is_over and leases.has_a_writer(draft.file)):
            return
        if not (status.st_size or self._is_over) and os.lstat(path).st_size:  # More is likely to follow.
            return
        node = _node_of(draft)
        if not self.passes(path, node):
            draft.judged, draft.waits_since = stamp_of(status), draft.waits_since or time.monotonic()
            return
        if isinstance(node, Symlink):
            self._save(path)
            disk.replace_with(path, node)
            self.drop(path)
            self.read_anew()
        else:
            self._write_beneath(path, draft, node, status.st_mtime_ns)
        draft.judged, draft.waits_since, draft.origins = stamp_of(status), 0, []

    def _tell_of(self, draft: Draft) -> object:
        """Of a file that is too large to show, the server gets only enough to tell that."""
        node = draft.told = _start_of(draft, SMALL_BYTES + 1)
        if isinstance(node, FileContent):
            self._writer.add_content(node.digest, node.data)
        return states.to_json(states.of_node(node))

    def go_on(self, refused: Iterable[str]) -> None:
        """Act on the owner's answer: take some drafts back, and look the others up again."""
        for path in refused:
            if self.at(path) is not None:
                self._take_back(path)
        self._writer.add(Entry.DRAFTS, {})
        self._is_asking = False
        for path, draft in list(self._drafts.items()):
            told, draft.told = draft.told, None
            if draft.waits_since:
                draft.judged = None
            # The yes holds, though the command may have written something else since.
            if isinstance(told, FileContent) and draft.waits_since and not draft.moves and self.passes(path, told):
                with suppress(OSError, NoRoom):
                    if self._still_stands(path, draft):
                        self._write_beneath(path, draft, told)
        self.look(at_once=True)

    def finish(self) -> None:
        """Leave the host as the owner knows it, now that the command has gone, and tell what a yes would write."""
        self._is_over = True
        for draft in self._drafts.values():
            for move in draft.moves:
                move.note_return()
            if draft.waits_since:
                draft.judged = None
        self._judge_all()
        told: dict[str, object] = {}
        for path, draft in [each for each in self._drafts.items() if each[1].waits_since]:
            can_be_shown = os.fstat(draft.file).st_size <= SMALL_BYTES
            with suppress(OSError):  # On a full disk, nobody is asked.
                told[path] = self._tell_of(draft)
            origins = self._take_back(path)
            if can_be_shown and path in told:
                told = dict.fromkeys(origins) | told
        self._writer.add(Entry.DRAFTS, told)

    def _take_back(self, path: str) -> list[str]:
        """Withdraw a draft, and put back the link that it replaced and the files that were moved into it.

        Give the paths that are there again because of the latter.
        """
        origins, made = self._drafts[path].origins, []
        self._withdraw(path)
        with suppress(OSError, NoRoom):
            if isinstance(self._tracker.earlier(path, 0), Symlink):
                self._put_back(path)
            for origin in origins:
                earlier = self._tracker.earlier(origin, MAX_BYTES)
                if earlier and not isinstance(earlier, Folder) and earlier.digest != disk.digest_of(path):
                    made += self._put_back(origin)
        return made

    def _put_back(self, path: str) -> list[str]:
        """Make again what an empty path held before the command, with its folders, and list what that made."""
        if os.path.lexists(path):
            return []
        made = [*disk.missing_folders(path), path]
        for each in made:
            earlier = self._tracker.earlier(each, MAX_BYTES)
            self._save(each)
            if each != path:
                disk.make_folder(each)
            elif isinstance(earlier, FileContent | Symlink):
                disk.create(path, earlier, owned_like=os.path.dirname(path))
            if isinstance(earlier, Folder) and earlier.mode:
                disk.set_folder_mode(each, earlier.mode)
        return made

    def _withdraw(self, path: str) -> None:
        """Let the command see the host's file again, or none if that was only a placeholder."""
        draft = self._drafts[path]
        place = self._place_of(draft) or path
        with suppress(OSError, NoRoom):
            self._mounts.unmount(place, draft.file)
            if draft.has_a_placeholder and is_as_stamped(self._coverage.status_of(place), draft.beneath):
                self._save(place)
                disk.remove(place)
        self.drop(path)

    def drop(self, path: str) -> None:
        """Forget any draft of a path, whose mount has gone."""
        if draft := self._drafts.pop(path, None):
            status = os.fstat(draft.file)
            self._view.drafts.discard((status.st_dev, status.st_ino))
            os.close(draft.file)

    def note_lost(self, path: str, why: str) -> None:
        self._notes += 1
        if self._notes <= MAX_NOTES:
            self._writer.add(Entry.LOST_DRAFT, path, why)


def _is_as_judged(draft: Draft) -> bool:
    return stamp_of(os.fstat(draft.file)) == draft.judged and not leases.has_a_writer(draft.file)


def _is_copied_down(draft: Draft) -> bool:
    return not (draft.waits_since or draft.moves) and _is_as_judged(draft)


def _node_of(draft: Draft) -> FileContent | StoredFile | Symlink:
    """A file that is too large to be known is read only if it is copied down, at a path that is not guarded."""
    status = os.fstat(draft.file)
    if status.st_size <= MAX_BYTES:
        return _start_of(draft, MAX_BYTES)
    starts = range(0, status.st_size, SMALL_BYTES)
    chunks = partial(map, partial(os.pread, draft.file, SMALL_BYTES), starts)
    return StoredFile("large", stat.S_IMODE(status.st_mode), chunks, disk.attributes_of(draft.file))


def _start_of(draft: Draft, limit: int) -> FileContent | Symlink:
    status = os.fstat(draft.file)
    if stat.S_ISLNK(status.st_mode):
        return Symlink(os.readlink("", dir_fd=draft.file))
    data = os.pread(draft.file, min(status.st_size, limit), 0)
    return FileContent(data, stat.S_IMODE(status.st_mode), attributes=disk.attributes_of(draft.file))
