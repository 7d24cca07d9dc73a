"""The sidebar, ordered by what an owner does and not by which app a page belongs to."""

from enum import StrEnum


class Section(StrEnum):
    """A heading of the sidebar, in the order shown. An admin class names its own in `section`."""

    ACTIVITY = "Activity"
    ACCESS = "Access"
    SETTINGS = "Settings"
    WORKERS = "Workers"
    KANBAN = "Kanban"
    MEMORY = "Memory"
    MOLECULE = "Molecule"
