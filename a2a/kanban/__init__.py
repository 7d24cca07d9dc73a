"""Epics and Hermes's kanban: submitting an epic to the lead, choosing its board, and reading boards and cards."""
