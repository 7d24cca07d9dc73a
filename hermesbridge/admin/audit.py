"""The audit trail's pages."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join

from hermesbridge import links
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.dashboard import panel
from hermesbridge.lib import visible
from hermesbridge.lib.text import clip
from hermesbridge.models import AuditRecord
from hermesbridge.templatetags.text_filters import keeping_its_end, revealed


class RefusalFilter(admin.SimpleListFilter):
    title = parameter_name = "result"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("refused", "Refused or failed")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[AuditRecord]) -> QuerySet[AuditRecord]:
        return queryset.exclude(outcome=AuditRecord.OK) if self.value() else queryset


@admin.register(AuditRecord)
class AuditRecordAdmin(RecordAdmin):
    position = 60
    list_display = ["at", "result", "caller", "tool", "short_subject", "took"]
    list_filter = [RefusalFilter, "client", "tool", "outcome"]
    fields = ["at", "client", "tool", "whole_subject", "result", "reason", "records", "duration_ms"]
    help_texts = {
        "whole_subject": "What it was called on, cut at 1,000 characters.",
        "result": "What the client was told: ok, partly_refused, or a code from docs/troubleshooting.md.",
        "reason": "Why it ended so. A reason is cut where it would quote a file or what was sent.",
        "records": "Its task, change, process or approval, for as long as that is kept.",
    }
    search_fields = ["subject", "detail"]
    search_help_text = "Searches subjects and reasons: paths, commands and ids."

    @admin.display(description="subject")
    def short_subject(self, record: AuditRecord) -> str:
        subject = keeping_its_end(visible.one_line(record.subject))
        if not (record.detail or record.links):
            return subject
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

    @admin.display(description="outcome")
    def result(self, record: AuditRecord) -> str:
        if offer := panel.offer_for(record):
            return format_html(
                '<span class="refused">{}</span><br><a class="addlink" href="{}">{}</a>',
                record.outcome,
                offer.url,
                offer.label,
            )
        return (
            record.outcome
            if record.outcome == record.OK
            else format_html('<span class="refused">{}</span>', record.outcome)
        )


def _links(record: AuditRecord) -> str:
    pages = ((link.url, link.label.capitalize()) for link in links.pages_of(record.links))
    return format_html_join(" · ", '<a href="{}">{}</a>', pages)
