"""The core's admin pages."""

from hermesbridge.admin import approvals, audit, chats, clients, oauth, settings

__all__ = ["approvals", "audit", "chats", "clients", "oauth", "settings"]
