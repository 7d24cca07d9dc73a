"""One search: what it asks for, its time limit, and what it could not look into."""

import fnmatch
import os
import re
import time
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.git.ignore import left_over

MAX_NAMED = 5
MAX_SECONDS = 10
MAX_ALTERNATIVES = 64


@dataclass
class Omissions:
    unreadable: bool = False
    out_of_memory: bool = False
    missing_roots: list[str] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)
    """Documents for which the time was too short."""
    unconverted: list[str] = field(default_factory=list)
    binaries: list[str] = field(default_factory=list)
    """Those that hold the text."""
    other_encodings: list[str] = field(default_factory=list)
    with_gaps: list[str] = field(default_factory=list)

    def notes(self, shown: Callable[[str], str]) -> list[str]:
        groups = (
            (self.missing_roots, "These roots are missing, and were not searched"),
            (self.binaries, "These binary files match too. Give one as path to see where"),
            (self.unreached, "These documents were not reached in time. Search again to go on, or give a path"),
            (self.unconverted, "These documents gave no text, and read says why"),
            (self.other_encodings, "These files are not UTF-8, so they may hold the text in another encoding"),
            (self.with_gaps, "Only a part of these documents could be searched, and read shows which"),
        )
        notes = [f"[{words}: {_some(list(map(shown, paths)))}]" for paths, words in groups if paths]
        if self.out_of_memory:
            notes.append("[Stopped at 1 GiB of memory, as for one huge line. Give a narrower path or pattern.]")
        if self.unreadable:
            notes.append("[Some files or folders could not be opened, and were not searched.]")
        return notes


def _some(paths: list[str]) -> str:
    names = ", ".join(clip(path, 300).replace("\n", "\\n") for path in paths[:MAX_NAMED])
    if len(paths) > MAX_NAMED:
        names += f" and {len(paths) - MAX_NAMED:,} more"
    return names


@dataclass
class Query:
    pattern: str = ""
    text: str = ""
    regex: bool = False
    case_sensitive: bool = False
    context: int = 0
    include_ignored: bool = False
    max_results: int = 50
    deadline: float = field(default_factory=lambda: time.monotonic() + MAX_SECONDS)
    timed_out: bool = False
    met_gitignore: bool = False
    left_out: Omissions = field(default_factory=Omissions)

    def out_of_time(self) -> bool:
        self.timed_out = self.timed_out or time.monotonic() > self.deadline
        return self.timed_out

    def spellings(self) -> list[str]:
        """Give the literal text in each Unicode normal form."""
        return sorted({_composed(self.text), unicodedata.normalize("NFD", self.text)})

    def globs(self) -> list[str]:
        """Give the pattern with its `{a,b}` spelled out."""
        pattern = self.pattern.replace(os.sep, "/").removeprefix("./").lstrip("/")
        if pattern.endswith("/"):
            pattern += "**"
        globs, pending = [], [pattern]
        while pending:
            glob = pending.pop(0)
            braces = re.search(r"\{([^{}]*,[^{}]*)\}", glob)
            if braces is None:
                globs.append(glob)
                continue
            before, after = glob[: braces.start()], glob[braces.end() :]
            pending += [before + choice.strip() + after for choice in braces[1].split(",")]
            if len(globs) + len(pending) > MAX_ALTERNATIVES:
                raise BridgeError("invalid_pattern", f"The pattern has over {MAX_ALTERNATIVES} choices.", "Use fewer.")
        return globs

    def name_matcher(self, *, is_anchored: bool = False) -> Callable[[str], bool]:
        """Make a test for a relative path with `/`. Unless it is anchored, the pattern may start at any depth."""
        if not self.pattern:
            return lambda _path: True
        flags = 0 if self.case_sensitive else re.IGNORECASE
        globs = [[_name_test(_composed(part), flags) for part in glob.split("/")] for glob in self.globs()]
        if is_anchored:
            return lambda path: any(0 in left_over(_composed(path).split("/"), glob) for glob in globs)
        return lambda path: any(left_over(_composed(path).split("/"), glob) for glob in globs)


def _name_test(part: str, flags: int) -> re.Pattern[str] | None:
    """Let brackets be a choice of characters or themselves, as in the folder `[id]` of a web project.

    Braces around one choice, as in `*.{py}`, may mean either too.
    """
    if part == "**":
        return None
    literal = re.sub(r"\\([][()])", r"\1", part).replace("[", "[[]")
    meanings = {part, literal, re.sub(r"\{(\w+)\}", r"\1", part)}
    return re.compile("|".join(map(fnmatch.translate, meanings)), flags)


def _composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)
