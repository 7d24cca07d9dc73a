"""Which stand-ins a command has read. An app that finds no settings in its `.env` seldom says so."""

import threading
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inotify_simple import INotify

_lock = threading.Lock()
_has_been_read: dict[int, bool] = {}


@cache
def _watcher() -> "INotify":
    """All commands share one, since closing it takes as long as a short command."""
    from inotify_simple import INotify

    return INotify(nonblocking=True)


class Readings:
    """One command's."""

    def __init__(self) -> None:
        self._watches: dict[str, int] = {}

    def watch(self, path: str, stand_in: str) -> None:
        from inotify_simple import flags

        with _lock, suppress(OSError):  # The system has no watch to spare, so the client gets no hint.
            self._watches[path] = _watcher().add_watch(stand_in, flags.ACCESS | flags.ONESHOT)
            _has_been_read[self._watches[path]] = False

    def paths(self) -> list[str]:
        """List the paths whose stand-ins have been read."""
        if not self._watches:
            return []
        from inotify_simple import flags

        with _lock:
            for event in _watcher().read(timeout=0):
                if event.mask & flags.ACCESS and event.wd in _has_been_read:
                    _has_been_read[event.wd] = True
            return [path for path, watch in self._watches.items() if _has_been_read.get(watch)]

    def close(self) -> list[str]:
        """Stop watching, and give the last list."""
        paths = self.paths()
        with _lock:
            for watch in self._watches.values():
                _has_been_read.pop(watch, None)
            self._watches = {}
        return paths
