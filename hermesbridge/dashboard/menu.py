"""The sidebar, ordered by what an owner does and not by which app a page belongs to."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from django.urls import reverse
from django.utils.text import capfirst

FOLDED = "Not in use"


class Section(StrEnum):
    """A heading of the sidebar, in the order shown. An admin class names its own in `section`."""

    ACTIVITY = "Activity"
    ACCESS = "Access"
    SETTINGS = "Settings"
    KANBAN = "Kanban"
    MEMORY = "Memory"
    MOLECULE = "Molecule"


@dataclass(frozen=True)
class MenuEntry:
    name: str
    url: str
    is_current: bool


@dataclass(frozen=True)
class MenuSection:
    name: str
    entries: list[MenuEntry]
    is_in_use: bool

    @property
    def is_open(self) -> bool:
        return self.is_in_use or any(entry.is_current for entry in self.entries)


def groups(pages: list[Any], path: str) -> list[MenuSection]:
    """Sort the admin's pages under their headings. A section is folded if none of its pages is in use."""
    shown, idle = [], []
    for section in Section:
        members = sorted((page for page in pages if page.section is section), key=lambda page: page.position)
        if used := [page for page in members if page.is_in_use()]:
            idle += [page for page in members if page not in used]
        shown.append(MenuSection(section, [_entry(page, path) for page in used or members], bool(used)))
    shown.append(MenuSection(FOLDED, [_entry(page, path) for page in idle], is_in_use=False))
    return sorted((group for group in shown if group.entries), key=lambda group: not group.is_in_use)


def _entry(page: Any, path: str) -> MenuEntry:
    url = reverse(f"admin:{page.opts.app_label}_{page.opts.model_name}_changelist")
    return MenuEntry(capfirst(page.opts.verbose_name_plural), url, path.startswith(url))
