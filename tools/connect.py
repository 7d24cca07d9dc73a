"""The workbench's part of `setup` and `connect`: what each level of access opens, and taking ChatBridge's place."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from hermesbridge import config, hermes
from hermesbridge.connect import addons, entries, setup
from hermesbridge.connect.plan import ConnectStep, Plan
from hermesbridge.connect.setup import AccessLevel
from hermesbridge.formats import nodes
from hermesbridge.formats.trees import FormatError
from hermesbridge.lib.nested import dig
from hermesbridge.models import Client
from tools.access import roots
from tools.models import Root, RootAccess, RootGrant, WorkbenchSettings
from tools.sandbox import registries

_SWITCHES: dict[AccessLevel, dict[str, object]] = {
    AccessLevel.READ: {"allow_patch": False, "allow_exec": False, "unlisted_commands": "refuse"},
    AccessLevel.EDIT: {"read_only": False, "allow_patch": True, "allow_exec": False, "unlisted_commands": "refuse"},
    AccessLevel.WORK: {"read_only": False, "allow_patch": True, "allow_exec": True, "unlisted_commands": "sandbox"},
}
_BESIDE_A_HIGHER_ROOT: dict[AccessLevel, dict[str, object]] = {
    AccessLevel.READ: {},
    AccessLevel.EDIT: {"read_only": False, "allow_patch": True},
}
_BECOMES = {AccessLevel.READ: "becomes read-only", AccessLevel.EDIT: "is closed to commands"}
_SHUT = {"allow_patch": "No client can change files any more.", "allow_exec": "No client can run commands any more."}

_ALSO_WRITE = ("edit", "write_file", "undo_patch")


def _grant(folder: Path | None, level: AccessLevel | None) -> list[str]:
    said, others = [], []
    if folder and (level or not _is_in_a_root(folder)):
        earlier = roots.matching(str(folder))
        root = roots.approve(str(folder), read_only=level is AccessLevel.READ, no_commands=level is AccessLevel.EDIT)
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
    if level is AccessLevel.WORK:
        wanted = wanted | {"sandbox_hosts": list(dict.fromkeys([*before["sandbox_hosts"], *registries.entries()]))}
    config.change(wanted)
    return said + [sentence for key, sentence in _SHUT.items() if before[key] and wanted.get(key) is False]


def _level_of(root: Root) -> AccessLevel:
    """Give the level that a root has now, by its own terms and the switches."""
    settings = WorkbenchSettings.load()
    if root.read_only:
        return AccessLevel.READ
    if settings.allow_exec and not root.no_commands:
        return AccessLevel.WORK
    if settings.allow_patch or settings.allow_save:
        return AccessLevel.EDIT
    return AccessLevel.READ


def _is_below(one: AccessLevel, other: AccessLevel) -> bool:
    return list(AccessLevel).index(one) < list(AccessLevel).index(other)


def _hold(root: Root, level: AccessLevel) -> list[str]:
    if root.read_only or (root.no_commands and level is AccessLevel.EDIT):
        return []
    root.read_only, root.no_commands = level is AccessLevel.READ, level is AccessLevel.EDIT
    root.save()
    return [f"{root} keeps its level, {level}, so it {_BECOMES[level]}."]


def _is_in_a_root(folder: Path) -> bool:
    # A root that is read-only or turned off counts too: only a level that the owner names may open it.
    return any(folder.resolve().is_relative_to(root.resolved) for root in Root.objects.all())


LEVEL_GRANT = setup.LevelGrant(_grant, lambda: Root.objects.exists())


def _suggest_import(plan: Plan) -> None:
    plan.suggest_import(hermes.home() / "chatbridge.yaml", "ChatBridge's settings and token")


def _keep_writing_excluded(plan: Plan) -> None:
    """ChatBridge edited only by `apply_patch`, so whoever excluded that meant the newer ways to edit too."""
    excluded = dig(plan.filters, "tools", "exclude")
    excluded = [excluded] if isinstance(excluded, str) else excluded
    if isinstance(excluded, list) and "apply_patch" in excluded:
        more = [name for name in _ALSO_WRITE if name not in excluded]
        plan.filters["tools"] = plan.filters["tools"] | {"exclude": [*excluded, *more]}


def _has_the_old_token(entry: Any) -> bool:
    with suppress(OSError, FormatError):
        token = nodes.decode((hermes.home() / "chatbridge.token").read_bytes()).strip()
        return bool(token) and entries.secret_in_url(entry) == token
    return False


def pass_roots(old: Client, new: Client) -> None:
    if access := RootAccess.objects.filter(client=old).first():
        RootAccess.objects.filter(client=new).delete()
        rows: list[RootAccess | RootGrant] = [access, *RootGrant.objects.filter(client=old)]
        for row in rows:
            row.pk, row.client = None, new
            row.save(force_insert=True)


OLD_ADDON = addons.OldAddOn(lambda names, _plugin: "chatbridge" in names, is_entry=_has_the_old_token)


STEPS = [
    ConnectStep("hermes", _suggest_import),
    ConnectStep("hermes", _keep_writing_excluded),
]
