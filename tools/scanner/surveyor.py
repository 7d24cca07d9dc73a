"""The surveyor walks the roots for what a sandbox must guard: protected files, repositories and sockets.

It picks the paths that may be protected by name, which spares the server from judging every path, and it reads the
files that may hold a secret. It lists a folder again only once the watcher has told of a change there. For a folder
that is not watched, it compares the folder's times instead.
"""

import fnmatch
import hashlib
import heapq
import logging
import os
import re
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hermesbridge.lib import encoding, secret_shapes
from hermesbridge.lib.files import write_atomically
from tools.access import autorun, secret_content
from tools.fs.paths import fold, is_inside
from tools.git.ignore import Gitignore
from tools.scanner.protocol import MAX_SURVEYED_FOLDERS, Survey, SurveyRequest
from tools.scanner.watcher import FolderEvent, Subscription, Watcher

logger = logging.getLogger(__name__)

MAX_WAITING = 500_000
MAX_NOTED_FOLDERS = 600_000
MAX_REMEMBERED = 100_000
_CLOCK_TICK_NANOSECONDS = 2_000_000_000
"""What changed more lately than this could change again without its times showing it."""
_ALL_INSIDE = re.compile(r"(/\*\*)++(/\*)?/?\Z")

Find = tuple[str, str]
"""The field of `Survey` that something belongs in, and its path."""


class Suspects:
    """Picks what a protected pattern may match. It lets each start in any folder, and ignores those that spare."""

    def __init__(self, patterns: Sequence[str]) -> None:
        # A folder stands for all that is in it.
        protecting = [
            _ALL_INSIDE.sub("", fold(each)).strip("/") for each in patterns if not each.startswith(("!", "#"))
        ]
        names = [pattern.rpartition("/")[2] for pattern in protecting]
        # A .gitignore reads escapes and some brackets otherwise than `fnmatch` does.
        globs = ("*" if re.search(r"[\\\[\]]", name) else name for name in names)
        self._ends_one = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match
        anywhere = (f"**/{pattern}" if "/" in pattern else pattern for pattern in protecting)
        self._patterns = Gitignore("\n".join(anywhere))

    def has(self, path: str, folded_name: str) -> bool:
        return bool(self._ends_one(folded_name) and self._patterns.verdict(fold(path).lstrip("/"), is_folder=True))


class ContentSearch:
    """Finds the files that hold a secret. It reads a file once, and again only after it has changed.

    A folder in which nothing was found is remembered in the file `memory`, by a digest of its files' names and times.
    So the next scanner, as after a restart, need not read it again.
    """

    def __init__(self, memory: Path | None = None) -> None:
        self.holders: set[str] = set()
        """These paths held a secret when they were last read. They may be gone."""
        self._waiting: set[str] = set()
        self._newest_first: list[tuple[int, str]] = []
        self._noted: dict[str, tuple[int, int]] = {}
        """Each folder has its inode, and the time from which a change to a file in it is news."""
        self._memory, self._rules = memory, _digest_of_rules()
        self._clean: dict[str, None] = {}
        """The digests of folders that hold no secret, the oldest first."""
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
        if not self._memory:
            return
        try:
            write_atomically(self._memory, "\n".join(list(self._clean)[-MAX_REMEMBERED:]).encode())
        except OSError as error:
            logger.warning("The next scanner must search the roots for secrets again: %s", error)


def _digest_of_rules() -> str:
    """What was remembered counts only while the code that tells a secret stays the same."""
    sources = (Path(str(module.__file__)).read_bytes() for module in (encoding, secret_shapes, secret_content))
    return hashlib.sha256(b"".join(sources)).hexdigest()


class _Listing(NamedTuple):
    version: tuple[int, ...]
    folders: tuple[str, ...]
    finds: tuple[Find, ...]


class Surveyor:
    def __init__(self, patterns: list[str], watcher: Watcher, contents: ContentSearch) -> None:
        self.patterns = patterns
        self._suspects = Suspects(patterns)
        self._contents = contents
        self._subscription = Subscription(watcher, "surveys")
        self._listings: dict[str, _Listing] = {}
        self._quiet: set[str] = set()
        """The folders that are watched, and have not changed since they were listed."""
        self._searched: set[str] = set()
        """The folders whose files are read."""
        self._tops: dict[str, tuple[int, int]] = {}
        self._answers: dict[tuple[str, frozenset[str]], list[Find]] = {}

    def close(self) -> None:
        self._subscription.close()

    def survey(self, request: SurveyRequest) -> Survey:
        found, began = Survey(), time.thread_time()
        stops = frozenset(request.stops)
        self._take_in_events()
        for top in request.tops:
            with suppress(FileNotFoundError, NotADirectoryError):
                for kind, path in self._walk(top, stops):
                    getattr(found, kind).append(path)
        found.seconds = time.thread_time() - began
        self._contents.read(request.read_seconds)
        found.holders = [path for path in sorted(self._contents.holders) if _is_reached(path, request)]
        return found

    def _walk(self, top: str, stops: frozenset[str]) -> list[Find]:
        """Give what lies in a real folder, following no link. A walk that is cut short ends with `too_large`."""
        # Nothing watches the folders above the top.
        status = os.lstat(top)
        if self._tops.get(top) != (status.st_dev, status.st_ino):
            self._forget(top)
            self._tops[top] = (status.st_dev, status.st_ino)
        if (top, stops) in self._answers:
            return self._answers[top, stops]
        finds: list[Find] = []
        waiting, is_watched = [top], True
        for _ in range(MAX_SURVEYED_FOLDERS):
            folder = waiting.pop()
            if folder in self._quiet:
                listing = self._listings[folder]
            else:
                listing = self._look(folder, top)
                if folder not in self._quiet:
                    is_watched = False
            waiting += [each for each in listing.folders if each not in stops]
            finds += listing.finds
            if not waiting:
                break
        else:
            finds.append(("too_large", top))
        if is_watched:
            self._answers[top, stops] = finds
        return finds

    def _take_in_events(self) -> None:
        events = self._subscription.take()
        if events is None:
            for each in self._tops:
                self._forget(each)
        else:
            for event in events:
                self._take_in(event)

    def _take_in(self, event: FolderEvent) -> None:
        path = os.path.join(event.folder, event.name) if event.name else event.folder
        if event.is_about_a_folder:
            self._forget(path)
        elif event.is_write and event.folder in self._searched:
            self._contents.note_file(path, time.time_ns())
        if event.is_about_a_folder or event.changes_entries:
            self._answers.clear()
            self._quiet.discard(event.folder)

    def _forget(self, start: str) -> None:
        """Forget a folder and all below it, since its path may lead to another now."""
        self._answers.clear()
        waiting = [start]
        while waiting:
            folder = waiting.pop()
            self._quiet.discard(folder)
            self._searched.discard(folder)
            self._subscription.remove(folder)
            if listing := self._listings.pop(folder, None):
                waiting += listing.folders

    def _watch(self, folder: str, *, is_top: bool) -> bool:
        """Watch a folder if every change to it would be told, which includes its being replaced."""
        if folder in self._subscription:
            return True
        if not is_top and os.path.dirname(folder) not in self._subscription:
            return False
        try:
            self._subscription.add(folder, with_writes=folder in self._searched)
        except OSError:
            return False
        return True

    def _look(self, folder: str, top: str) -> _Listing:
        if secret_content.is_searched(f"{folder[len(top) :]}/"):
            self._searched.add(folder)
        # Only a watch tells of a file that is written in place.
        needs_noting = folder in self._searched and folder not in self._subscription
        earlier = self._listings.get(folder)
        is_watched = self._watch(folder, is_top=folder == top)
        try:
            listing = self._list(folder, None if is_watched or needs_noting else earlier, needs_noting)
        except PermissionError:
            listing = _Listing((), (), (("unlisted", folder),))
        except OSError:
            listing = _Listing((), (), ())
        else:
            if is_watched:
                self._quiet.add(folder)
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
                name = fold(entry.name)
                names.add(name)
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
        is_settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NANOSECONDS
        return _Listing(version if is_settled else (), tuple(folders), tuple(finds))


def _is_socket(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        return not entry.is_symlink() and stat.S_ISSOCK(entry.stat(follow_symlinks=False).st_mode)
    return False


def _is_reached(path: str, request: SurveyRequest) -> bool:
    holders = [folder for folder in (*request.tops, *request.stops) if is_inside(path, folder)]
    return max(holders, key=len, default=None) in request.tops and os.path.lexists(path)
