"""A Hermes profile's Honcho set-up, read from its files."""

from pathlib import Path
from typing import Any

from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.formats import config_file
from hermesbridge.formats.trees import FormatError
from hermesbridge.hermes import features, installation
from hermesbridge.lib.nested import dig

PER_SESSION = 'set "sessionStrategy": "per-session"'


def is_chosen(profile_home: Path) -> bool:
    return bool(dig(hermes.config(profile_home), "memory", "provider") == "honcho")


def file_of(profile_home: Path) -> Path:
    places = (profile_home / "honcho.json", hermes.root_home() / "honcho.json", Path.home() / ".honcho" / "config.json")
    return next(filter(Path.is_file, places), places[0])


def settings(profile: str, profile_home: Path) -> dict[str, Any]:
    """Read Honcho's settings for a profile. A profile's own block wins over the top level."""
    file = file_of(profile_home)
    try:
        tree = config_file.load("honcho.json", file.read_bytes() if file.exists() else b"")
    except FormatError as error:
        raise BridgeError("hermes_config", f"{file} cannot be read: {error}.", "Fix it.", status=503) from None
    hosts = (
        [str(tree.get("defaultHost") or "hermes")]
        if profile == "default"
        else [f"hermes_{profile}", f"hermes.{profile}"]
    )
    block = next((block for host in hosts if isinstance(block := dig(tree, "hosts", host), dict)), {})
    return tree | {key: value for key, value in block.items() if value not in (None, "")}


def lacks_provider(profile_home: Path) -> bool:
    """Tell whether the provider is certainly nowhere: not bundled, not a plugin of the profile, not a package."""
    try:
        found = installation.find()
    except BridgeError:
        return False
    if found is None or not (found.code / "plugins").is_dir():
        return False
    folders = (found.code / "plugins" / "memory" / "honcho", profile_home / "plugins" / "honcho")
    return not any((folder / "__init__.py").is_file() for folder in folders) and not any(
        package.entry_points.select(group="hermes_agent.memory_providers", name="honcho")
        for package in found.distributions()
    )


def gives_notes_to_strangers(chosen: dict[str, Any]) -> bool:
    """Tell whether Hermes uploads the owner's USER.md into each empty session, as that session's user."""
    if chosen.get("enabled") is False or chosen.get("sessionStrategy") == "per-session":
        return False
    return not features.installed().keeps_notes_from_strangers
