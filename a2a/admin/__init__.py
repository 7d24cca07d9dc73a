"""The admin pages for delegation."""

from a2a.admin import conversations, kanban, settings, tasks, workers

__all__ = ["conversations", "kanban", "settings", "tasks", "workers"]
