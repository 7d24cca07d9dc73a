"""The workbench's admin pages."""

from tools.admin import roots, settings

__all__ = ["roots", "settings"]
