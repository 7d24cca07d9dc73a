"""The audit trail's pages."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from hermesbridge import links
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.admin.lists import IndexedValuesFilter
from hermesbridge.dashboard import panel
from hermesbridge.lib import visible
from hermesbridge.lib.text import clip
from hermesbridge.models import AuditRecord
from hermesbridge.templatetags.text_filters import in_words, keeping_its_end, revealed


class RefusalFilter(admin.SimpleListFilter):
    title = parameter_name = "result"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("refused", "Refused or failed")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.refused() if self.value() else queryset


class TimeFilter(admin.SimpleListFilter):
    title, parameter_name = "time", "within"
    SPANS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("hour", "The last hour"), ("day", "The last 24 hours"), ("week", "The last 7 days")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[AuditRecord]) -> QuerySet[AuditRecord]:
        span = self.SPANS.get(self.value() or "")
        return queryset.filter(at__gte=timezone.now() - span) if span else queryset


class OutcomeFilter(IndexedValuesFilter):
    def choices(self, changelist: Any) -> Iterator[Any]:
        return (choice | {"display": in_words(choice["display"])} for choice in super().choices(changelist))


@admin.register(AuditRecord)
class AuditRecordAdmin(RecordAdmin):
    position = 60
    list_display = ["at", "result", "caller", "tool", "short_subject", "took"]
    list_filter = [RefusalFilter, TimeFilter, "client", "tool", ("outcome", OutcomeFilter)]
    fields = ["at", "client", "tool", "whole_subject", "result", "outcome", "reason", "records", "duration_ms"]
    help_texts = {
        "whole_subject": "What it was called on, cut at 1,000 characters.",
        "result": "How it ended, also if that was decided after the call.",
        "outcome": "Its code. docs/troubleshooting.md explains each.",
        "reason": "Why it ended so. A reason is cut where it would quote a file or what was sent.",
        "records": "Its task, change, process or approval, for as long as that is kept.",
    }
    search_fields = ["client", "tool", "outcome", "subject", "detail", "links"]
    search_help_text = "Searches clients, tools, outcomes, paths, commands, reasons and ids."

    def get_ordering(self, request: HttpRequest) -> list[str]:
        """Within a time, the order is that of the time's index, so that no older record is read."""
        return ["-at", "-id"] if TimeFilter.parameter_name in request.GET else ["-id"]

    @admin.display(description="subject")
    def short_subject(self, record: AuditRecord) -> str:
        subject = keeping_its_end(visible.one_line(record.subject))
        if not (record.detail or record.links):
            return subject
        if record.client == AuditRecord.OWNER:
            return format_html('{}<span class="quiet whole">{}</span>', subject, visible.one_line(record.detail))
        below = '{0}{1} <span class="quiet" title="{2}">{2}</span>'
        return format_html(below, subject, _links(record), visible.one_line(record.detail))

    @admin.display(description="subject")
    def whole_subject(self, record: AuditRecord) -> str:
        return revealed(record.subject) or self.get_empty_value_display()

    def reason(self, record: AuditRecord) -> str:
        return revealed(record.detail) or self.get_empty_value_display()

    @admin.display(description="leads to")
    def records(self, record: AuditRecord) -> str:
        return _links(record) or self.get_empty_value_display()

    @admin.display(description="client")
    def caller(self, record: AuditRecord) -> str:
        return format_html('<span class="nowrap" title="{}">{}</span>', record.client, clip(record.client, 20))

    @admin.display(description="ms")
    def took(self, record: AuditRecord) -> int:
        return record.duration_ms

    @admin.display(description="result")
    def result(self, record: AuditRecord) -> str:
        badge = format_html('<span class="badge {}">{}</span>', record.tone, in_words(record.outcome))
        if offer := panel.offer_for(record):
            return format_html('{}<br><a class="nowrap" href="{}">{}</a>', badge, offer.url, offer.label)
        return badge


def _links(record: AuditRecord) -> str:
    pages = (
        (link.url, link.label.capitalize(), f" ({in_words(link.state).lower()})" if link.state else "")
        for link in links.pages_of(record.links)
    )
    return format_html_join(" · ", '<a href="{}">{}</a>{}', pages)
