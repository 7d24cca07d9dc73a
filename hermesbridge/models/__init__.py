from hermesbridge.models.approvals import Approval
from hermesbridge.models.audit import AuditRecord
from hermesbridge.models.chats import ChatMessage, ChatPairing, PairedChat
from hermesbridge.models.clients import Client, Group, SignInLink
from hermesbridge.models.dismissals import Dismissal
from hermesbridge.models.oauth import OAuthGrant
from hermesbridge.models.settings import BridgeSettings, SettingsModel, bridge_settings

__all__ = [
    "Approval",
    "AuditRecord",
    "BridgeSettings",
    "ChatMessage",
    "ChatPairing",
    "Client",
    "Dismissal",
    "Group",
    "OAuthGrant",
    "PairedChat",
    "SettingsModel",
    "SignInLink",
    "bridge_settings",
]
