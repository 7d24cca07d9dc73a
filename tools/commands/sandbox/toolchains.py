"""What the programs on PATH, and git, need to read."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

_MAX_ENTRIES = 1000
# A folder with one of these is a toolchain and nothing else.
_MARKS = ("pyvenv.cfg", "conda-meta", "go.env", "release", "shims")
# Elsewhere only these are taken, since what holds a `bin` may hold credentials too, as ~/.cargo does.
_PARTS = (
    *("lib", "lib64", "libexec", "include", "share", "etc", "opt", "Cellar"),
    *("versions", "tools", "registry", "git", "pkg", "config.toml"),
)
_GIT_PATH = re.compile(
    r"^\s*(path|excludesfile|attributesfile|hookspath|template(?:dir)?)\s*=\s*\"?([^\"#;\n]+)", re.I | re.M
)


def beside(folder: str) -> list[str]:
    """A folder of programs, and the rest of its installation."""
    above, name = os.path.split(folder)
    home = os.path.realpath(os.path.expanduser("~"))
    if name not in ("bin", "sbin", "shims") or (home + "/").startswith(above.rstrip("/") + "/"):
        return [folder]
    if above == os.path.join(home, ".local"):  # Its `share` is every application's data.
        return [folder, os.path.join(above, "lib")]
    if any(os.path.exists(os.path.join(above, mark)) for mark in _MARKS):
        return [above]
    parts = [os.path.join(above, part) for part in _PARTS]
    if os.path.exists(os.path.join(folder, "rustup")):
        parts.append(os.environ.get("RUSTUP_HOME") or os.path.join(home, ".rustup"))
    return [folder, *parts]


def linked_from(folder: str) -> set[str]:
    """The other `bin` folders that a folder's programs are links into, as a venv's python is."""
    found = set()
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, _MAX_ENTRIES):
            if entry.is_symlink() and os.path.isfile(entry.path) and os.access(entry.path, os.X_OK):
                found.add(os.path.dirname(os.path.realpath(entry.path)))
    return {each for each in found if os.path.basename(each) == "bin"}


def git_configuration() -> list[str]:
    """Not the whole of ~/.config/git, which may hold stored credentials."""
    folder = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
    main = os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig")
    return [main, *(os.path.join(folder, name) for name in ("config", "ignore", "attributes"))]


def named_by_git(configuration: str) -> Iterator[tuple[str, bool]]:
    """The files that a configuration names, and whether each is configuration too. Git fails if it cannot read one."""
    with suppress(OSError), open(configuration, encoding="utf-8", errors="surrogateescape") as file:
        for key, value in _GIT_PATH.findall(file.read(256 * 1024)):
            path, is_included = os.path.expanduser(value.strip()), key.lower() == "path"
            if is_included or os.path.isabs(path):
                yield os.path.normpath(os.path.join(os.path.dirname(configuration), path)), is_included
