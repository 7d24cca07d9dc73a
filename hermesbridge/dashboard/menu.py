"""The sidebar, ordered by what an owner does and not by which app a page belongs to."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from django.urls import reverse
from django.utils.text import capfirst

from hermesbridge import hooks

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
class MenuLink:
    name: str
    url_name: str
    section: Section
    position: int
    is_in_use: Callable[[], bool] = lambda: True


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
    links = [*map(_link_to, pages), *hooks.menu_links]
    urls = {link: reverse(link.url_name) for link in links}
    current = max((url for url in urls.values() if path.startswith(url)), key=len, default="")

    def entries(members: list[MenuLink]) -> list[MenuEntry]:
        return [MenuEntry(link.name, urls[link], urls[link] == current) for link in members]

    shown, idle = [], []
    for section in Section:
        members = sorted((link for link in links if link.section is section), key=lambda link: link.position)
        if used := [link for link in members if link.is_in_use()]:
            idle += [link for link in members if link not in used]
        shown.append(MenuSection(section, entries(used or members), bool(used)))
    shown.append(MenuSection(FOLDED, entries(idle), is_in_use=False))
    return sorted((group for group in shown if group.entries), key=lambda group: not group.is_in_use)


def _link_to(page: Any) -> MenuLink:
    url_name = f"admin:{page.opts.app_label}_{page.opts.model_name}_changelist"
    return MenuLink(capfirst(page.opts.verbose_name_plural), url_name, page.section, page.position, page.is_in_use)
