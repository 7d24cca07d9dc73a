from django.contrib import admin

from hermesbridge.admin.base import RecordAdmin
from hermesbridge.models import AuditRecord


@admin.register(AuditRecord)
class AuditRecordAdmin(RecordAdmin):
    list_display = ["at", "client", "tool", "subject", "outcome", "duration_ms"]
    list_filter = ["client", "tool", "outcome"]
    search_fields = ["subject"]
