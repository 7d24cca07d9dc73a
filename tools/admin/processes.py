from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from hermesbridge.admin.base import RecordAdmin
from tools.commands import sessions
from tools.models import Process


class RunningFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("running", "Running")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Process]) -> QuerySet[Process]:
        return queryset.filter(ended_at=None) if self.value() else queryset


@admin.register(Process)
class ProcessAdmin(RecordAdmin):
    list_display = ["id", "started_at", "client_name", "command", "state", "sandboxed"]
    list_filter = [RunningFilter, "client_name"]
    search_fields = ["command"]
    fields = ["command", "workdir", "client_name", "sandboxed", "started_at", "ended_at", "exit_code", "ended_by"]
    actions = ["stop"]

    def state(self, process: Process) -> str:
        if process.ended_at is None:
            return "running"
        return f"ended: {process.ended_by}" if process.ended_by else f"exit code {process.exit_code}"

    @admin.action(description="Stop the selected processes")
    def stop(self, request: HttpRequest, queryset: QuerySet[Process]) -> None:
        stopped = [str(process) for process in queryset.filter(ended_at=None) if sessions.stop(process.pk)]
        self.message_user(request, f"Stopping: {', '.join(stopped)}." if stopped else "None of those is running.")
