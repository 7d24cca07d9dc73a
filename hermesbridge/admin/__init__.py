"""The core's admin pages."""

from hermesbridge.admin import approvals, audit, clients, oauth, settings

__all__ = ["approvals", "audit", "clients", "oauth", "settings"]
