"""What a search asks for, and its time limit."""

import fnmatch
import os
import re
import time
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

from hermesbridge.errors import BridgeError
from tools.fs.gitignore import left_over
from tools.searching.omissions import Omissions

MAX_SECONDS = 10
MAX_ALTERNATIVES = 64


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
        globs = [pattern + "**" * pattern.endswith("/")]
        while any(group := [re.search(r"\{([^{}]*,[^{}]*)\}", glob) for glob in globs]):
            globs = [
                spelled
                for glob, found in zip(globs, group, strict=True)
                for spelled in (
                    [glob[: found.start()] + choice.strip() + glob[found.end() :] for choice in found[1].split(",")]
                    if found
                    else [glob]
                )
            ]
            if len(globs) > MAX_ALTERNATIVES:
                raise BridgeError("invalid_pattern", f"The pattern has over {MAX_ALTERNATIVES} choices.", "Use fewer.")
        return globs

    def name_matcher(self) -> Callable[[str], bool]:
        """Make a test for a relative path with `/`. The pattern may start at any depth, and `**` spans folders."""
        if not self.pattern:
            return lambda _path: True
        flags = 0 if self.case_sensitive else re.IGNORECASE
        globs = [[_name_test(_composed(part), flags) for part in glob.split("/")] for glob in self.globs()]
        return lambda path: any(left_over(_composed(path).split("/"), glob) for glob in globs)


def _name_test(part: str, flags: int) -> re.Pattern[str] | None:
    """Let brackets be a choice of characters or themselves, as in the folder `[id]` of a web project.

    Braces around one choice, as in `*.{py}`, may mean either too.
    """
    literal = re.sub(r"\\([][()])", r"\1", part).replace("[", "[[]")
    meanings = {part, literal, re.sub(r"\{(\w+)\}", r"\1", part)}
    return None if part == "**" else re.compile("|".join(map(fnmatch.translate, meanings)), flags)


def _composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)
