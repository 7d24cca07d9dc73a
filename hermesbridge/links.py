"""From an id in a reply to its record's page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db.models import Model
from django.urls import reverse
from django.utils.html import format_html

from hermesbridge import hooks

Ids = dict[str, str | int]
"""The ids of records, by their names in a reply."""


@dataclass(frozen=True)
class IdField:
    """A field of replies that names a record of `model` by its `column`."""

    name: str
    model: type[Model]
    column: str = "pk"
    state_column: str = ""
    """Where the record says how it stands, for work that goes on after its call."""


class PageLink(NamedTuple):
    label: str
    url: str
    state: str = ""


def ids_in(reply: Mapping[str, Any]) -> Ids:
    return {field.name: reply[field.name] for field in hooks.id_fields if isinstance(reply.get(field.name), str | int)}


def pages_of(ids: Ids | None) -> list[PageLink]:
    """Link to those of the records that exist."""
    found = []
    for field in hooks.id_fields:
        if ids and field.name in ids:
            rows, meta = field.model._default_manager.filter(**{field.column: ids[field.name]}), field.model._meta
            for pk, state in rows.order_by().values_list("pk", field.state_column or "pk"):
                url = reverse(f"admin:{meta.app_label}_{meta.model_name}_change", args=[pk])
                found.append(PageLink(str(meta.verbose_name), url, state if field.state_column else ""))
    return found


def to_task(task_id: str) -> str:
    """Give a task's id as HTML, with a link to its page while it has one."""
    pages = pages_of({"bridge_task_id": task_id})
    if not pages:
        return task_id or "-"
    return format_html('<a href="{}">{}</a>', pages[0].url, task_id)
