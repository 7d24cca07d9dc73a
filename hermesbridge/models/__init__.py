from hermesbridge.models.approvals import Approval
from hermesbridge.models.audit import AuditRecord
from hermesbridge.models.clients import Client, Group
from hermesbridge.models.settings import BridgeSettings, SettingsModel, bridge_settings
from hermesbridge.models.signin import SignInLink

__all__ = [
    "Approval",
    "AuditRecord",
    "BridgeSettings",
    "Client",
    "Group",
    "SettingsModel",
    "SignInLink",
    "bridge_settings",
]
