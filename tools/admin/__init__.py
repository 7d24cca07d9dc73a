"""The workbench's admin pages."""

from tools.admin import changes, commands, roots, settings

__all__ = ["changes", "commands", "roots", "settings"]
