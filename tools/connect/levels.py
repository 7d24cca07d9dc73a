"""What each of the three levels of access means for roots and switches."""

from pathlib import Path

from hermesbridge import config
from hermesbridge.connect import levels
from hermesbridge.connect.levels import Level
from tools.access import roots
from tools.models import Root, WorkbenchSettings

_SWITCHES: dict[Level, dict[str, object]] = {
    Level.READ: {"allow_patch": False, "allow_exec": False, "unlisted_commands": "refuse"},
    Level.EDIT: {"read_only": False, "allow_patch": True, "allow_exec": False, "unlisted_commands": "refuse"},
    Level.WORK: {"read_only": False, "allow_patch": True, "allow_exec": True, "unlisted_commands": "sandbox"},
}
_BESIDE_A_HIGHER_ROOT: dict[Level, dict[str, object]] = {
    Level.READ: {},
    Level.EDIT: {"read_only": False, "allow_patch": True},
}
_BECOMES = {Level.READ: "becomes read-only", Level.EDIT: "is closed to commands"}
_SHUT = {"allow_patch": "No client can change files any more.", "allow_exec": "No client can run commands any more."}


def _grant(folder: Path | None, level: Level | None) -> list[str]:
    said, others = [], []
    if folder and (level or not _is_in_a_root(folder)):
        earlier = roots.matching(str(folder))
        root = roots.approve(str(folder), read_only=level is Level.READ, no_commands=level is Level.EDIT)
        others = list(Root.objects.exclude(pk=root.pk))
        if earlier and level and _is_below(level, _level_of(earlier)):
            said.append(f"{earlier} {_BECOMES[level]}.")
        if advice := roots.advice_on_remote_clients(root):
            said.append(advice)
    if level is None:
        return said
    # The switches hold for every root. So those that are lower are held where they are, and none is brought down.
    for other in others:
        if _is_below(_level_of(other), level):
            said += _hold(other, _level_of(other))
    before, wanted = config.show(), _SWITCHES[level]
    if any(other.enabled and _is_below(level, _level_of(other)) for other in others):
        wanted = _BESIDE_A_HIGHER_ROOT[level]
    config.change(wanted)
    return said + [sentence for key, sentence in _SHUT.items() if before[key] and wanted.get(key) is False]


def _level_of(root: Root) -> Level:
    """Give the level that a root has now, by its own terms and the switches."""
    settings = WorkbenchSettings.load()
    if settings.allow_exec and not (root.read_only or root.no_commands):
        return Level.WORK
    if (settings.allow_patch or settings.allow_save) and not root.read_only:
        return Level.EDIT
    return Level.READ


def _is_below(one: Level, other: Level) -> bool:
    return list(Level).index(one) < list(Level).index(other)


def _hold(root: Root, level: Level) -> list[str]:
    if root.read_only or (root.no_commands and level is Level.EDIT):
        return []
    root.read_only, root.no_commands = level is Level.READ, level is Level.EDIT
    root.save()
    return [f"{root} keeps its level, {level}, so it {_BECOMES[level]}."]


def _is_in_a_root(folder: Path) -> bool:
    # A root that is read-only or turned off counts too: only a level that the owner names may open it.
    return any(folder.resolve().is_relative_to(root.resolved) for root in Root.objects.all())


levels.parts.add(levels.Part(_grant, lambda: Root.objects.exists()))
