"""A scan leaves out ignored folders. The rules are read when a command begins, so it cannot hide its own work."""

import os
from functools import lru_cache
from pathlib import Path

from tools.changes import git_files
from tools.fs import safe_open
from tools.fs.gitignore import Gitignore

MAX_RULE_BYTES = 256 * 1024
_OWN_REPOSITORY = "#repository\n"


def rules_in(folder: str) -> str:
    """Read a folder's own rules, marked if it is the top of a repository."""
    text = _OWN_REPOSITORY if os.path.lexists(os.path.join(folder, ".git")) else "\n"
    for name in (os.path.join(".git", "info", "exclude"), ".gitignore"):
        try:
            with safe_open.open_file(os.path.join(folder, name)) as file:
                text += file.read(MAX_RULE_BYTES).decode("utf-8-sig", "replace") + "\n"
        except OSError:
            continue
    return text


def folders_above(top: str) -> list[str]:
    """List the folders above a tree whose rules reach into it, which are those of its repository."""
    above = [str(folder) for folder in Path(top).parents]
    ends = (number for number, folder in enumerate(above, 1) if os.path.lexists(os.path.join(folder, ".git")))
    return above[: next(ends, 0)]


def is_ignored(folder: str, rules: dict[str, str]) -> bool:
    if git_files.folder_of(folder):
        return False
    above = folder
    while above != (above := os.path.dirname(above)):
        if text := rules.get(above):
            verdict = _compiled(text).verdict(folder[len(above) :].replace(os.sep, "/").lstrip("/"), is_folder=True)
            if verdict is not None or text.startswith(_OWN_REPOSITORY):
                return bool(verdict)
    return False


_compiled = lru_cache(maxsize=1000)(Gitignore)
