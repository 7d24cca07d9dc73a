"""This module finds what the programs on PATH, and git, need to read."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

_MAX_ENTRIES = 1000
# A folder with one of these is a toolchain and nothing else.
_MARKS = ("pyvenv.cfg", "conda-meta", "go.env", "release", "shims")
# Elsewhere only these are taken, since what holds a `bin` may hold credentials too, as ~/.cargo does.
_PARTS = (
    *("lib", "lib64", "libexec", "include", "share", "etc", "opt", "Cellar"),
    *("versions", "tools", "registry", "git", "pkg"),
)
INSTALLED = (
    *(".pyenv/versions", ".nvm/versions", ".rustup", ".asdf/installs", ".local/share/mise/installs"),
    *(".local/share/fnm/node-versions", ".volta/tools", ".sdkman/candidates", ".rbenv/versions"),
)
"""Version managers keep toolchains in these folders of the home, and a project may link to any of them."""
DOWNLOADED = {
    ".local/share/uv/python": ("[!.]*",),
    ".cache/node/corepack": ("*/*/*",),
    ".cache/ms-playwright": ("[!._]*",),
    ".cache/puppeteer": ("*/*",),
    ".cache/Cypress": ("*",),
}
"""Tools are downloaded to these. A private home links to each entry that matches, so that more can be added."""
PACKAGES = ("go/pkg/mod", ".cargo/registry", ".cargo/git", ".m2/repository")
"""A build can use these caches read-only, unless it has to add to them."""
REWRITTEN = (".cache/pip", ".cache/uv", ".cache/go-build", ".cache/yarn", ".cache/pnpm", ".npm/_cacache")
"""These caches can be read where they are, but their tools fail without one that they can write."""
_GIT_PATH = re.compile(
    r"^[ \t]*(path|excludesfile|attributesfile|hookspath|template(?:dir)?)\s*+=\s*+\"?([^\"#;\n]+)", re.I | re.M
)


def home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def in_the_home() -> list[str]:
    """List the toolchains and package caches that any command may read."""
    top = home()
    paths = (os.path.join(top, name) for name in (*INSTALLED, *DOWNLOADED, *PACKAGES, *REWRITTEN))
    return list(filter(os.path.exists, paths))


def beside(folder: str) -> list[str]:
    """List a folder of programs and the rest of its installation."""
    above, name = os.path.split(folder)
    if name not in ("bin", "sbin", "shims") or (home() + "/").startswith(above.rstrip("/") + "/"):
        return [folder]
    if above == os.path.join(home(), ".local"):  # Its `share` is every application's data.
        return [folder, os.path.join(above, "lib")]
    if any(os.path.exists(os.path.join(above, mark)) for mark in _MARKS):
        return [above]
    parts = [os.path.join(above, part) for part in _PARTS]
    if os.path.exists(os.path.join(folder, "rustup")):
        parts.append(os.environ.get("RUSTUP_HOME") or os.path.join(home(), ".rustup"))
    return [folder, *parts]


def linked_from(folder: str, resolve: Callable[[str], list[str]]) -> set[str]:
    """Find the other `bin` folders that a folder's programs are links into, as a venv's python is.

    `resolve` gives a link's target, or nothing for a link that cannot be trusted.
    """
    found: set[str] = set()
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, _MAX_ENTRIES):
            if entry.is_symlink() and os.path.isfile(entry.path) and os.access(entry.path, os.X_OK):
                found.update(map(os.path.dirname, resolve(entry.path)))
    return {each for each in found if os.path.basename(each) == "bin"}


def in_config_home(name: str) -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), name)


def git_configuration() -> list[str]:
    """List the owner's files of git configuration. The rest of ~/.config/git may hold stored credentials."""
    main = os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig")
    return [main, in_config_home("git/config")]


def named_by_git(configuration: str) -> Iterator[tuple[str, bool]]:
    """Give the files that a configuration names, and whether each is configuration too."""
    with suppress(OSError), open(configuration, encoding="utf-8", errors="surrogateescape") as file:
        for key, value in _GIT_PATH.findall(file.read(256 * 1024)):
            path, is_included = os.path.expanduser(value.strip()), key.lower() == "path"
            if is_included or os.path.isabs(path):
                yield os.path.normpath(os.path.join(os.path.dirname(configuration), path)), is_included
