"""The workbench's admin pages."""

from tools.admin import changes, processes, roots, rules, settings

__all__ = ["changes", "processes", "roots", "rules", "settings"]
