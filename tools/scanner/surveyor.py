"""A suspect is a path that may be protected by name. Picking those spares the server from judging every path.

The surveyor's search for files that hold a secret. It reads a file once, and again only after it has changed.

A folder in which nothing was found is remembered in a file, by a digest of its files' names and times. So the next
surveyor, as after a restart, need not read it again.

The surveyor is the process that walks the roots for `survey`, so that the server holds no list of folders.

It lists a folder again only once inotify has told of a change there. Where inotify cannot be trusted, or has no room,
it compares the folder's times instead. Between two requests, it goes on reading the files that may hold a secret.
"""

import fnmatch
import hashlib
import heapq
import json
import os
import re
import select
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hermesbridge.lib import secret_shapes
from hermesbridge.lib.files import write_atomically
from hermesbridge.storage import data_folder
from tools.access import autorun, secret_content
from tools.fs.paths import fold, is_inside
from tools.git.ignore import Gitignore
from tools.scanner import watcher

_ALL_INSIDE = re.compile(r"(/\*\*)++(/\*)?/?\Z")


class Suspects:
    """It takes each pattern as if it could start in any folder, and ignores those that spare."""

    def __init__(self, patterns: Sequence[str]) -> None:
        # A folder stands for all that is in it.
        protecting = [
            _ALL_INSIDE.sub("", fold(each)).strip("/") for each in patterns if not each.startswith(("!", "#"))
        ]
        names = [pattern.rpartition("/")[2] for pattern in protecting]
        # A .gitignore reads escapes and some brackets otherwise than `fnmatch` does.
        globs = ("*" if "\\" in name or "[" in name else name for name in names)
        self._ends_one = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match
        anywhere = (f"**/{pattern}" if "/" in pattern else pattern for pattern in protecting)
        self._patterns = Gitignore("\n".join(anywhere))

    def has(self, path: str, folded_name: str) -> bool:
        return bool(self._ends_one(folded_name) and self._patterns.verdict(fold(path).lstrip("/"), is_folder=True))


MAX_WAITING = 500_000
MAX_NOTED_FOLDERS = 600_000
MAX_REMEMBERED = 100_000
_CLOCK_TICK_NANOSECONDS = 2_000_000_000


class ContentSearch:
    def __init__(self, memory: Path | None = None) -> None:
        self.holders: set[str] = set()
        """These paths held a secret when they were last read. They may be gone."""
        self._waiting: set[str] = set()
        self._newest_first: list[tuple[int, str]] = []
        self._noted: dict[str, tuple[int, int]] = {}
        """Each folder has its inode, and the time from which a change to a file in it is news."""
        self._memory, self._rules = memory, _digest_of_rules()
        self._clean: dict[str, None] = {}
        """These are the digests of folders that hold no secret, the oldest first."""
        self._unjudged: dict[str, str] = {}
        """These folders have such a digest, and files that wait."""
        if memory:
            with suppress(OSError, ValueError):
                self._clean = dict.fromkeys(memory.read_text(encoding="ascii").split())

    def has_work(self) -> bool:
        return bool(self._waiting)

    def note_folder(self, folder: str, inode: int, files: list[str]) -> None:
        """Queue those of a folder's files that have changed since it was last noted."""
        known_inode, since = self._noted.get(folder, (None, 0))
        if len(self._noted) > MAX_NOTED_FOLDERS:
            self._noted.clear()
        settled_before = time.time_ns() - _CLOCK_TICK_NANOSECONDS
        self._noted[folder] = inode, settled_before
        statuses = {}
        for path in files:
            with suppress(OSError):
                statuses[path] = os.lstat(path)
        is_settled = all(status.st_ctime_ns < settled_before for status in statuses.values())
        if known_inode is None and statuses and is_settled:
            digest = self._digest(statuses)
            if digest in self._clean:
                return
            if len(self._waiting) + len(statuses) <= MAX_WAITING:
                self._unjudged[folder] = digest
        for path, status in statuses.items():
            is_news = known_inode != inode or status.st_ctime_ns >= since
            if is_news and 0 < status.st_size <= secret_content.MAX_BYTES:
                self.note_file(path, status.st_ctime_ns)

    def _digest(self, statuses: dict[str, os.stat_result]) -> str:
        versions = sorted((path, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in statuses.items())
        return hashlib.sha256(ascii((self._rules, versions)).encode()).hexdigest()[:32]

    def note_file(self, path: str, changed_at: int) -> None:
        if path not in self._waiting and len(self._waiting) < MAX_WAITING:
            self._waiting.add(path)
            heapq.heappush(self._newest_first, (-changed_at, path))

    def read(self, seconds: float) -> None:
        """Read the files that wait, for at most this long."""
        deadline = time.monotonic() + seconds
        while self._waiting and time.monotonic() < deadline:
            path = heapq.heappop(self._newest_first)[1]
            self._waiting.remove(path)
            data = secret_content.read(path)
            if secret_content.in_data(path, data):
                self.holders.add(path)
            elif data:  # One that could not be read may come back unchanged, with its folder.
                self.holders.discard(path)
            if path in self.holders or not data:
                self._unjudged.pop(os.path.dirname(path), None)
        if self._unjudged and not self._waiting:
            self._remember()

    def _remember(self) -> None:
        self._clean |= dict.fromkeys(self._unjudged.values())
        self._unjudged.clear()
        if self._memory:
            with suppress(OSError):  # The next surveyor then reads those folders again.
                write_atomically(self._memory, "\n".join(list(self._clean)[-MAX_REMEMBERED:]).encode())


def _digest_of_rules() -> str:
    """What was remembered counts only while the code that tells a secret stays the same."""
    sources = (Path(str(module.__file__)).read_bytes() for module in (secret_shapes, secret_content))
    return hashlib.sha256(b"".join(sources)).hexdigest()


MAX_FOLDERS = 300_000
IDLE_SECONDS = 1800
SLICE_SECONDS = 0.02
MEMORY = "searched"

_SETTLED_NANOSECONDS = 2_000_000_000
"""A folder that changed more lately than this could change again without its times showing it."""
_CHANGES = watcher.CREATE | watcher.DELETE | watcher.MOVED_FROM | watcher.MOVED_TO | watcher.ATTRIB | watcher.MOVE_SELF
_WRITES = watcher.CREATE | watcher.MOVED_TO | watcher.MODIFY | watcher.ATTRIB
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "bcachefs", "zfs", "tmpfs", "overlay"}
"""A file system of another kind may be changed from elsewhere, with no event."""

Find = tuple[str, str]
"""This is the field of `Survey` that something belongs in, and its path."""


class _Listing(NamedTuple):
    version: tuple[int, ...]
    folders: tuple[str, ...]
    finds: tuple[Find, ...]


class Surveyor:
    def __init__(self, patterns: list[str], mounts: bytes, contents: ContentSearch) -> None:
        self.terms = patterns, mounts
        self._suspects, self._contents = Suspects(patterns), contents
        self._foreign = _foreign(mounts)
        self._listings: dict[str, _Listing] = {}
        self._quiet: set[str] = set()
        """These folders are watched, and have not changed since they were listed."""
        self._searched: set[str] = set()
        """The files in these folders are read."""
        self._watches: dict[str, int] = {}
        self._watched: dict[int, str] = {}
        self._tops: dict[str, tuple[int, int]] = {}
        self._answers: dict[tuple[str, frozenset[str]], list[Find]] = {}
        self._inotify, self._room = None, 0
        with suppress(OSError):
            # The owner's editor needs watches too.
            self._room = int(Path("/proc/sys/fs/inotify/max_user_watches").read_bytes()) // 4
            self._inotify = watcher.Inotify()

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()

    def walk(self, top: str, stops: frozenset[str]) -> list[Find]:
        """Give what lies in a real folder, following no link. A walk that is cut short ends with `too_large`."""
        self._take_in_events(top)
        if (top, stops) in self._answers:
            return self._answers[top, stops]
        finds: list[Find] = []
        waiting, is_watched = [top], True
        for _ in range(MAX_FOLDERS):
            if (folder := waiting.pop()) in self._quiet:
                listing = self._listings[folder]
            else:
                listing = self._look(folder, top)
                is_watched &= folder in self._quiet
            waiting += [each for each in listing.folders if each not in stops]
            finds += listing.finds
            if not waiting:
                break
        else:
            finds.append(("too_large", top))
        if is_watched:
            self._answers[top, stops] = finds
        return finds

    def _take_in_events(self, top: str) -> None:
        for event in self._inotify.drain() if self._inotify else ():
            is_folder = event.mask & watcher.IS_FOLDER
            if event.mask & watcher.OVERFLOW:
                for each in self._tops:
                    self._forget(each)
            if not (folder := self._watched.get(event.watch)):
                continue
            if event.mask & _WRITES and not is_folder and folder in self._searched:
                self._contents.note_file(os.path.join(folder, event.name), time.time_ns())
            if is_folder or not event.mask & (watcher.ATTRIB | watcher.MODIFY):
                self._answers.clear()
                self._quiet.discard(folder)
                if is_folder or not event.name:
                    self._forget(os.path.join(folder, event.name) if event.name else folder)
        # Nothing watches the folders above the top.
        status = os.lstat(top)
        if self._tops.get(top) != (status.st_dev, status.st_ino):
            self._forget(top)
            self._tops[top] = (status.st_dev, status.st_ino)

    def _forget(self, start: str) -> None:
        """Forget a folder and all below it, since its path may lead to another now."""
        self._answers.clear()
        waiting = [start]
        while waiting:
            self._quiet.discard(folder := waiting.pop())
            self._searched.discard(folder)
            if listing := self._listings.pop(folder, None):
                waiting += listing.folders
            if self._inotify and (watch := self._watches.pop(folder, 0)):
                del self._watched[watch]
                self._inotify.remove(watch)

    def _watch(self, folder: str, *, is_top: bool) -> bool:
        """Watch a folder if every change to it would be told, which includes its being replaced."""
        if folder in self._watches:
            return True
        has_room = len(self._watches) < self._room and (is_top or os.path.dirname(folder) in self._watches)
        if not self._inotify or not has_room or any(is_inside(folder, each) for each in self._foreign):
            return False
        with suppress(OSError):
            changes = _CHANGES | _WRITES if folder in self._searched else _CHANGES
            if (watch := self._inotify.add(folder, changes)) not in self._watched:
                self._watches[folder], self._watched[watch] = watch, folder
        return folder in self._watches

    def _look(self, folder: str, top: str) -> _Listing:
        if secret_content.is_searched(f"{folder[len(top) :]}/"):
            self._searched.add(folder)
        # Only a watch tells of a file that is written in place.
        needs_noting = folder in self._searched and folder not in self._watches
        earlier, is_watched = self._listings.get(folder), self._watch(folder, is_top=folder == top)
        try:
            listing = self._list(folder, None if is_watched or needs_noting else earlier, needs_noting)
        except PermissionError:
            listing = _Listing((), (), (("unlisted", folder),))
        except OSError:
            listing = _Listing((), (), ())
        else:
            self._quiet.update([folder] * is_watched)
        if earlier and listing is not earlier:
            for gone in set(earlier.folders) - set(listing.folders):
                self._forget(gone)
        self._listings[folder] = listing
        return listing

    def _list(self, folder: str, earlier: _Listing | None, notes_files: bool) -> _Listing:
        status = os.lstat(folder)
        version = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
        if earlier and earlier.version == version:
            return earlier
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(folder)
        if not os.access(folder, os.R_OK | os.X_OK):
            raise PermissionError(folder)
        folders, files, finds, names = [], [], [], set()
        with os.scandir(folder) as entries:
            for entry in entries:
                names.add(name := fold(entry.name))
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif name == ".git":
                    finds.append(("pointers", entry.path))
                elif entry.is_file(follow_symlinks=False):
                    files.append(entry.path)
                elif _is_socket(entry):
                    finds.append(("sockets", entry.path))
                if self._suspects.has(entry.path, name):
                    finds.append(("suspects", entry.path))
                if name in autorun.NAMES:
                    finds.append(("autorun", entry.path))
        if notes_files:
            self._contents.note_folder(folder, status.st_ino, files)
        if "head" in names and ("commondir" in names or {"objects", "refs"} <= names):
            finds.append(("git_folders", folder))
        is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
        return _Listing(version if is_settled else (), tuple(folders), tuple(finds))


def _is_socket(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        return not entry.is_symlink() and stat.S_ISSOCK(entry.stat(follow_symlinks=False).st_mode)
    return False


def _foreign(mounts: bytes) -> list[str]:
    """List where the file systems are mounted that inotify does not see all of."""
    unescaped = (
        (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), place), kind)
        for _, place, kind, *_ in (line.split(" ") for line in os.fsdecode(mounts).split("\n") if line)
    )
    return [place for place, kind in dict(unescaped).items() if kind not in _LOCAL]


def _is_reached(path: str, tops: list[str], stops: list[str]) -> bool:
    nearest = max((folder for folder in (*tops, *stops) if is_inside(path, folder)), key=len, default=None)
    return nearest in tops and os.path.lexists(path)


def _next_request(contents: ContentSearch) -> str:
    while contents.has_work() and not select.select([sys.stdin], [], [], 0)[0]:
        contents.read(SLICE_SECONDS)
    return sys.stdin.readline() if select.select([sys.stdin], [], [], IDLE_SECONDS)[0] else ""


def main() -> None:
    """Answer each line of JSON with one, until the server has gone or has long asked nothing."""
    surveyor, contents = None, ContentSearch(data_folder.path() / MEMORY)
    while line := _next_request(contents):
        patterns, tops, stops, seconds = json.loads(line)
        began = time.process_time()
        # No event tells of a disk that is mounted inside a root.
        terms = patterns, Path("/proc/self/mounts").read_bytes()
        if surveyor is None or surveyor.terms != terms:
            if surveyor:
                surveyor.close()
            surveyor = Surveyor(*terms, contents)
        finds = []
        for top in tops:
            with suppress(FileNotFoundError, NotADirectoryError):
                finds += surveyor.walk(top, frozenset(stops))
        walked = time.process_time() - began
        contents.read(seconds)
        finds += [("holders", path) for path in sorted(contents.holders) if _is_reached(path, tops, stops)]
        try:
            sys.stdout.write(json.dumps([finds, walked]) + "\n")
            sys.stdout.flush()
        except BrokenPipeError:  # The server was killed. An ordinary exit would try the pipe again, and complain.
            os._exit(0)
