"""Git's configuration: reading it, and finding the files that it makes git obey or run."""

import os
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from tools.fs import safe_open
from tools.fs.paths import MAX_PATH_LENGTH, is_inside, links_on_the_way
from tools.git import repository

MAX_BYTES = 8 * 1024 * 1024
"""This much of a file of configuration is read."""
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


class ControlKind(Enum):
    CONFIG = auto()
    HOOKS = auto()
    """A folder of hooks."""
    OTHER = auto()
    """A hook, a `commondir`, or a link on the way to any of these."""


class GitSetting(NamedTuple):
    header: str
    name: str
    """`section.key` in lower case, with `*` for any subsection. Empty for a line that is not understood."""
    value: str
    line: str


def settings(data: bytes) -> Iterator[GitSetting]:
    """Read a file of configuration. A line that git might read another way is not understood."""
    return (setting for _, setting in _lines(data) if setting)


def without(data: bytes, unwanted: Container[GitSetting]) -> bytes:
    """Take settings out of a file of configuration, and leave all else as it is."""
    kept = []
    for line, setting in _lines(data):
        if setting is None or setting not in unwanted:
            kept.append(line)
        elif header := line.removesuffix(setting.line):
            kept.append(header)
    return os.fsencode("\n".join(kept))


def with_added(data: bytes, added: Iterable[GitSetting]) -> bytes:
    """Add settings at the end of a file of configuration."""
    more = os.fsencode("".join(f"{setting.header}\n{setting.line}\n" for setting in added))
    if more and not data.endswith(b"\n"):
        return data + b"\n" + more
    return data + more


def _lines(data: bytes) -> Iterator[tuple[str, GitSetting | None]]:
    header = section = ""
    for whole in re.split(r"(?<!\\)(?<!\\\r)\n", os.fsdecode(data)):
        line = whole
        if opened := _HEADER.match(line):
            header, line = opened[0].strip(), line[opened.end() :]
            section = opened[1].lower()
            if opened[2] is not None:
                section += ".*"
        elif line.lstrip().startswith("["):
            header, section = line, "?"
        if found := _SETTING.fullmatch(line):
            value = "true" if found[2] is None else found[2].rstrip(" \t\r")
            yield whole, GitSetting(header, f"{section}.{found[1].lower()}", value, line)
        elif _BLANK.fullmatch(line):
            yield whole, None
        else:
            yield whole, GitSetting(header, "", "", line)


def path_in(value: str, start: str) -> str:
    """Give the path that a setting's value names."""
    text = re.match(r'(?:"[^"]*"|[^"#;])*', value)
    path = text[0].strip().replace('"', "")[:MAX_PATH_LENGTH] if text else ""  # Git could not open a longer one.
    return os.path.join(start, os.path.expanduser(path)).rstrip("/")


def controls(git_folder: str) -> Iterator[tuple[str, ControlKind]]:
    """Give each path whose content decides what git runs for a repository, whether or not it exists.

    Each is read only after it has been given, so that the caller can put it right first.
    """
    yield os.path.join(git_folder, "commondir"), ControlKind.OTHER
    top = os.path.dirname(git_folder) if os.path.basename(git_folder) == ".git" else git_folder
    folders = [os.path.join(git_folder, "hooks")]
    programs = []
    for file, its_settings in _with_includes(_first_files(git_folder)):
        yield from _way_to(file, ControlKind.CONFIG)
        hooks, monitors = [], []
        for setting in its_settings:
            if setting.name == "core.hookspath":
                hooks.append(setting.value)
            elif setting.name == "core.fsmonitor" and "/" in setting.value:
                monitors.append(setting.value)
        folders += [path_in(value, top) for value in hooks[-_MAX_REPEATS:]]
        programs += [path_in(value, top) for value in monitors[-_MAX_REPEATS:]]
    for folder in folders:
        # Hooks that lie in the top folder itself cannot be told from the project's files.
        if os.path.realpath(folder) != top:
            yield from _way_to(folder, ControlKind.HOOKS)
            with suppress(OSError):
                programs += [os.path.join(folder, name) for name in os.listdir(folder) if not name.endswith(".sample")]
    for program in programs:
        yield from _way_to(program, ControlKind.OTHER)


def programs(top: str) -> Iterator[str]:
    """Give the real path of each file that a repository's configuration names in a command line, and of its hooks."""
    git_folder = repository.git_folder(top)
    files = [*_first_files(repository.common_folder(git_folder)), os.path.join(git_folder, "config.worktree")]
    for _, its_settings in _with_includes(files):
        for setting in its_settings:
            if _NAMES_A_PROGRAM.fullmatch(setting.name):
                yield from _files_in(setting.value, top)
            elif setting.name == "core.hookspath":
                folder = os.path.realpath(path_in(setting.value, top))
                if not is_inside(top, folder) and not repository.dot_git_of(folder):
                    yield folder


def _with_includes(files: list[str]) -> Iterator[tuple[str, Iterator[GitSetting]]]:
    """Give these files of configuration and those that they include, each with its other settings.

    A file is read only when its settings are asked for, and the caller must take them all.
    """

    def settings_in(file: str) -> Iterator[GitSetting]:
        for setting in settings(safe_open.read_start(os.path.realpath(file), MAX_BYTES)):
            if setting.name in _INCLUDES:
                files.append(path_in(setting.value, os.path.dirname(file)))
            else:
                yield setting

    for file in islice(files, _MAX_INCLUDES):  # The list grows meanwhile.
        yield file, settings_in(file)


def _files_in(line: str, top: str) -> Iterator[str]:
    """Give the words of a command line that are files, or look like a script that is still to be made."""
    line = re.sub(r"\$\(git rev-parse --show-toplevel\)(\\\")?|\$\{?PWD\}?", ".", line[:MAX_PATH_LENGTH])
    for word in _WORD.findall(line):
        path = os.path.join(top, os.path.expanduser(word.strip("'")))
        is_future_script = re.search(r"/|\w\.[a-z]{1,4}$", word) and not os.path.lexists(path)
        if is_future_script or os.path.isfile(path):
            yield os.path.realpath(path)


def _first_files(git_folder: str) -> list[str]:
    """List the files of configuration that git starts from."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [
        os.path.join(git_folder, "config"),
        os.path.join(git_folder, "config.worktree"),
        os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"),
        os.path.join(config_home, "git", "config"),
    ]


def _way_to(path: str, kind: ControlKind) -> Iterator[tuple[str, ControlKind]]:
    given: set[str] = set()
    while True:  # The caller may put a link right, so the way is walked anew after each.
        ahead = [link for link in links_on_the_way(path) if link not in given]
        if not ahead:
            break
        given.add(ahead[0])
        yield ahead[0], ControlKind.OTHER
    yield os.path.realpath(path), kind
