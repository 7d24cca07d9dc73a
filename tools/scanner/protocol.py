"""The server and the scanner send each other these messages, as one JSON value a line."""

from enum import StrEnum
from typing import Any, NamedTuple


class ScanLimits(NamedTuple):
    file_bytes: int = 50 * 1024**2
    entries: int = 300_000
    """This counts the files, links and folders of one tree."""
    tree_bytes: int = 2 * 1024**3
    history_bytes: int = 1024**3
    """This counts the git objects of one tree, apart from its other files."""
    store_bytes: int = 10 * 1024**3


class ScanStatus(StrEnum):
    READY = "ready"
    SCANNING = "scanning"
    CAUGHT_UP = "caught up"
    """The work of earlier scans is done, and one more scan will find what changed meanwhile."""
    TOO_LARGE = "too large"
    FAILED = "failed"


class ScanQuestion(StrEnum):
    """The scanner asks which of some paths must not be copied. Each comes back with a digest to note, or SKIPPED."""

    BY_NAME = "by name"
    BY_CONTENT = "by content"


class ScanRequest(NamedTuple):
    data_folder: str
    top: str
    policy: str
    """This is a digest of all that decides what is protected in the tree, and which roots lie in it."""
    fences: list[str]
    """These are the roots inside the tree, which are scanned by themselves if at all."""
    watchers: list[str]
    """These are the tokens of the checkpoints that are open on the tree."""
    last_change: int
    begins: bool
    """This is true before a command, which is when the ignore rules are read."""
    seconds: float
    wanted: list[str]
    """These are paths whose states the answer is to give."""
    limits: ScanLimits


class ScanResult(NamedTuple):
    status: str
    failure: str = ""
    repositories: list[str] = []
    """These are the `.git` folders of which all the history is kept."""
    ignored: list[str] = []
    states: dict[str, Any] = {}
    """These are the states of the wanted paths, less those that are not covered."""
