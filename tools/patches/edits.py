"""What a patch asks for, whichever format it came in."""

from dataclasses import dataclass, field
from enum import StrEnum


class FileAction(StrEnum):
    ADD = "add"
    UPDATE = "update"
    DELETE = "delete"
    MOVE = "move"
    COPY = "copy"


@dataclass(slots=True)
class HunkLine:
    sign: str
    """A space for context, `-` or `+`."""
    text: str
    crlf: bool = False
    """The patch itself has a carriage return here, as git's diff of a CRLF file does."""
    unended: bool = False
    """Marked as the file's last line, with no newline."""


@dataclass
class Hunk:
    lines: list[HunkLine] = field(default_factory=list)
    stated: int | None = None
    """The index at which its header says that its old lines start."""
    anchors: list[str] = field(default_factory=list)
    """Lines that must come before it, in this order."""
    heading: str = ""
    """A line that probably comes before it."""
    at_end: bool = False

    @property
    def old(self) -> list[HunkLine]:
        return [line for line in self.lines if line.sign != "+"]

    @property
    def new(self) -> list[HunkLine]:
        return [line for line in self.lines if line.sign != "-"]

    def add(self, row: str) -> None:
        """Take one row of a patch. An empty one is a blank context line that has lost its space."""
        if row.startswith("\\"):
            if self.lines:
                last = self.lines[-1]
                if last.crlf:  # With no line feed after it, the carriage return is text.
                    last.text += "\r"
                last.crlf = False
                last.unended = True
                self.at_end = True
            return
        text = row.removesuffix("\r")
        self.lines.append(HunkLine(text[:1] or " ", text[1:], crlf=text != row))


PlacedHunks = list[tuple[int, Hunk]]
"""Each hunk with the index of its first old line, in the file's order."""


@dataclass(frozen=True)
class Replacement:
    old: str
    new: str
    every: bool


@dataclass
class Edit:
    """One file's part of a patch."""

    action: FileAction
    path: str
    target: str = ""
    """Where a move or a copy goes."""
    hunks: list[Hunk] = field(default_factory=list)
    executable: bool | None = None
    blob: str = ""
    """The start of git's name for the old content."""
    new_blob: str = ""
    blind: bool = False
    """It is a delete in a format that cannot state the content."""
    from_git: bool = False
    """It came in a git diff, so a folder that it empties goes too."""
    path_if_missing: str = ""
    """The second name of a plain diff, which is patched if the first does not exist."""
    replacement: Replacement | None = None
    content: str | None = None
    """The whole of the new text. An update that has it makes the file if there is none."""
    encoding: str = ""
    """The file's codec, if the client named it."""
