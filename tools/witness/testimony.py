"""A testimony is the folder in which a witness keeps what it has seen and saved of one command.

Its `log` has one JSON list a line, and a path's line is written before the call that touches it goes on. Small contents
lie one after another in `contents`, and each large one is a file, named by its touch's number. The witness holds a lock
on the log until it has written its last line.
"""

import hashlib
import json
import os
import sys
import threading
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from hermesbridge.lib.files import private_opener
from tools.changes import states
from tools.changes.states import PathState
from tools.fs import trees

if sys.platform == "linux":
    import fcntl

FOLDER = "witness"
LOG, CONTENTS = "log", "contents"
IN_A_FILE = "saved:"
"""Until a large content has been hashed, its digest is this and the name of its file."""

_followed: dict[Path, "Testimony"] = {}
_following = threading.Lock()


class Entry(StrEnum):
    """The first item of a line of the log."""

    START = "start"
    CONTENT = "content"
    BEFORE = "before"
    AFTER = "after"
    AGAIN = "again"
    SHARED = "shared"
    DROP = "drop"
    FORGOTTEN = "forgotten"
    CALLS = "calls"
    QUESTION = "question"
    REFUSED = "refused"
    DRAFTS = "drafts"
    LOST_DRAFT = "lost draft"
    END = "end"


class Obstacle(NamedTuple):
    """Why what a path holds cannot be saved."""

    path: str
    why: str


@dataclass
class Touch:
    """All that a command did to one path, with nobody else's write between."""

    path: str
    at: int
    """When it began, in nanoseconds since the epoch."""
    before: PathState | None
    inode_before: int
    after: PathState | None = None
    inode_after: int = 0
    settled_at: int = 0
    was_renamed: bool = False
    """Whether it was the source or the target of a rename."""
    is_open: bool = True
    """Whether the command may still be writing, so that `after` is not known."""
    was_shared: bool = False
    """Whether it kept the file open beside another writer, so that nobody can tell who wrote it."""

    @property
    def may_be_a_change(self) -> bool:
        return self.is_open or not states.are_identical(self.before, self.after)


@dataclass
class Testimony:
    folder: Path
    touches: dict[int, Touch] = field(default_factory=dict)
    forgotten: set[str] = field(default_factory=set)
    """The paths that the bridge has put back, or left to the owner."""
    hides_secrets: bool = False
    """Whether the command's sandbox had masks, so that all that it could see was no secret from it."""
    calls: int = 0
    """How many calls it has made that could write."""
    question: Obstacle | None = None
    """What a call waits for the owner's word on."""
    refusals: list[Obstacle] = field(default_factory=list)
    drafts: dict[str, PathState | None] = field(default_factory=dict)
    """What waits for the owner's yes, since other programs would run it. None is for where it was moved from."""
    lost_drafts: list[Obstacle] = field(default_factory=list)
    is_whole: bool = False
    """Whether the witness has seen the command out."""
    _contents: dict[str, tuple[int, int]] = field(default_factory=dict)
    _numbers: dict[str, list[int]] = field(default_factory=dict)
    _read_bytes: int = 0

    def written(self) -> set[str]:
        """Give the paths that the command has changed, or may be changing."""
        return {touch.path for touch in self.touches.values() if touch.may_be_a_change}

    def touches_of(self, path: str) -> list[Touch]:
        """List the changes to one path, the oldest first."""
        touches = (self.touches[number] for number in self._numbers.get(path, ()))
        return [touch for touch in touches if touch.may_be_a_change]

    def data_of(self, state: PathState) -> bytes | None:
        """Give a content of any size, if it was saved."""
        file = self.file_of(state.digest)
        return file.read_bytes() if file else self.content(state.digest)

    def content(self, digest: str) -> bytes | None:
        """Give a small content, if it was saved."""
        if digest not in self._contents:
            return None
        start, size = self._contents[digest]
        with open(self.folder / CONTENTS, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, start)

    def file_of(self, digest: str) -> Path | None:
        """Give the file that holds a large content."""
        if not digest.startswith(IN_A_FILE):
            return None
        return self.folder / digest.removeprefix(IN_A_FILE)

    def catch_up(self, *, to_its_end: bool = False) -> "Testimony":
        """Read the lines that are new. `to_its_end` first waits until the witness has gone."""
        try:
            with open(self.folder / LOG, "rb") as log:
                if to_its_end:
                    fcntl.flock(log, fcntl.LOCK_SH)
                log.seek(self._read_bytes)
                for line in log:
                    if line.endswith(b"\n"):
                        self._take_in(*json.loads(line))
                        self._read_bytes += len(line)
        except FileNotFoundError:  # Its command never started.
            pass
        except ValueError:  # A loss of power can leave anything at the end of a file.
            self.is_whole = False
        return self

    def forget(self, paths: list[str]) -> None:
        """Leave paths out, once the witness has gone."""
        self.catch_up(to_its_end=True)
        wanted = set(paths)
        lines: list[object] = [(Entry.DROP, number) for number, touch in self.touches.items() if touch.path in wanted]
        self._append([*lines, (Entry.FORGOTTEN, paths)])

    def amend(self, path: str, old: bytes, new: bytes) -> None:
        """Give the command's last result at a path a new content, if it is this old one, once the witness has gone."""
        self.catch_up(to_its_end=True)
        last = max(self._numbers.get(path, ()), default=0)
        result = self.touches[last].after if last else None
        if result is None or result.digest != hashlib.sha256(old).hexdigest():
            return
        result = result._replace(digest=hashlib.sha256(new).hexdigest(), size=len(new))
        with open(self.folder / CONTENTS, "ab", opener=private_opener) as contents:
            start = contents.tell()
            contents.write(new)
        self._append(
            [(Entry.CONTENT, result.digest, start, len(new)), (Entry.AFTER, last, states.to_json(result), 0, 0, False)]
        )

    def _append(self, lines: list[object]) -> None:
        with open(self.folder / LOG, "r+b", buffering=0) as log:
            _write_at(log.fileno(), "".join(json.dumps(line) + "\n" for line in lines).encode(), self._read_bytes)

    def _take_in(self, entry: str, *fields: Any) -> None:
        match entry:
            case Entry.BEFORE:
                number, path, at, state, inode = fields
                self.touches[number] = Touch(path, at, states.from_json(state), inode)
                self._numbers.setdefault(path, []).append(number)
            case Entry.AFTER:
                number, state, inode, settled_at, was_renamed = fields
                touch = self.touches[number]
                touch.settled_at, touch.was_renamed = settled_at, was_renamed
                touch.after, touch.inode_after, touch.is_open = states.from_json(state), inode, False
            case Entry.CONTENT:
                digest, start, size = fields
                self._contents[digest] = start, size
            case Entry.AGAIN:
                self.touches[fields[0]].is_open = True
            case Entry.SHARED:
                self.touches[fields[0]].was_shared = True
            case Entry.DROP:
                path = self.touches.pop(fields[0]).path
                self._numbers[path].remove(fields[0])
                if not self._numbers[path]:
                    del self._numbers[path]
            case Entry.FORGOTTEN:
                self.forgotten.update(fields[0])
            case Entry.CALLS:
                self.calls = fields[0]
            case Entry.QUESTION:
                self.question = Obstacle(*fields)
            case Entry.REFUSED:
                self.refusals.append(Obstacle(*fields))
            case Entry.DRAFTS:
                self.drafts = {path: states.from_json(state) for path, state in fields[0].items()}
            case Entry.LOST_DRAFT:
                self.lost_drafts.append(Obstacle(*fields))
            case Entry.START:
                self.hides_secrets = fields[0]
            case Entry.END:
                self.is_whole = True


class TestimonyWriter:
    def __init__(self, folder: str, *, hides_secrets: bool) -> None:
        self.folder = folder
        self.size = 0
        """The bytes of its log and of its small contents."""
        self._log = _create(os.path.join(folder, LOG))
        fcntl.flock(self._log, fcntl.LOCK_EX)
        self.log_bytes = self._content_bytes = 0
        self._contents: int | None = None
        self._starts: dict[str, int] = {}
        self._lines: list[str] = []
        self.add(Entry.START, hides_secrets)
        self.flush()

    def add(self, *fields: object) -> None:
        self._lines.append(json.dumps(fields) + "\n")

    def add_content(self, digest: str, data: bytes) -> None:
        if digest in self._starts:
            return
        if self._contents is None:
            self._contents = _create(os.path.join(self.folder, CONTENTS))
        _write_at(self._contents, data, self._content_bytes)
        self.add(Entry.CONTENT, digest, self._content_bytes, len(data))
        self._starts[digest] = self._content_bytes
        self._content_bytes += len(data)
        self.size += len(data)

    def content(self, state: PathState) -> bytes | None:
        """Give a small content that it has been given."""
        if self._contents is None or state.digest not in self._starts:
            return None
        return os.pread(self._contents, state.size, self._starts[state.digest])

    def flush(self) -> None:
        """Write the lines that wait. After a failure, the next try writes them again in the same place."""
        if not self._lines:
            return
        data = "".join(self._lines).encode("ascii")
        _write_at(self._log, data, self.log_bytes)
        self._lines.clear()
        self.log_bytes += len(data)
        self.size += len(data)


def _create(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)


def _write_at(descriptor: int, data: bytes, start: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], start + written)


def folder_of(data_folder: Path, token: str) -> Path:
    return data_folder / FOLDER / token


def read(data_folder: Path, token: str, *, to_its_end: bool = False) -> Testimony:
    """Read the testimony on the command whose checkpoint has this token."""
    return Testimony(folder_of(data_folder, token)).catch_up(to_its_end=to_its_end)


def written_so_far(data_folder: Path, token: str) -> set[str]:
    """Give what a running command has written. Each call reads only what is new in its testimony."""
    folder = folder_of(data_folder, token)
    with _following:
        return _followed.setdefault(folder, Testimony(folder)).catch_up().written()


def remove(data_folder: Path, token: str) -> None:
    trees.remove(str(folder_of(data_folder, token)))
    with _following:
        for folder in [each for each in _followed if not each.exists()]:
            del _followed[folder]
