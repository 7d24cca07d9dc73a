"""What the Hermes installation holds, read from its files: Hermes's own commands write, and some go online."""

import os
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from hermesbridge import hermes
from hermesbridge.formats import documents
from hermesbridge.formats.trees import FormatError


@dataclass(frozen=True)
class Installation:
    packages: Path
    """The site-packages of Hermes's own Python."""

    def version_of(self, package: str) -> str | None:
        return next((found.version for found in metadata.distributions(name=package, path=[str(self.packages)])), None)


@dataclass(frozen=True)
class Plugin:
    folder: Path
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.manifest.get("name") or self.folder.name)


def find() -> Installation | None:
    """None if the `hermes` command is a wrapper that leads somewhere unknown."""
    binary = hermes.binary().resolve()
    with open(binary, "rb") as file:
        interpreter = re.match(rb"#!(/\S+)/bin/python", file.readline(4096))
    prefixes = [binary.parent.parent, hermes.root_home() / "hermes-agent" / "venv"]
    if interpreter:
        prefixes.insert(1, Path(os.fsdecode(interpreter[1])))
    for prefix in prefixes:
        for packages in (*prefix.glob("lib*/python*/*-packages"), prefix / "Lib" / "site-packages"):
            if (found := Installation(packages)).version_of("hermes-agent"):
                return found
    return None


def bundled_plugins() -> list[Plugin]:
    folders = [hermes.root_home() / "hermes-agent" / "plugins"]
    if found := find():
        folders.append(found.packages / "plugins")
    if chosen := os.environ.get("HERMES_BUNDLED_PLUGINS"):
        folders.append(Path(chosen))
    return [plugin for folder in folders for plugin in plugins_in(folder)]


def plugins_in(folder: Path) -> list[Plugin]:
    """As Hermes finds them: directly inside, or inside a category."""
    manifests = sorted([*folder.glob("*/plugin.y*ml"), *folder.glob("*/*/plugin.y*ml")])
    return [Plugin(file.parent, _manifest(file)) for file in manifests]


def _manifest(file: Path) -> dict[str, Any]:
    try:
        return documents.load("plugin.yaml", file.read_bytes())
    except (OSError, FormatError):
        return {}
