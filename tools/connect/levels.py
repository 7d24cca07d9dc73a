"""What each of the three levels of access means for roots and switches."""

from pathlib import Path

from hermesbridge import config
from hermesbridge.connect import levels
from hermesbridge.connect.levels import Level
from tools.access import roots
from tools.models import Root

_SWITCHES: dict[Level, dict[str, object]] = {
    Level.READ: {"allow_patch": False, "allow_exec": False, "unlisted_commands": "refuse"},
    Level.EDIT: {"read_only": False, "allow_patch": True, "allow_exec": False, "unlisted_commands": "refuse"},
    Level.WORK: {"read_only": False, "allow_patch": True, "allow_exec": True, "unlisted_commands": "sandbox"},
}
_SHUT = {"allow_patch": "No client can change files any more.", "allow_exec": "No client can run commands any more."}


def _grant(folder: Path | None, level: Level | None) -> list[str]:
    shut = []
    if folder and (level or not _is_in_a_root(folder)):
        earlier = roots.matching(str(folder))
        roots.approve(str(folder), read_only=level is Level.READ)
        if earlier and not earlier.read_only and level is Level.READ:
            shut.append(f"{earlier} becomes read-only.")
    # The switches hold for every root, so a folder that is only to be read leaves them to the writable ones.
    if level is None or (
        folder and level is Level.READ and Root.objects.filter(enabled=True, read_only=False).exists()
    ):
        return shut
    before, wanted = config.show(), _SWITCHES[level]
    config.change(wanted)
    return shut + [sentence for key, sentence in _SHUT.items() if before[key] and not wanted[key]]


def _is_in_a_root(folder: Path) -> bool:
    # A root that is read-only or turned off counts too: only a level that the owner names may open it.
    return any(folder.resolve().is_relative_to(root.resolved) for root in Root.objects.all())


levels.parts.add(levels.Part(_grant, lambda: Root.objects.exists()))
