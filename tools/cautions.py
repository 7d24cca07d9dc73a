"""Why a root or a switch of the workbench has no effect yet."""

import os

from hermesbridge import cautions
from hermesbridge.lib import program
from tools.access import roots
from tools.access.paths import AccessTable, PathAccess
from tools.models import Root, RootAccess, WorkbenchSettings

for _switch in ("allow_patch", "allow_exec", "allow_save"):
    cautions.behind_the_kill_switch(WorkbenchSettings, _switch)


@cautions.about(WorkbenchSettings, "unlisted_commands")
def _commands_are_off(settings: WorkbenchSettings) -> str:
    is_idle = settings.unlisted_commands != "refuse" and not settings.allow_exec
    return "unlisted_commands does nothing while allow_exec is off." if is_idle else ""


@cautions.about(WorkbenchSettings, "allow_exec")
def _no_root_allows_commands(settings: WorkbenchSettings) -> str:
    writable = Root.objects.filter(enabled=True, read_only=False)
    if not settings.allow_exec or not writable or writable.filter(no_commands=False):
        return ""
    return f"Every writable root is closed to commands. `{program.NAME} root add PATH` opens one to them."


@cautions.about(Root, "path", "enabled", "read_only")
def why_shut(root: Root) -> str:
    if not root.enabled:
        return ""
    if not os.path.isdir(root.path):
        return "The folder is missing."
    if (real := os.path.realpath(root.path)) != root.resolved:
        return (
            f"It leads to {real} now, which you never approved, so that stays shut. "
            f"`{program.NAME} root add {program.quote(root.path)}` approves it."
        )
    if PathAccess(None, AccessTable.load()).hides(root.resolved, is_folder=True):
        return "It is shut to clients: it matches protected_patterns, or belongs to the bridge or to Hermes."
    return ""


@cautions.about(RootAccess, "default_root", "all_roots")
def _no_default(_access: RootAccess) -> str:
    return roots.advice_on_defaults()
