"""Commands that run or have run, with their output while it is in memory."""

import threading
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest

from hermesbridge import links
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.admin.lists import named
from hermesbridge.lib.text import clip
from hermesbridge.templatetags.text_filters import keeping_its_end
from tools.commands import sessions
from tools.commands.process import Output
from tools.models import Change, Process
from tools.models.changes import Cause

MAX_WATCHED = 8

_watched: dict[int, Output] = {}
"""The output of the latest processes that the owner opened. A session goes as soon as its client has read its end."""
_watching = threading.Lock()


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
    fields = ["workdir", "client_name", "part_of", "sandboxed", "started_at", "ended_at", "exit_code", "ended_by"]
    help_texts = {"part_of": "The task for which Hermes ran it, if any."}
    actions = ["stop"]

    def is_live(self, process: Process) -> bool:
        return process.ended_at is None

    def buttons(self, process: Process) -> dict[str, str]:
        return {"stop": "Stop this process"} if self.is_live(process) else {}

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        process: Process = context["original"]
        context |= {"title": str(process), "subtitle": None, "output": _output(process)}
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
        return process.state

    @admin.action(description="Stop the selected processes")
    def stop(self, request: HttpRequest, queryset: QuerySet[Process]) -> None:
        chosen = {f"{process} ({clip(process.command, 80)})": process for process in queryset}
        stopped = [name for name, process in chosen.items() if sessions.stop(process.pk)]
        if stopped:
            self.message_user(request, f"Stopping: {named(stopped)}.")
        if ended := [name for name in chosen if name not in stopped]:
            self.message_user(request, f"Ended already: {named(ended)}.", messages.WARNING)


def _output(process: Process) -> str | None:
    """Give the end of its output without taking it from the client, or None if it is no longer in memory."""
    with _watching:
        if session := sessions.by_id(process.pk):
            _watched[process.pk] = session.child.output
            for old in list(_watched)[:-MAX_WATCHED]:
                del _watched[old]
        output = _watched.get(process.pk)
    return output.recent() if output else None
