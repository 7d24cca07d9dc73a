"""The admin pages for delegation."""

from a2a.admin import kanban, settings, workers

__all__ = ["kanban", "settings", "workers"]
