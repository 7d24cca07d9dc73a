from tools.models.changes import Change
from tools.models.commands import RemoteRule, Rule
from tools.models.processes import Process
from tools.models.roots import Root, RootAccess, RootGrant
from tools.models.settings import WorkbenchSettings, workbench_settings

__all__ = [
    "Change",
    "Process",
    "RemoteRule",
    "Root",
    "RootAccess",
    "RootGrant",
    "Rule",
    "WorkbenchSettings",
    "workbench_settings",
]
