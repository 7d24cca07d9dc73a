"""Which of a command's paths undo covers, and the way to each of them on the host."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from tools.access import autorun
from tools.changes import rebuildable
from tools.fs import safe_open
from tools.fs.paths import deepest_holder
from tools.git import repository

MAX_REMEMBERED_FOLDERS = 100_000

_OUTPUT = ("/dist", "/build", "/target")


class Coverage:
    def __init__(self, places: dict[str, str | None]) -> None:
        """`places` has each mount and root, with the covered folder that holds it, or None. The deepest decides."""
        self._places, self._began = places, time.time()
        self._folders: dict[str, tuple[str | None, bool]] = {}
        """Each folder has its top, and whether it is covered."""
        # By these, the files are still found if the owner renames a root.
        self._tops: dict[str, int] = {}
        for top in set(filter(None, places.values())):
            self._tops[top] = os.open(top, os.O_PATH | os.O_DIRECTORY)
        self._names: dict[str, dict[int, set[str]]] = {}

    def top_of(self, path: str) -> str | None:
        """Give the folder that holds a path which the command can write, be it rebuildable or not."""
        if path in self._places:
            top = self._places[path]
            return None if top == path else top
        return self._judge(path.rpartition("/")[0])[0]

    def covers(self, path: str, *, is_folder: bool = False) -> bool:
        if path in self._places:
            return self.top_of(path) is not None
        folder = path if is_folder else path.rpartition("/")[0]
        top, is_covered = self._judge(folder)
        if top and not is_covered:
            return _is_run_unasked(path)
        return is_covered and not repository.is_lock(path)

    def _judge(self, folder: str) -> tuple[str | None, bool]:
        if verdict := self._folders.get(folder):
            return verdict
        if len(self._folders) > MAX_REMEMBERED_FOLDERS:
            self._folders.clear()
        new = []
        while folder and folder not in self._folders and folder not in self._places:
            new.append(folder)
            folder = folder.rpartition("/")[0]
        top = self._places.get(folder or "/")
        top, is_covered = self._folders.setdefault(folder, (top, top is not None))
        for each in reversed(new):
            if is_covered:
                is_covered = not self._is_passed_over(each)
            elif top:
                is_covered = _is_run_unasked(each)
            self._folders[each] = top, is_covered
        return top, is_covered

    def _is_passed_over(self, folder: str) -> bool:
        """The build output of a hook or a plugin is what other programs run."""
        if not rebuildable.is_rebuildable(folder, self._began):
            return False
        top = deepest_holder(folder, self._tops, "")
        return not (folder.endswith(_OUTPUT) and autorun.has_such_a_name(folder[len(top) + 1 :]))

    def open(self, path: str, flags: int = os.O_PATH) -> int | None:
        """Open whatever is at a path, following no link. Give None if there is nothing, or it has no top."""
        top = path if path in self._tops else self.top_of(path)
        if top is None:
            return None
        try:
            return safe_open.open_without_links(
                self._tops[top], path[len(top) :].lstrip("/") or ".", flags | os.O_NOFOLLOW
            )
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def status_of(self, path: str) -> os.stat_result | None:
        descriptor = self.open(path)
        if descriptor is None:
            return None
        try:
            return os.fstat(descriptor)
        finally:
            os.close(descriptor)

    def below(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        """List all that lies in a folder, but for the rebuildable folders in it."""
        waiting = [folder]
        while waiting:
            for path, status in self._entries(waiting.pop()):
                if stat.S_ISDIR(status.st_mode):
                    if self._is_passed_over(path):
                        continue
                    waiting.append(path)
                yield path, status

    def _entries(self, folder: str) -> list[tuple[str, os.stat_result]]:
        descriptor, found = self.open(folder, os.O_RDONLY | os.O_DIRECTORY), []
        if descriptor is None:
            return []
        try:
            for name in os.listdir(descriptor):
                with suppress(FileNotFoundError):
                    found.append((f"{folder}/{name}", os.stat(name, dir_fd=descriptor, follow_symlinks=False)))
        finally:
            os.close(descriptor)
        return found

    def names_of(self, top: str, inode: int) -> set[str]:
        """Give the paths that a file with several links has had. The first call for a top walks all of it."""
        if top not in self._names:
            names = self._names[top] = {}
            with suppress(OSError):  # The safety net has what lies past a folder that cannot be listed.
                for path, status in self.below(top):
                    if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                        names.setdefault(status.st_ino, set()).add(path)
        return self._names[top].get(inode, set())

    def note_names(self, inode: int, *paths: str) -> None:
        """Note the paths of a file that is being linked or renamed."""
        for names in self._names.values():
            names.setdefault(inode, set()).update(paths)


def _is_run_unasked(path: str) -> bool:
    """Tell by its name whether something in a rebuildable folder must be witnessed all the same."""
    return path.rpartition("/")[2].lower() in autorun.NAMES and autorun.NOT_RUN.isdisjoint(path.split("/"))
