"""What is known of who has changed a repository's controls while a command ran."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from tools.access.known_content import MAX_BYTES, KnownContent
from tools.changes import rebuildable
from tools.changes.states import PathState
from tools.fs import disk
from tools.fs.paths import deepest_holder
from tools.git import config
from tools.sandbox.git_controls import SavedFile
from tools.sandbox.git_settings import Edit
from tools.witness.testimony import Touch
from tools.witness.witness import Witness


@dataclass
class Authorship:
    witness: Witness | None = None
    tops: Iterable[str] = ()
    """The folders in which the witness sees writes."""
    is_over: bool = True
    """Whether the command has ended."""
    has_slept: Callable[[], bool] = bool
    """Tells whether none of its processes has run since the guard's last look."""
    configured: bool = False
    """Whether a command that may configure git has run since that look."""
    known: KnownContent | None = None

    def has_let_pass(self, path: str) -> bool:
        """Tell whether a hook in the project holds what its draft may put there: content that the owner has had."""
        if not (self.known and self.sees(path)):
            return False
        with suppress(OSError):
            node = disk.load_node(path, MAX_BYTES)
            return isinstance(node, disk.FileContent) and self.known.has(path, node)
        return False

    def sees(self, path: str) -> bool:
        """Tell whether the witness is sure to note a write there. It passes over what can be rebuilt."""
        top = deepest_holder(path, self.tops, "")
        if not self.witness or not top:
            return False
        above = path.removeprefix(top).partition("/.git/")[0]
        return not any(map(rebuildable.has_such_a_name, above.split("/")))

    def has_made(self, path: str) -> bool:
        """Tell whether the witness saw the command create a path."""
        return any(touch.before is None for touch in self._touches(path))

    def edits(self, path: str, now: SavedFile) -> list[Edit] | None:
        """List what the command has done to a file that has just been read. It gives None if nobody would have seen."""
        touches = self._touches(path)
        if not touches:
            return [] if self.sees(path) else None
        # The results are saved only at the end. Until then, all that the file holds must be taken for one.
        results = (None if touch.is_open else self._saved(touch.after) for touch in touches)
        return [Edit(self._saved(touch.before), result or now) for touch, result in zip(touches, results, strict=True)]

    def may_have_written(self) -> bool:
        """Tell whether the command can have written anything at all since the guard's last look."""
        if self.witness and not self.witness.calls:
            return False
        return not self.has_slept()

    def note_taken_back(self, path: str, taken: SavedFile, left: SavedFile | None) -> None:
        """Keep the command's change true to what the guard has left of its work."""
        touches = self._touches(path)
        if not self.witness or not touches:
            return
        if left and self.is_over and left != self._saved(touches[0].before):
            self.witness.testimony().amend(path, taken.data, left.data)
        else:
            self.witness.forget([path])
        if not self.is_over:
            self.witness.refuse([path])

    def _touches(self, path: str) -> list[Touch]:
        return self.witness.testimony().touches_of(path) if self.witness else []

    def _saved(self, state: PathState | None) -> SavedFile | None:
        if not self.witness or not state or state.size > config.MAX_BYTES:
            return None
        if state.digest.startswith(disk.LINK):
            target = os.fsencode(state.digest.removeprefix(disk.LINK))
            return SavedFile(stat.S_IFLNK | 0o777, target, len(target))
        data = self.witness.testimony().data_of(state)
        return None if data is None else SavedFile(stat.S_IFREG | (state.mode or 0), data, len(data))
