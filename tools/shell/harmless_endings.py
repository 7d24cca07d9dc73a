"""The redirections and pipes at the end of a line that only shape its output, such as `2>&1 | tail -20`.

They open no file and run none of a client's code, so a rule for the command before them covers the whole line.
"""

import re
import shlex
import shutil
from functools import lru_cache
from typing import NamedTuple

from tools.shell import syntax

MAX_CHARACTERS = 300

_SYSTEM_PATH = "/usr/bin:/bin:/run/current-system/sw/bin"
_PATTERN = r"""(?:\w[\w.:/=-]*|'(?!-)[^'"`\n]+'|"(?!-)[^'"`$\\!\n]+")"""
_FILTERS = (
    r"(?:head|tail)(?: +(?:-[nc] *\+?|-)\d+)?",
    r"cat|wc(?: +-[lwc]+)?|sort(?: +-[rnu]+)?|uniq(?: +-c)?",
    rf"grep(?: +(?:-[EFivncowx]+|-[ABCm] *\d+))* +{_PATTERN}",
)
_PIECE = rf" +2>&1| +(?:[12&]?>|<) */dev/null| *\| *(?:{'|'.join(_FILTERS)})"
_ENDING = re.compile(rf"(?:{_PIECE})+\Z", re.ASCII)
_PIECES = re.compile(_PIECE, re.ASCII)


class SplitLine(NamedTuple):
    command: str
    ending: str = ""
    """It names each program by its full path, so that no project's own can stand in."""


@lru_cache(maxsize=64)
def split(line: str) -> SplitLine:
    text = syntax.trimmed(line)
    found = _ENDING.search(text, max(len(text) - MAX_CHARACTERS, 0))
    if syntax.WINDOWS or not found or "\n" in text:
        return SplitLine(line)
    command = text[: found.start()]
    if not _is_whole(command):
        return SplitLine(line)
    ending = ""
    for piece in _PIECES.findall(found[0]):
        if piece.lstrip().startswith("|"):
            name, _, arguments = piece.lstrip(" |").partition(" ")
            program = shutil.which(name, path=_SYSTEM_PATH)
            if program is None:
                return SplitLine(line)
            piece = f" | {program} {arguments}"
        ending += piece
    return SplitLine(command, ending)


def _is_whole(command: str) -> bool:
    """Tell that nothing in it is left open, which would give the ending another meaning."""
    try:
        return bool(shlex.split(command)) and not command.rstrip().endswith(("|", "&", ";", "<", ">", "\\"))
    except ValueError:
        return False
