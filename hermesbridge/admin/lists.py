"""Lists that cost the same at any size: nothing is counted, sorted or scanned to show a page."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ORDER_VAR, PAGE_VAR, ChangeList
from django.db.models import QuerySet
from django.db.models.functions import Lower
from django.http import HttpRequest
from django.utils.html import format_html

from hermesbridge.lib.text import clip
from hermesbridge.lib.visible import one_line

MAX_NAMED = 10
MAX_CHOICES = 100
MAX_PAGE = 1_000_000


class RecordList(ChangeList):
    """A list that shows the newest first, with links to the pages before and after in place of page numbers."""

    is_uncounted = True

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        self.params.pop(ORDER_VAR, None)
        return super().get_ordering(request, queryset)

    def get_results(self, request: HttpRequest) -> None:
        if not 1 <= self.page_num <= MAX_PAGE:
            raise IncorrectLookupParameters
        skipped = (self.page_num - 1) * self.list_per_page
        rows = list(self.queryset[skipped : skipped + self.list_per_page + 1])
        self.result_list = rows[: self.list_per_page]
        self.result_count = self.full_result_count = len(self.result_list)
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        self.show_admin_actions = bool(rows)
        self.first_row, self.last_row = skipped + 1, skipped + self.result_count
        self.newer_page = self.get_query_string({PAGE_VAR: self.page_num - 1}) if skipped else ""
        self.older_page = self.get_query_string({PAGE_VAR: self.page_num + 1}) if rows[self.list_per_page :] else ""


class ChoiceFilter(admin.ChoicesFieldListFilter):
    """A filter for a column of few, lower-case values, indexed as `Lower(column)`.

    SQLite would choose a plain index on such a column in other queries too, over ones that narrow them far more.
    """

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        chosen = request.GET.get(self.lookup_kwarg)
        return queryset.alias(choice=Lower(self.field_path)).filter(choice=chosen) if chosen else queryset


class IndexedValuesFilter(admin.AllValuesFieldListFilter):
    """A filter that leaps from each value of an indexed column to the next, where SELECT DISTINCT reads every row."""

    def __init__(self, field: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(field, *args, **kwargs)
        column = field.model._default_manager.order_by(field.name).values_list(field.name, flat=True)
        values: Any = []
        value = ""
        while len(values) < MAX_CHOICES and (value := column.filter(**{f"{field.name}__gt": value}).first()):
            values.append(value)
        self.lookup_choices = values


def named(rows: Sequence[object]) -> str:
    """Name the records that a button acted on, for its message."""
    names = ", ".join(one_line(clip(str(row), 120)) for row in rows[:MAX_NAMED])
    return f"{names} and {len(rows) - MAX_NAMED} more" if rows[MAX_NAMED:] else names


def badge(text: str, tone: str = "idle") -> str:
    """Give a state as a cell. The tones are good, held, bad, info and idle."""
    return format_html('<span class="badge {}">{}</span>', tone, text)
