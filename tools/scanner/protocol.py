"""The messages that the server and the scanner send each other, as one JSON value a line."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import IO, Any, NamedTuple

MAX_SURVEYED_FOLDERS = 300_000
ROOT_AWAY = "The folder is gone"


class MessagePipe:
    """One side of a conversation."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming = incoming
        self.outgoing = outgoing

    def send(self, message: object) -> None:
        self.outgoing.write(json.dumps(message).encode("ascii") + b"\n")
        self.outgoing.flush()

    def receive(self) -> Any:
        """Wait for a message. Raise EOFError if the other side has gone."""
        line = self.incoming.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        return json.loads(line)


class ScanLimits(NamedTuple):
    """What one tree may keep."""

    entries: int
    """Files, links and folders."""
    tree_bytes: int
    history_bytes: int
    """For git's objects, which count apart from the other files."""


class ScanStatus(StrEnum):
    READY = "ready"
    SCANNING = "scanning"
    CAUGHT_UP = "caught up"
    """The work of earlier scans is done, and one more scan will find what changed meanwhile."""
    FAILED = "failed"


class ScanQuestion(StrEnum):
    """The scanner asks which of some paths must not be copied. Each comes back with a digest to note, or SKIPPED."""

    BY_NAME = "by name"
    BY_CONTENT = "by content"


class ScanRequest(NamedTuple):
    data_folder: str
    top: str
    policy: str
    """A digest of all that decides what is protected in the tree, and which roots lie in it."""
    fences: list[str]
    """The roots inside the tree, which are scanned by themselves if at all."""
    checkpoints: list[str]
    """The tokens of the checkpoints that are open on the tree."""
    opened_at: float
    """When the oldest of them began."""
    is_nested: bool
    """Whether they all cover a folder above the tree too, by which it is known to be deleted if it is gone."""
    last_change: int
    begins: bool
    """True before a command, which is when it is decided what is covered."""
    quick: bool
    """Whether to trust the watch, and to leave large files for a later scan."""
    seconds: float
    is_the_last_try: bool
    """Whether to wait all that time for large files, and then to give up on them."""
    wanted: list[str]
    """The paths whose states the result is to give."""
    limits: ScanLimits


class ScanResult(NamedTuple):
    status: str
    failure: str = ""
    repositories: list[str] = []
    """The `.git` folders of which all the history is kept."""
    states: dict[str, Any] = {}
    """The states of the wanted paths, less those that are not covered."""
    gaps: dict[str, str] = {}
    """The largest of the files and folders that are not kept, with the reasons. Protected and rebuildable are none."""
    gap_count: int = 0
    needs_a_sweep: bool = False


class SurveyRequest(NamedTuple):
    data_folder: str
    patterns: list[str]
    tops: list[str]
    stops: list[str]
    """The folders that a walk does not enter."""
    read_seconds: float


@dataclass
class Survey:
    """What a sandbox must guard in some folders."""

    suspects: list[str] = field(default_factory=list)
    """The paths whose end fits a protected pattern."""
    holders: list[str] = field(default_factory=list)
    """The files that hold a key, a token or a password."""
    git_folders: list[str] = field(default_factory=list)
    pointers: list[str] = field(default_factory=list)
    """The files and links that are named `.git`."""
    sockets: list[str] = field(default_factory=list)
    autorun: list[str] = field(default_factory=list)
    """The files and folders with a name that other programs look for."""
    unlisted: list[str] = field(default_factory=list)
    """The folders that could not be listed, and so may hold anything."""
    too_large: list[str] = field(default_factory=list)
    """The tops that were not walked to their end."""
    seconds: float = 0
    """The processor's time that the walk took."""
