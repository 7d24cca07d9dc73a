"""A suspect is a path that may be protected by name. Picking those spares the server from judging every path."""

import fnmatch
import re
from collections.abc import Sequence

from tools.fs.gitignore import Gitignore
from tools.fs.paths import fold

_ALL_INSIDE = re.compile(r"(/\*\*)++(/\*)?/?\Z")


class Suspects:
    """It takes each pattern as if it could start in any folder, and ignores those that spare."""

    def __init__(self, patterns: Sequence[str]) -> None:
        # A folder stands for all that is in it.
        protecting = [
            _ALL_INSIDE.sub("", fold(each)).strip("/") for each in patterns if not each.startswith(("!", "#"))
        ]
        names = [pattern.rpartition("/")[2] for pattern in protecting]
        # A .gitignore reads escapes and some brackets otherwise than `fnmatch` does.
        globs = ("*" if "\\" in name or "[" in name else name for name in names)
        self._ends_one = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match
        anywhere = (f"**/{pattern}" if "/" in pattern else pattern for pattern in protecting)
        self._patterns = Gitignore("\n".join(anywhere))

    def has(self, path: str, folded_name: str) -> bool:
        return bool(self._ends_one(folded_name) and self._patterns.verdict(fold(path).lstrip("/"), is_folder=True))
