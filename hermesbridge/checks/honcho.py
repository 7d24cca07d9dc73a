"""The Honcho settings that mix people's memories up, or wear the gateway down."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hermesbridge import doctor, hermes
from hermesbridge.formats import documents
from hermesbridge.formats.trees import FormatError, dig


@doctor.check("honcho")
def honcho() -> Iterator[doctor.Finding]:
    users = {
        profile: folder
        for profile, folder in hermes.profiles().items()
        if dig(hermes.config(folder), "memory", "provider") == "honcho"
    }
    if not users:
        yield doctor.ok("No profile keeps its memory in Honcho.")
    for profile, folder in users.items():
        places = (folder / "honcho.json", hermes.root_home() / "honcho.json", Path.home() / ".honcho" / "config.json")
        file = next((place for place in places if place.is_file()), places[0])
        try:
            settings = _for_profile(documents.load("honcho.json", file.read_bytes() if file.exists() else b""), profile)
        except FormatError as error:
            yield doctor.fail(f"{file} cannot be read: {error}.", "Mend it.", name=profile)
            continue
        risks = [] if settings.get("enabled") is False else list(_risks(settings))
        for key, detail, remedy in risks:
            yield doctor.warn(detail, f"In {file}, {remedy}.", name=f"{profile}:{key}")
        if not risks:
            yield doctor.ok(f"{file} has no risky setting.", name=profile)


def _for_profile(tree: dict[str, Any], profile: str) -> dict[str, Any]:
    """A profile's own block wins over the top level."""
    hosts = (
        [str(tree.get("defaultHost") or "hermes")]
        if profile == "default"
        else [f"hermes_{profile}", f"hermes.{profile}"]
    )
    block = next((block for host in hosts if isinstance(block := dig(tree, "hosts", host), dict)), {})
    return tree | {key: value for key, value in block.items() if value not in (None, "")}


def _risks(settings: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    if settings.get("sessionStrategy") != "per-session":
        yield (
            "sessionStrategy",
            "Hermes uploads your memories/USER.md into each empty Honcho session as that user's, a stranger's too.",
            'set "sessionStrategy": "per-session"',
        )
    if (settings.get("writeFrequency") or "async") == "async":
        yield "writeFrequency", "Each API turn leaves a thread behind in the gateway.", 'set "writeFrequency": "turn"'
    if settings.get(pin := "pinUserPeer" if "pinUserPeer" in settings else "pinPeerName"):
        yield pin, "Everyone whom the bridge does not map shares the one pinned peer's memory.", f'remove "{pin}"'
    if settings.get("peerName"):
        yield (
            "peerName",
            f"An API caller with no peer of its own reads and writes the memory of {settings['peerName']}.",
            'remove "peerName", and map the terminal to your peer in the admin',
        )
    aliases = settings.get("userPeerAliases")
    if isinstance(aliases, dict) and (qualified := [alias for alias in aliases if ":" in alias and alias[0] != "@"]):
        yield (
            "userPeerAliases",
            f"The alias {qualified[0]} never matches: Hermes compares bare ids.",
            "remove it, and map that account in the admin",
        )
