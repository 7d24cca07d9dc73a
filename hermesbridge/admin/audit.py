from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from hermesbridge.admin.base import RecordAdmin
from hermesbridge.dashboard import registry
from hermesbridge.models import AuditRecord


class RefusalFilter(admin.SimpleListFilter):
    title = parameter_name = "result"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("refused", "Refused or failed")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[AuditRecord]) -> QuerySet[AuditRecord]:
        return queryset.exclude(outcome=AuditRecord.OK) if self.value() else queryset


@admin.register(AuditRecord)
class AuditRecordAdmin(RecordAdmin):
    list_display = ["at", "client", "tool", "short_subject", "result", "took"]
    list_filter = [RefusalFilter, "client", "tool", "outcome"]
    fields = ["at", "client", "tool", "subject", "result", "duration_ms"]
    help_texts = {"result": "ok, or the error code. docs/troubleshooting.md explains each."}
    search_fields = ["subject"]
    search_help_text = "Searches subjects: paths, commands and ids."

    @admin.display(description="subject")
    def short_subject(self, record: AuditRecord) -> str:
        return format_html('<span title="{0}">{0}</span>', record.subject)

    @admin.display(description="ms")
    def took(self, record: AuditRecord) -> int:
        return record.duration_ms

    @admin.display(description="outcome")
    def result(self, record: AuditRecord) -> str:
        if offer := registry.offer_for(record):
            return format_html('{}<br><a class="addlink" href="{}">{}</a>', record.outcome, offer.url, offer.label)
        return record.outcome
