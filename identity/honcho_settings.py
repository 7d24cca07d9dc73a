"""A profile's Honcho settings, read as Hermes reads them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hermesbridge import hermes
from hermesbridge.errors import BridgeError


@dataclass(frozen=True)
class HonchoSettings:
    file: Path
    layers: tuple[Any, Any]
    """The profile's own block, which wins, and the top of the file."""

    def get(self, *spellings: str) -> Any:
        values = (hermes.dig(layer, key) for layer in self.layers for key in spellings)
        return next((value for value in values if value not in (None, "")), None)


def of(profile: str, profile_home: Path) -> HonchoSettings:
    places = (profile_home / "honcho.json", hermes.root_home() / "honcho.json", Path.home() / ".honcho" / "config.json")
    if not (file := next(filter(Path.is_file, places), None)):
        return HonchoSettings(places[0], ({}, {}))
    try:
        tree = json.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError) as error:
        cause = f"line {error.lineno}" if isinstance(error, json.JSONDecodeError) else type(error).__name__
        raise BridgeError("hermes_config", f"{file} cannot be read ({cause}). Mend it.") from None
    hosts = [f"hermes_{profile}", f"hermes.{profile}"]
    if profile == "default":
        hosts = [str(hermes.dig(tree, "defaultHost") or "hermes")]
    return HonchoSettings(file, (next(filter(None, (hermes.dig(tree, "hosts", host) for host in hosts)), {}), tree))
