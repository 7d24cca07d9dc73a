"""The core's admin pages."""

__all__ = ["audit", "clients", "settings", "users"]
