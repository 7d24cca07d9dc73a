"""Git obeys some files of a repository, and runs others. This module finds them, without running git."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from tools.fs import safe_open
from tools.fs.links import links_on_the_way
from tools.fs.paths import MAX_PATH_LENGTH

MAX_BYTES = 1024 * 1024
_MAX_INCLUDES = 50
_MAX_REPEATS = 10
"""Of a setting that one file repeats, only the last few are followed. Git obeys the very last."""

_HEADER = re.compile(r'[ \t]*\[([A-Za-z0-9.-]{1,255})(?: "([^"\\\n\0]*)")?\]')
_SETTING = re.compile(r"[ \t]*([A-Za-z][A-Za-z0-9-]*)[ \t]*+(?:=[ \t]*+([^\n\0]*+)|[ \t\r]*+)")
_BLANK = re.compile(r"[ \t\r]*([#;][^\n]*)?")
_INCLUDES = ("include.path", "includeif.*.path")
_NAMES_A_PROGRAM = re.compile(
    r"hook\.\*\.command|filter\.\*\.(clean|smudge|process)|diff\.(external|\*\.command|\*\.textconv)|merge\.\*\.driver"
    r"|(diff|merge)tool\.\*\.(cmd|path)|core\.(editor|pager|sshcommand|askpass|gitproxy|fsmonitor)|sequence\.editor"
    r"|credential\.(\*\.)?helper|gpg\.(\*\.)?(program|defaultkeycommand)|interactive\.difffilter|pager\..*"
    r"|trailer\.\*\.(cmd|command)"
)
_WORD = re.compile(r"""'[^']+'|[^\s"'\\;&|<>()!=`]+""")


class Kind(Enum):
    CONFIG = auto()
    HOOKS = auto()
    """This is a folder of hooks."""
    OTHER = auto()
    """This is a hook, a `commondir`, or a link on the way to any of these."""


class Setting(NamedTuple):
    header: str
    name: str
    """It is `section.key` in lower case, with `*` for any subsection. It is empty for a line that is not understood."""
    value: str
    line: str


def read(real: str) -> bytes:
    """Read the start of a regular file, following no link. Anything else is empty."""
    with suppress(OSError), safe_open.open_file(real) as file:
        return file.read(MAX_BYTES)
    return b""


def settings(data: bytes) -> Iterator[Setting]:
    """Read a file of configuration. A line that git might read another way is not understood."""
    header = section = ""
    for line in re.split(r"(?<!\\)(?<!\\\r)\n", os.fsdecode(data)):
        if opened := _HEADER.match(line):
            header, line = opened[0].strip(), line[opened.end() :]
            section = opened[1].lower() + ".*" * (opened[2] is not None)
        elif line.lstrip().startswith("["):
            header, section = line, "?"
        if found := _SETTING.fullmatch(line):
            value = "true" if found[2] is None else found[2].rstrip(" \t\r")
            yield Setting(header, f"{section}.{found[1].lower()}", value, line)
        elif not _BLANK.fullmatch(line):
            yield Setting(header, "", "", line)


def path_in(value: str, start: str) -> str:
    """Give the path that a setting's value names."""
    text = re.match(r'(?:"[^"]*"|[^"#;])*', value)
    path = text[0].strip().replace('"', "")[:MAX_PATH_LENGTH] if text else ""  # Git could not open a longer one.
    return os.path.join(start, os.path.expanduser(path)).rstrip("/")


def named_in(file: str, prefix: str = "") -> str | None:
    """Give the real path that a `.git`, `commondir` or `gitdir` file leads to."""
    text = os.fsdecode(read(file)).rstrip("\r\n")
    if not text or "\0" in text or not text.startswith(prefix):
        return None
    return os.path.realpath(os.path.join(os.path.dirname(file), text.removeprefix(prefix)))


def is_git_folder(folder: str, exists: Callable[[str], bool] = os.path.lexists) -> bool:
    """Tell whether git would take a folder for a repository's own, whatever its name."""

    def has(name: str) -> bool:
        return exists(os.path.join(folder, name))

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def controls(git_folder: str) -> Iterator[tuple[str, Kind]]:
    """Give each path whose content decides what git runs for a repository, whether or not it exists.

    Each is read only after it has been given, so that the caller can put it right first.
    """
    yield os.path.join(git_folder, "commondir"), Kind.OTHER
    top = os.path.dirname(git_folder) if os.path.basename(git_folder) == ".git" else git_folder
    files = _configuration(git_folder)
    folders, programs = [os.path.join(git_folder, "hooks")], []
    for file in islice(files, _MAX_INCLUDES):  # The list grows meanwhile.
        yield from _way_to(file, Kind.CONFIG)
        hooks, monitors = [], []
        for setting in settings(read(os.path.realpath(file))):
            if setting.name in _INCLUDES:
                files.append(path_in(setting.value, os.path.dirname(file)))
            elif setting.name == "core.hookspath":
                hooks.append(setting.value)
            elif setting.name == "core.fsmonitor" and "/" in setting.value:
                monitors.append(setting.value)
        folders += [path_in(value, top) for value in hooks[-_MAX_REPEATS:]]
        programs += [path_in(value, top) for value in monitors[-_MAX_REPEATS:]]
    for folder in folders:
        # Hooks that lie in the top folder itself cannot be told from the project's files.
        if os.path.realpath(folder) != top:
            yield from _way_to(folder, Kind.HOOKS)
            with suppress(OSError):
                programs += [os.path.join(folder, name) for name in os.listdir(folder) if not name.endswith(".sample")]
    for program in programs:
        yield from _way_to(program, Kind.OTHER)


def programs(top: str) -> Iterator[str]:
    """Give the real path of each file that git's configuration names in a command line, for the repository here."""
    git_folder = os.path.join(top, ".git")
    git_folder = named_in(git_folder, "gitdir: ") or git_folder
    files = _configuration(named_in(os.path.join(git_folder, "commondir")) or git_folder)
    files.append(os.path.join(git_folder, "config.worktree"))
    for file in islice(files, _MAX_INCLUDES):  # The list grows meanwhile.
        for setting in settings(read(os.path.realpath(file))):
            if setting.name in _INCLUDES:
                files.append(path_in(setting.value, os.path.dirname(file)))
            elif _NAMES_A_PROGRAM.fullmatch(setting.name):
                yield from _files_in(setting.value, top)


def _files_in(line: str, top: str) -> Iterator[str]:
    """Give the words of a command line that are files, or look like a script that is still to be made."""
    line = re.sub(r"\$\(git rev-parse --show-toplevel\)(\\\")?|\$\{?PWD\}?", ".", line[:MAX_PATH_LENGTH])
    for word in _WORD.findall(line):
        path = os.path.join(top, os.path.expanduser(word.strip("'")))
        if os.path.isfile(path) or (re.search(r"/|\w\.[a-z]{1,4}$", word) and not os.path.lexists(path)):
            yield os.path.realpath(path)


def _configuration(git_folder: str) -> list[str]:
    """List the files of configuration that git starts from."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [
        os.path.join(git_folder, "config"),
        os.path.join(git_folder, "config.worktree"),
        os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"),
        os.path.join(config_home, "git", "config"),
    ]


def _way_to(path: str, kind: Kind) -> Iterator[tuple[str, Kind]]:
    given: set[str] = set()
    while link := next((each for each in links_on_the_way(path) if each not in given), None):
        given.add(link)
        yield link, Kind.OTHER
    yield os.path.realpath(path), kind
