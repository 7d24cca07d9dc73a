"""Commands that run or have run, with their output while it is in memory."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import URLPattern, path
from django.utils.html import format_html

from hermesbridge import links
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.admin.lists import named
from hermesbridge.lib.text import clip
from hermesbridge.templatetags.text_filters import keeping_its_end
from tools.commands import owner_output, sessions
from tools.models import Change, Process
from tools.models.changes import Cause


class RunningFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("running", "Running")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Process]) -> QuerySet[Process]:
        return queryset.filter(ended_at=None) if self.value() else queryset


@admin.register(Process)
class ProcessAdmin(RecordAdmin):
    position = 30
    list_display = ["short_command", "shown_state", "client_name", "started_at", "sandboxed"]
    list_filter = [RunningFilter, "client_name"]
    search_fields = ["command", "=task_id"]
    fields = ["workdir", "client_name", "part_of", "sandboxed", "started_at", "ended_at", "exit_code"]
    help_texts = {"part_of": "The task for which Hermes ran it, if any."}
    actions = ["stop"]

    def get_urls(self) -> list[URLPattern]:
        return [path("output/", owner_output.view), *super().get_urls()]

    def is_live(self, process: Process) -> bool:
        return process.ended_at is None

    def buttons(self, process: Process) -> dict[str, str]:
        return {"stop": "Stop this process"} if self.is_live(process) else {}

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        process: Process = context["original"]
        context |= {"title": str(process), "subtitle": None, "not_kept": owner_output.NOT_KEPT}
        context["output"] = owner_output.in_this_server(process.pk)
        context["change_ids"] = Change.objects.filter(
            at__gte=process.started_at, cause=Cause.COMMAND, cause_id=process.pk
        ).values_list("pk", flat=True)
        return super().render_change_form(request, context, *args, **kwargs)

    @admin.display(description="command")
    def short_command(self, process: Process) -> str:
        return keeping_its_end(process.command)

    @admin.display(description="task")
    def part_of(self, process: Process) -> str:
        return links.to_task(process.task_id)

    @admin.display(description="state")
    def shown_state(self, process: Process) -> str:
        urls = render_to_string("admin/tools/process/links.html", {"urls": process.urls})
        return format_html('<span class="badge {}">{}</span> {}', process.tone, process.state_in_words, urls)

    @admin.action(description="Stop the selected processes")
    def stop(self, request: HttpRequest, queryset: QuerySet[Process]) -> None:
        chosen = {f"{process} ({clip(process.command, 80)})": process for process in queryset}
        stopped = [name for name, process in chosen.items() if sessions.stop(process.pk)]
        if stopped:
            self.message_user(request, f"Stopping: {named(stopped)}.")
        if ended := [name for name in chosen if name not in stopped]:
            self.message_user(request, f"Ended already: {named(ended)}.", messages.WARNING)
