"""Hermes's boards and cards: reading them, choosing one for a project, and following an epic's cards."""
