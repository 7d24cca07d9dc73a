"""What a command has written for other programs to run is held back until the owner says yes.

With a witness it lies in a draft, and never reaches the host before. With none, the quarantine takes it out again.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from weakref import WeakSet

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import encodable
from tools.access import client_written_secrets, committed_content, known_content
from tools.access.known_content import KnownContent
from tools.access.paths import PathAccess
from tools.changes import approval, journal, recorder, states
from tools.changes.approval import ChangeReply
from tools.fs import disk
from tools.fs.disk import DiskNode, FileContent, FileWrite, Symlink
from tools.git import repository
from tools.models import Change
from tools.models.changes import Cause, Checkpoint
from tools.models.commands import FlaggedFile
from tools.sandbox.quarantine import Quarantine
from tools.witness.witness import Witness

logger = logging.getLogger(__name__)

Contents = dict[str, DiskNode | None]
"""What a yes would leave at each path."""

_every: "WeakSet[HeldFiles]" = WeakSet()


class HeldFiles(ABC):
    """One command's. Its methods block."""

    def note_what_is_there(self, project: str, known: KnownContent) -> None:
        """Note what the owner has committed in a project, before the command starts."""
        committed_content.note_the_owners(project, known, lambda: any(each._repositories() for each in set(_every)))
        _every.add(self)

    def close(self) -> None:
        for folder in self._repositories():
            committed_content.mark_a_commands(folder)
        _every.discard(self)

    def put_in(self, contents: Contents, *, approved: str) -> ChangeReply:
        """Write what waits, if `approved` stands for it."""
        with journal.locked():
            approval.require_approval(as_shown(contents), approved, held=[path for path in contents if contents[path]])
            self._write(contents)
        return {"files": list(contents)}

    @abstractmethod
    def waiting(self) -> Contents:
        """Give what the owner should be asked about now."""

    @abstractmethod
    def go_on(self, asked: Contents, refused: Iterable[str]) -> None:
        """Take note that the owner has answered, and which paths that leaves unwritten."""

    @abstractmethod
    def _write(self, contents: Contents) -> None: ...

    @abstractmethod
    def _repositories(self) -> set[str]:
        """Give each `.git` in which it may have staged or committed something."""


class DraftedFiles(HeldFiles):
    def __init__(self, witness: Witness, caller: Caller) -> None:
        self._witness, self._caller = witness, caller

    def waiting(self) -> Contents:
        seen = self._witness.testimony()
        return {
            path: state and states.as_node(state, seen.data_of(state) or b"") for path, state in seen.drafts.items()
        }

    def go_on(self, asked: Contents, refused: Iterable[str]) -> None:
        self._witness.go_on_with_drafts(refused)

    def _write(self, contents: Contents) -> None:
        change = Change.objects.filter(token=self._witness.token).first()
        if change and change.undone_at:
            raise BridgeError("already_undone", "Its command has been undone.")
        for path, node in contents.items():
            client_written_secrets.add_those_in(path, node)
        if self._witness.go_on_with_drafts():
            return
        left = {path: state and state.digest for path, state in self._witness.testimony().drafts.items()}
        still_wanted = {path: node for path, node in contents.items() if left.get(path, "") == (node and node.digest)}
        writes = _writes(still_wanted)
        if writes and change and change.steps and change.kept_bytes and not change.undone_paths:
            recorder.add_to(change, writes)
        elif writes:
            _record(self._caller, writes)

    def _repositories(self) -> set[str]:
        return _repositories_written(self._witness)


class QuarantinedFiles(HeldFiles):
    def __init__(self, quarantine: Quarantine, caller: Caller) -> None:
        self._quarantine, self._caller = quarantine, caller
        self._git_folder = repository.common_folder(repository.git_folder(quarantine.project))
        self._git_stamps = committed_content.stamps_of(self._git_folder, "index")

    def waiting(self) -> Contents:
        return {**self._quarantine.taken}

    def go_on(self, asked: Contents, refused: Iterable[str]) -> None:
        for path, node in asked.items():
            if node and self._quarantine.taken.get(path) is node:
                del self._quarantine.taken[path]

    def _write(self, contents: Contents) -> None:
        _record(self._caller, _writes(contents))
        flags = FlaggedFile.objects.filter(source=f"process {self._quarantine.process_id}")
        flags.filter(path__in=list(map(encodable, contents))).update(dismissed=True)

    def _repositories(self) -> set[str]:
        is_as_it_was = committed_content.stamps_of(self._git_folder, "index") == self._git_stamps
        return set() if is_as_it_was else {self._git_folder}


def as_shown(contents: Contents) -> list[FileWrite]:
    """Give what the owner is asked about. A placeholder goes when its command ends, which must not void that."""
    writes = [replace(write, before=None) if _is_empty(write.before) else write for write in _writes(contents)]
    return [*writes, *_behind_links(contents)] if writes else []


def is_too_large(node: DiskNode | None) -> bool:
    return isinstance(node, FileContent) and len(node.data) > approval.MAX_FILE_BYTES


def _is_empty(node: DiskNode | None) -> bool:
    return isinstance(node, FileContent) and not node.data


def _writes(contents: Contents) -> list[FileWrite]:
    writes = []
    for path in sorted(contents):
        try:
            writes.append(FileWrite(path, disk.load_node(path, known_content.MAX_BYTES), contents[path]))
        except OSError as error:
            raise BridgeError("file_changed", f"{encodable(path)} cannot be read: {error.strerror}.") from None
    return [write for write in writes if write.before != write.after]


def _record(caller: Caller, writes: list[FileWrite]) -> None:
    recorder.record_patch(caller, writes, files=None, fingerprint="")


def _repositories_written(witness: Witness) -> set[str]:
    """The times that an index has cached do not count."""
    touches = list(witness.testimony().touches.values())
    changed = (touch.path for touch in touches if touch.is_open or not states.same(touch.before, touch.after))
    return set(filter(None, map(repository.dot_git_of, changed)))


def _behind_links(contents: Contents) -> list[FileWrite]:
    """Give what new links lead to, for the owner to read: a yes has that run too."""
    path_access, shown = PathAccess(None), []
    known = KnownContent(root.real for root in path_access.every_root)
    for path, link in contents.items():
        for file, _, node in known.led_to(path, link) if isinstance(link, Symlink) else ():
            if file not in contents and not (path_access.hides(file) or path_access.secrets_in(file)):
                shown.append(FileWrite(file, None, node))
    return shown


def recover() -> None:
    """Mark what the last server's commands have committed. Their witnesses have dropped the drafts."""
    for token in Checkpoint.objects.filter(witnessed=True).values_list("token", flat=True):
        witness = Witness(token)
        witness.close()
        for path in witness.testimony().drafts:
            logger.warning("%s was left as it was: a command wrote it, and the owner was never asked.", path)
        for folder in _repositories_written(witness):
            committed_content.mark_a_commands(folder)
    unwitnessed = Checkpoint.objects.filter(cause=Cause.COMMAND, witnessed=False).exclude(project="")
    for project in unwitnessed.values_list("project", flat=True):
        committed_content.mark_a_commands(repository.common_folder(repository.git_folder(project)))
