"""The patterns of a .gitignore: reading them, and matching them in time that grows only with pattern and path.

Libraries turn a pattern into an expression that backtracks, so that one line of a cloned project could freeze the
server. `fnmatch` does not, but knows single names only.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from tools.fs import safe_open

Glob = Sequence[re.Pattern[str] | None]
"""An expression for each name in a path. None stands for `**`."""

MAX_PATTERN_LENGTH = 1000
_JOINED = 100
"""How many patterns share an expression. Other threads run between two of those."""
_PIECE = re.compile(r"\\(.)|\[([!^]?+)(\]?+(?:\[:\w+:\]|\\.|[^\]\\])*+)\]|\[.*")
_ANY_NAME = re.compile(fnmatch.translate("*"))
_CLASSES = {"alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "digit": "0-9", "lower": "a-z", "upper": "A-Z", "space": " \t"}


class _Pattern(NamedTuple):
    ignores: bool
    only_folders: bool
    anchored: bool
    names: list[str]


class Gitignore:
    def __init__(self, text: str, out_of_time: Callable[[], bool] = lambda: False) -> None:
        """Read the patterns. Once `out_of_time` says so, all work stops, and verdicts mean nothing."""
        self._rules: list[tuple[bool, bool, re.Pattern[str] | Glob]] = []
        self._out_of_time = out_of_time
        patterns = filter(None, map(_parse, takewhile(lambda _: not out_of_time(), text.split("\n"))))
        for ignores, group in groupby(patterns, key=lambda pattern: pattern.ignores):
            by_name: dict[bool, list[str]] = {False: [], True: []}
            for _, only_folders, anchored, names in group:
                if anchored:
                    glob = [None if name == "**" else re.compile(_translate(name)) for name in names]
                    self._rules.append((ignores, only_folders, glob))
                else:
                    by_name[only_folders].append(_translate(names[0]))
            self._rules += [
                (ignores, only_folders, re.compile("|".join(each[start : start + _JOINED])))
                for only_folders, each in by_name.items()
                for start in range(0, len(each), _JOINED)
                if not out_of_time()
            ]

    def verdict(self, relative: str, is_folder: bool) -> bool | None:
        """Say whether a path with `/` is ignored, or None if no pattern names it. The folders above it do not count."""
        names = relative.split("/")
        for number, (ignores, only_folders, test) in enumerate(reversed(self._rules), 1):
            if number % 16 == 0 and self._out_of_time():
                break
            if only_folders and not is_folder:
                continue
            if isinstance(test, re.Pattern):
                if test.match(names[-1]):
                    return ignores
            elif 0 in left_over(names, test):
                return ignores
        return None

    def covers(self, relative: str) -> bool:
        """Say whether the last pattern that names a path, or a folder above it, ignores it. A folder ends in `/`."""
        *folders, last = relative.removeprefix("/").split("/")
        for ignores, only_folders, test in reversed(self._rules):
            if isinstance(test, re.Pattern):
                if any(map(test.match, folders)):
                    return ignores
                if last and not only_folders and test.match(last):
                    return ignores
            else:
                # `FOLDER/**` leaves nothing in the folder, so it covers the folder too.
                takes_all_inside = None in test[-2:]
                names = folders
                if not only_folders and (last or takes_all_inside):
                    names = [*folders, last]
                is_shallow = not ignores and test[-1] == _ANY_NAME and not takes_all_inside  # As `!FOLDER/*` is.
                if 0 in left_over(names, test if is_shallow else [*test, None]):
                    return ignores
        return False


def is_well_formed(line: str) -> bool:
    """Tell whether a pattern is whole, and has its ranges the right way round. Git passes over any other in silence."""
    if line == "!":
        return False
    if any(re.sub(r"\\.", "", name).endswith("\\") for name in line.split("/")):
        return False
    for piece in _PIECE.finditer(line):
        for first, last in re.findall(r"\\?(.)-\\?(.)", piece[3] or ""):
            if first > last:
                return False
    return True


def read_rules(folder: str, most_bytes: int) -> str:
    """Read the patterns that start in a folder: those of its `.git/info/exclude`, and then of its .gitignore."""
    text = ""
    for name in (os.path.join(".git", "info", "exclude"), ".gitignore"):
        # Git compares bytes, and skips only the mark that starts a UTF-8 file.
        if data := safe_open.read_start(os.path.join(folder, name), most_bytes):
            text += data.decode("utf-8-sig", "surrogateescape") + "\n"
    return text


def left_over(names: Sequence[str], glob: Glob) -> set[int]:
    """Match a glob to the end of a path, and give each count of names that may be left before it."""
    left = {len(names)}
    for part in reversed(glob):
        if part is None:
            left = set(range(max(left) + 1))
        else:
            left = {n - 1 for n in left if n and part.match(names[n - 1])}
        if not left:
            break
    return left


def _parse(line: str) -> _Pattern | None:
    line = line.removesuffix("\r")
    text = line.rstrip(" ")
    if text.endswith("\\") and text != line:  # An escaped space at the end stays.
        text += " "
    body = text.removeprefix("!").removesuffix("/")
    if not body or text.startswith("#") or len(text) > MAX_PATTERN_LENGTH:
        return None
    names = ["**" if re.fullmatch(r"\*{3,}", name) else name for name in _names(body.removeprefix("/"))]
    if len(names) > 1 and names[-1] == "**":  # It means what is inside a folder, and not the folder.
        names.append("*")
    return _Pattern(not text.startswith("!"), text.endswith("/"), "/" in body, names)


def _names(pattern: str) -> list[str]:
    """Split a pattern at each slash that is not in brackets, as that of `[^/]` is."""
    outline = _PIECE.sub(lambda piece: piece[0] if piece[3] is None else "?" * len(piece[0]), pattern)
    slashes = [slash.start() for slash in re.finditer("/", outline)]
    return [pattern[start + 1 : end] for start, end in pairwise([-1, *slashes, len(pattern)])]


def _translate(name: str) -> str:
    return fnmatch.translate(_PIECE.sub(_as_fnmatch, name))


def _literal(character: str) -> str:
    return f"[{character}]" if character in "*?[" else character


def _as_fnmatch(piece: re.Match[str]) -> str:
    if piece[1]:
        return _literal(piece[1])
    if piece[3] is None:  # A bracket that is never closed stands for itself, and so does each one after it.
        return re.sub(r"\\(.)|(\[)", lambda each: _literal(each[1] or each[2]), piece[0])
    members = re.sub(r"\[:(\w+):\]|\\(.)", lambda each: each[2] or _CLASSES.get(each[1], ""), piece[3])
    if members.startswith("!"):  # It was escaped. No name holds a slash.
        members = f"/{members}"
    return f"[!{members}]" if piece[2] else f"[{members}]"
