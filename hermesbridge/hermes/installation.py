"""Where Hermes's code is and which version it is, in each way that its makers install it.

Files are read first, since `hermes --version` is slow and may go online.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from hermesbridge.errors import BridgeError
from hermesbridge.formats import documents
from hermesbridge.formats.trees import FormatError
from hermesbridge.hermes import command
from hermesbridge.hermes.homes import default_home, root_home
from hermesbridge.lib.nested import dig

VERSION_SECONDS = 10
CACHE_SECONDS = 60
_PLACEHOLDER_VERSION = "0.0.0"
_WRAPPER_BYTES = 65_536


@dataclass(frozen=True)
class Installation:
    code: Path
    """The folder that holds its bundled `plugins`."""
    version: str
    """Its version, or nothing if that is unknown."""
    packages: Path | None = None
    """The site-packages of Hermes's own Python, if known."""

    def distributions(self) -> list[metadata.Distribution]:
        return list(metadata.distributions(path=[str(self.packages)])) if self.packages else []

    def lacks(self, package: str) -> bool:
        """Tell whether the package is certainly not installed."""
        return bool(self.packages) and not any(metadata.distributions(name=package, path=[str(self.packages)]))


@dataclass(frozen=True)
class Plugin:
    folder: Path
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.manifest.get("name") or self.folder.name)


def find() -> Installation | None:
    """Find the installation, or None if the `hermes` command leads somewhere unknown.

    Raises a BridgeError if there is no such command.
    """
    binary = command.binary().resolve()
    # An update need not touch the command, so the answer is also only kept for a short while.
    return _find(binary, binary.stat().st_mtime_ns, root_home(), int(time.monotonic() / CACHE_SECONDS))


@lru_cache(maxsize=1)
def _find(binary: Path, modified: int, _home: Path, _period: int) -> Installation | None:
    found = next(_layouts(binary), None)
    if found and found.version:
        return found
    if said := _ask(binary, modified):
        return Installation(said.code, said.version, found.packages if found else None)
    return found


def bundled_plugins() -> list[Plugin]:
    found = find()
    folders = [(found.code if found else root_home() / "hermes-agent") / "plugins"]
    if chosen := os.environ.get("HERMES_BUNDLED_PLUGINS"):
        folders.append(Path(chosen))
    return [plugin for folder in folders for plugin in plugins_in(folder)]


def plugins_in(folder: Path) -> list[Plugin]:
    """List a folder's plugins as Hermes finds them: directly inside, or inside a category."""
    manifests = sorted([*folder.glob("*/plugin.y*ml"), *folder.glob("*/*/plugin.y*ml")])
    return [Plugin(file.parent, _manifest(file)) for file in manifests]


def _layouts(binary: Path) -> Iterator[Installation]:
    # What the command itself points to comes before the usual places, where an older install may be left.
    with open(binary, "rb") as file:
        wrapper = file.read(_WRAPPER_BYTES).decode(errors="replace")
    if nix := re.search(r"""HERMES_INSTALL_ROOT=["']?(/[^"'\s]+)""", wrapper):
        root = Path(nix[1])
        yield Installation(root, _stamped_version(root))
    yield from _desktop_bundle(binary)
    yield from _python_environment(binary.parent.parent)
    if interpreter := re.match(r"#!(/\S+)/bin/python", wrapper):
        yield from _python_environment(Path(interpreter[1]))
    if launcher := re.search(r"""["'](/[^"'\n]+)/\.hermes/bin/hermes""", wrapper):
        yield from _script_checkout(Path(launcher[1]))
    for home in (root_home(), default_home()):
        yield from _script_checkout(home / "hermes-agent")
        yield from _python_environment(home / "hermes-agent" / "venv")


def _desktop_bundle(binary: Path) -> Iterator[Installation]:
    for folder in binary.parents[:3]:
        manifest = _json(folder / "manifest.json")
        if isinstance(code := dig(manifest, "repo"), str) and (folder / code).is_dir():
            environment = dig(manifest, "venv")
            packages = _site_packages(folder / environment) if isinstance(environment, str) else None
            yield Installation(folder / code, _stamped_version(folder / code), packages)


def _python_environment(prefix: Path) -> Iterator[Installation]:
    """Look in an environment made by pip, by the install script of 0.19, or for the Docker image.

    The last two lie inside the code.
    """
    packages = _site_packages(prefix)
    for package in metadata.distributions(path=[str(packages)]) if packages else ():
        if package.name == "hermes-agent" or package.entry_points.select(group="console_scripts", name="hermes"):
            code = packages if packages and (packages / "hermes_cli").is_dir() else prefix.parent
            version = _stamped_version(code) or _stamped_version(prefix.parent) or _real(package.version)
            yield Installation(code, version, packages)


def _script_checkout(code: Path) -> Iterator[Installation]:
    # Its environment is replaced by each sync, and a file under `installs` names the live one.
    key = hashlib.sha256(os.fsencode(code.resolve())).hexdigest()[:16]
    facts = (_json(home / "installs" / key / "facts.json") for home in (root_home(), code.parent, default_home()))
    environment = next(filter(None, (dig(each, "packages", "venv", "environment") for each in facts)), None)
    if (version := _stamped_version(code)) or environment:
        yield Installation(code, version, _site_packages(Path(str(environment))) if environment else None)


@lru_cache(maxsize=4)
def _ask(_binary: Path, _modified: int) -> Installation | None:
    with suppress(BridgeError):
        printed = command.run("--version", timeout=VERSION_SECONDS).stdout
        if said := re.search(r"^Hermes Agent v(\d[\w.+-]{0,60}).*\nInstall directory: (.+)", printed, re.MULTILINE):
            return Installation(Path(said[2].strip()), _real(said[1]))
    return None


def _site_packages(prefix: Path) -> Path | None:
    return next(filter(Path.is_dir, (*prefix.glob("lib*/python*/*-packages"), prefix / "Lib" / "site-packages")), None)


def _stamped_version(code: Path) -> str:
    return _real(dig(_json(code / "install-stamp.json"), "baseVersion"))


def _real(version: object) -> str:
    return version if isinstance(version, str) and not version.startswith(_PLACEHOLDER_VERSION) else ""


def _json(file: Path) -> object:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None


def _manifest(file: Path) -> dict[str, Any]:
    try:
        return documents.load("plugin.yaml", file.read_bytes())
    except (OSError, FormatError):
        return {}
