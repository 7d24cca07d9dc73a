"""What a command has written for other programs to run is held back until the owner says yes.

With a witness it lies in a draft, and never reaches the host before. With none, the quarantine takes it out again.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from weakref import WeakSet

from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import encodable
from tools.access import client_written_secrets, committed_content, secret_content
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

Contents = dict[str, DiskNode]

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
            writes = [FileWrite(path, _load(path), node) for path, node in contents.items()]
            approval.require_approval([*map(_without_a_placeholder, writes), *_behind_links(contents)], approved)
            self._write(writes)
        return {"files": list(contents)}

    @abstractmethod
    def waiting(self) -> Contents:
        """Give what the owner should be asked about now."""

    @abstractmethod
    def go_on(self, asked: Contents, refused: Iterable[str]) -> None:
        """Take note that the owner has answered, and which paths that leaves unwritten."""

    @abstractmethod
    def _write(self, writes: list[FileWrite]) -> None: ...

    @abstractmethod
    def _repositories(self) -> set[str]:
        """Give each `.git` in which it may have staged or committed something."""


class DraftedFiles(HeldFiles):
    def __init__(self, witness: Witness) -> None:
        self._witness = witness

    def note_what_is_there(self, project: str, known: KnownContent) -> None:
        known.note_project(project)
        super().note_what_is_there(project, known)

    def waiting(self) -> Contents:
        return {path: self._witness.node_of(state) for path, state in self._witness.testimony().drafts.items()}

    def go_on(self, asked: Contents, refused: Iterable[str]) -> None:
        self._witness.go_on_with_drafts(refused)

    def _write(self, writes: list[FileWrite]) -> None:
        if Change.objects.filter(token=self._witness.token, undone_at__isnull=False).exists():
            raise BridgeError("already_undone", "Its command has been undone.")
        for write in writes:
            if isinstance(write.after, FileContent):
                client_written_secrets.add(write.path, secret_content.in_data(write.path, write.after.data))
        if self._witness.go_on_with_drafts():
            return
        left = {path: state.digest for path, state in self._witness.testimony().drafts.items()}
        still_wanted = [write for write in writes if write.after and left.get(write.path) == write.after.digest]
        # The witness may have been removing their placeholders just now.
        writes = [FileWrite(write.path, _load(write.path), write.after) for write in still_wanted]
        if writes:
            with journal.transaction(writes, needs_record=False):
                pass  # They are on record already, as steps of the command's own change.

    def _repositories(self) -> set[str]:
        """The times that an index has cached do not count."""
        touches = list(self._witness.testimony().touches.values())
        changed = (touch.path for touch in touches if touch.is_open or not states.same(touch.before, touch.after))
        return set(filter(None, map(repository.dot_git_of, changed)))


class QuarantinedFiles(HeldFiles):
    def __init__(self, quarantine: Quarantine, caller: Caller) -> None:
        self._quarantine, self._caller = quarantine, caller
        self._git_folder = repository.common_folder(repository.git_folder(quarantine.project))
        self._git_stamps = committed_content.stamps_of(self._git_folder, "index")

    def waiting(self) -> Contents:
        return dict(self._quarantine.taken)

    def go_on(self, asked: Contents, refused: Iterable[str]) -> None:
        for path, node in asked.items():
            if self._quarantine.taken.get(path) is node:
                del self._quarantine.taken[path]

    def _write(self, writes: list[FileWrite]) -> None:
        """It was taken out before its command's change was recorded, so it gets one of its own."""
        files = [{"path": encodable(each.path), "action": "update" if each.before else "add"} for each in writes]
        recorder.record_patch(self._caller, writes, files=files, fingerprint="")
        flags = FlaggedFile.objects.filter(source=f"process {self._quarantine.process_id}")
        flags.filter(path__in=[file["path"] for file in files]).update(dismissed=True)

    def _repositories(self) -> set[str]:
        is_as_it_was = committed_content.stamps_of(self._git_folder, "index") == self._git_stamps
        return set() if is_as_it_was else {self._git_folder}


def _load(path: str) -> DiskNode | None:
    try:
        return disk.load_node(path, approval.MAX_FILE_BYTES)
    except OSError as error:
        raise BridgeError("file_changed", f"{encodable(path)} cannot be read: {error.strerror}.") from None


def _without_a_placeholder(write: FileWrite) -> FileWrite:
    """A placeholder goes when its command ends, which must not void the question."""
    if isinstance(write.before, FileContent) and not write.before.data:
        return FileWrite(write.path, None, write.after)
    return write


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
        DraftedFiles(witness).close()
    unwitnessed = Checkpoint.objects.filter(cause=Cause.COMMAND, witnessed=False).exclude(project="")
    for project in unwitnessed.values_list("project", flat=True):
        committed_content.mark_a_commands(repository.common_folder(repository.git_folder(project)))
