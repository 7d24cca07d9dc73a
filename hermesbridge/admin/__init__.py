"""The core's admin pages."""

from hermesbridge.admin import audit, clients, settings, users

__all__ = ["audit", "clients", "settings", "users"]
