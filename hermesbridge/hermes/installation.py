"""The installed Hermes: its command, its code and its version, in each way that its makers install it.

Files are read first, since `hermes --version` is slow and may go online.
"""

import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from hermesbridge import safe_which
from hermesbridge.errors import BridgeError
from hermesbridge.formats import config_file
from hermesbridge.formats.trees import FormatError
from hermesbridge.hermes.homes import INSTALL, default_home, home, root_home
from hermesbridge.lib import program
from hermesbridge.lib.nested import dig
from hermesbridge.models import bridge_settings

logger = logging.getLogger(__name__)

VERSION_SECONDS = 10
CACHE_SECONDS = 60
_PLACEHOLDER_VERSION = "0.0.0"
_WRAPPER_BYTES = 65_536


def binary() -> Path:
    """Give the absolute path of the `hermes` command."""
    chosen = os.path.expanduser(bridge_settings().hermes_bin)
    name, code = chosen or "hermes", root_home() / "hermes-agent"
    usual = (
        Path.home() / ".local" / "bin",
        root_home() / "bin",
        code / ".hermes" / "bin",
        code / "venv" / "bin",
        code / "venv" / "Scripts",
    )
    # One in a writable root is taken only if there is no other, since Hermes itself may be installed there.
    found = None if os.path.dirname(name) else safe_which.find(name, usual)
    if not found:
        found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, usual)))
    if found:
        return Path(found).absolute()
    raise BridgeError(
        "hermes_not_found",
        f"The Hermes program {chosen or 'hermes'} was not found.",
        f"Install it with {INSTALL}, or name it with `{program.NAME} config set hermes_bin PATH`.",
        status=503,
    )


def child_environment() -> dict[str, str]:
    """Build a Hermes child's environment, without our own variables or any that redirect its imports or boards."""
    dropped = ("HERMESBRIDGE_", "HERMES_KANBAN_", "DJANGO_", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    if boards := os.environ.get("HERMES_KANBAN_HOME"):
        kept["HERMES_KANBAN_HOME"] = boards
    return kept | {"HERMES_HOME": str(home())}


def run(*arguments: str, timeout: float = 60) -> subprocess.CompletedProcess[str]:
    """Run a short Hermes command. Many exit 0 when they fail, so check what it printed or did."""
    try:
        return subprocess.run(
            [binary(), *arguments],
            cwd=home(),
            env=child_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"no answer in {timeout:g} s"
        raise BridgeError(
            "hermes_failed", f"`hermes {arguments[0]}` could not run ({cause}).", "Try it in a terminal.", status=503
        ) from None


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
    real = binary().resolve()
    # An update need not touch the command, so the answer is also only kept for a short while.
    return _find(real, real.stat().st_mtime_ns, root_home(), int(time.monotonic() / CACHE_SECONDS))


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
    for each in (root_home(), default_home()):
        yield from _script_checkout(each / "hermes-agent")
        yield from _python_environment(each / "hermes-agent" / "venv")


def _desktop_bundle(binary: Path) -> Iterator[Installation]:
    for folder in binary.parents[:3]:
        manifest = _json(folder / "manifest.json")
        code = dig(manifest, "repo")
        if isinstance(code, str) and (folder / code).is_dir():
            environment = dig(manifest, "venv")
            packages = _site_packages(folder / environment) if isinstance(environment, str) else None
            yield Installation(folder / code, _stamped_version(folder / code), packages)


def _python_environment(prefix: Path) -> Iterator[Installation]:
    """Look in an environment made by pip, by the install script of 0.19, or for the Docker image.

    The last two lie inside the code.
    """
    packages = _site_packages(prefix)
    if packages is None:
        return
    for package in metadata.distributions(path=[str(packages)]):
        if package.name == "hermes-agent" or package.entry_points.select(group="console_scripts", name="hermes"):
            code = packages if (packages / "hermes_cli").is_dir() else prefix.parent
            version = _stamped_version(code) or _stamped_version(prefix.parent) or _real(package.version)
            yield Installation(code, version, packages)


def _script_checkout(code: Path) -> Iterator[Installation]:
    # Its environment is replaced by each sync, and a file under `installs` names the live one.
    key = hashlib.sha256(os.fsencode(code.resolve())).hexdigest()[:16]
    facts = (_json(home / "installs" / key / "facts.json") for home in (root_home(), code.parent, default_home()))
    environment = next(filter(None, (dig(each, "packages", "venv", "environment") for each in facts)), None)
    version = _stamped_version(code)
    if environment:
        yield Installation(code, version, _site_packages(Path(str(environment))))
    elif version:
        yield Installation(code, version)


@lru_cache(maxsize=4)
def _ask(_binary: Path, _modified: int) -> Installation | None:
    try:
        printed = run("--version", timeout=VERSION_SECONDS).stdout
    except BridgeError as error:
        logger.info("Hermes's version stays unknown. %s", error.cause)
        return None
    if said := re.search(r"^Hermes Agent v(\d[\w.+-]{0,60}).*\nInstall directory: (.+)", printed, re.MULTILINE):
        return Installation(Path(said[2].strip()), _real(said[1]))
    return None


def _site_packages(prefix: Path) -> Path | None:
    return next(filter(Path.is_dir, (*prefix.glob("lib*/python*/*-packages"), prefix / "Lib" / "site-packages")), None)


def _stamped_version(code: Path) -> str:
    return _real(dig(_json(code / "install-stamp.json"), "baseVersion"))


def _real(version: object) -> str:
    if not isinstance(version, str) or version.startswith(_PLACEHOLDER_VERSION):
        return ""
    return version


def _json(file: Path) -> object:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None


def _manifest(file: Path) -> dict[str, Any]:
    try:
        return config_file.load("plugin.yaml", file.read_bytes())
    except (OSError, FormatError):
        return {}
