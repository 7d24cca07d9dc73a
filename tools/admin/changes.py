"""The timeline of changes, with their diffs and undo."""

import os
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.html import format_html

from hermesbridge import links
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.admin.lists import named
from hermesbridge.errors import BridgeError
from hermesbridge.lib import visible
from hermesbridge.lib.text import clip, encodable
from hermesbridge.templatetags.text_filters import briefly, keeping_its_end
from tools.changes import checkpoints, diffs, snapshots, timeline
from tools.fs import paths
from tools.models import Change
from tools.models.changes import Cause
from tools.undo import undo
from tools.undo.undo_plan import UndoPlan, UndoRequest

MAX_PREVIEWED = 200
MAX_REASONS = 5
_ROW_CLASSES = {"+": "added", "-": "removed", "@": "place", "[": "remark", "\\": "remark"}


class CauseFilter(admin.SimpleListFilter):
    """Changes of unknown cause are listed only when they are asked for."""

    title = "cause"
    parameter_name = "cause__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return Cause.choices

    def queryset(self, request: HttpRequest, queryset: QuerySet[Change]) -> QuerySet[Change]:
        return queryset.filter(cause=self.value()) if self.value() else timeline.of_known_cause(queryset)


@admin.register(Change)
class ChangeAdmin(RecordAdmin):
    position = 40
    list_display = ["number", "short_summary", "shown_project", "short_origin", "client_name", "time", "shown_state"]
    list_display_links = ["number", "short_summary"]
    list_filter = ["client_name", CauseFilter]
    search_fields = ["summary", "project", "label", "=task_id"]
    search_help_text = "Search by file, project or command."
    fields = ["at", "client_name", "whole_project", "caused_by", "part_of", "shown_state"]
    help_texts = {
        "whole_project": "The repository or root that holds its files.",
        "caused_by": "The edit, command, task or undo that it came of.",
        "part_of": "The task for which Hermes made it, if any.",
        "shown_state": "Whether it still stands, and can be undone.",
    }
    actions = ["undo"]

    class Media:
        css = {"all": ["tools/changes.css"]}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Change]:
        return Change.objects.defer("files", "steps", "took_back")

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.undo_view)
        return [
            path("<int:pk>/undo/", view, {"since": False}, name="tools_change_undo"),
            path("<int:pk>/undo-to-here/", view, {"since": True}, name="tools_change_undo_since"),
            *super().get_urls(),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        checkpoints.close_overdue_now()
        return super().changelist_view(request, {"gaps": snapshots.gaps()})

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        change: Change = context["original"]
        diff = diffs.of_changes(timeline.with_parts(change))
        context |= {"title": str(change), "subtitle": None, "rows": _rows(diff)}
        context["has_later"] = Change.objects.filter(pk__gt=change.pk).exists()
        return super().render_change_form(request, context, *args, **kwargs)

    @admin.display(description="change")
    def number(self, change: Change) -> str:
        return str(change.pk)

    def time(self, change: Change) -> str:
        return format_html('<span class="nowrap">{}</span>', briefly(timezone.localtime(change.at)))

    @admin.display(description="project")
    def shown_project(self, change: Change) -> str:
        names = map(visible.one_line, (change.project, change.project_name))
        return format_html('<span title="{}">{}</span>', *names)

    @admin.display(description="project")
    def whole_project(self, change: Change) -> str:
        return visible.one_line(change.project)

    @admin.display(description="cause")
    def short_origin(self, change: Change) -> str:
        return keeping_its_end(change.origin)

    @admin.display(description="files")
    def short_summary(self, change: Change) -> str:
        return keeping_its_end(change.summary)

    @admin.display(description="cause")
    def caused_by(self, change: Change) -> str:
        origin = visible.revealed(change.origin)
        if change.cause == Cause.COMMAND and change.cause_id.isdecimal():
            process = reverse("admin:tools_process_change", args=[change.cause_id])
            return format_html('<a href="{}">{}</a>', process, origin)
        if tasks := links.pages_of({"bridge_task_id": change.cause_id}):
            return format_html('<a href="{}">{}</a>', tasks[0].url, origin)
        return f"{origin} ({change.cause_id})" if change.cause_id and change.label else origin

    @admin.display(description="task")
    def part_of(self, change: Change) -> str:
        return links.to_task(change.task_id)

    @admin.display(description="state")
    def shown_state(self, change: Change) -> str:
        return change.state_and_marks

    @admin.action(description="Undo the selected changes, newest first")
    def undo(self, request: HttpRequest, queryset: QuerySet[Change]) -> None:
        undone, skipped = [], {}
        for change in queryset.order_by("-id"):
            name = f"{change} ({clip(change.summary, 60)})"
            try:
                done = undo.undo(UndoRequest(change.pk))
            except BridgeError as error:
                if error.code in ("paths_needed", "file_changed"):
                    skipped[name] = f"{clip(error.cause, 600)} To pick files, open it and press Undo some files."
                    continue
                skipped[name] = error.message
            else:
                undone.append(name)
                self._tell_note(request, done)
        if undone:
            self.message_user(request, f"{named(undone)} {'are' if undone[1:] else 'is'} undone.")
        for name, reason in list(skipped.items())[:MAX_REASONS]:
            self.message_user(request, visible.one_line(f"Skipped {name}: {reason}"), messages.ERROR)
        if rest := list(skipped)[MAX_REASONS:]:
            self.message_user(request, f"Also skipped: {named(rest)}.", messages.ERROR)

    def undo_view(self, request: HttpRequest, pk: int, since: bool) -> HttpResponse:
        """Show what taking back a change would do, and do it to the ticked files if that is still so."""
        change = get_object_or_404(self.get_queryset(request), pk=pk)
        limits = {name: request.GET.get(name, "").strip() for name in ("client", "task", "path")}
        wanted = UndoRequest(pk, since, limits["client"], limits["task"])
        context = self.admin_site.each_context(request) | {"opts": self.opts, "media": self.media, "change": change}
        context["title"] = f"Undo change {pk} and everything after it" if since else f"Undo change {pk}"
        later = timeline.of_known_cause(Change.objects.filter(pk__gte=pk)).order_by("client_name")
        context |= {"since": since, "limits": limits, "clients": later.values_list("client_name", flat=True).distinct()}
        try:
            if limits["path"]:
                paths.require_usable(limits["path"])
                wanted = replace(wanted, paths=[os.path.join(change.project, os.path.expanduser(limits["path"]))])
            if request.method == "POST":
                return self._undo_ticked(request, wanted)
            context |= _preview(undo.preview(wanted))
        except BridgeError as error:
            if request.method == "POST":
                self.message_user(request, visible.one_line(error.message), messages.ERROR)
                return redirect(request.get_full_path())
            context["refusal"] = error.message
        return TemplateResponse(request, "admin/tools/change/undo.html", context)

    def _undo_ticked(self, request: HttpRequest, wanted: UndoRequest) -> HttpResponse:
        """Files past those that are shown go back too, unless each must be named."""
        ticked = [unquote(path) for path in request.POST.getlist("path")]
        unticked = [path for path in map(unquote, request.POST.getlist("shown")) if path not in ticked]
        if unticked and not ticked:
            raise BridgeError("invalid_path", "No file is ticked, so nothing was undone.")
        wanted = replace(wanted, without=unticked, skip_conflicts="skip_conflicts" in request.POST)
        if "only_ticked" in request.POST:
            wanted = replace(wanted, paths=ticked)
        done = undo.undo(wanted, seal=request.POST.get("seal", ""))
        is_whole = not (wanted.paths or unticked or done.conflicts)
        self.message_user(
            request, f"{'Undone' if is_whole else 'Undone, for the chosen files'}: {named(done.changes)}."
        )
        self._tell_note(request, done)
        return redirect("admin:tools_change_change", done.record_id)

    def _tell_note(self, request: HttpRequest, done: UndoPlan) -> None:
        if done.note:
            self.message_user(request, visible.one_line(clip(done.note, 600)), messages.WARNING)


def _preview(planned: UndoPlan) -> dict[str, Any]:
    conflicts = {conflict.path: conflict for conflict in planned.conflicts}
    return {
        "planned": planned,
        "changes": planned.changes[:MAX_PREVIEWED],
        "files": [file | {"value": quote(file["path"])} for file in planned.files[:MAX_PREVIEWED]],
        "file_count": len(planned.files),
        "conflicts": [
            f"{encodable(path)} {conflict.reason or 'has changed since'}"
            for path, conflict in list(conflicts.items())[:MAX_PREVIEWED]
        ],
        "conflict_count": len(conflicts),
        "rows": _rows(diffs.of_steps(planned.steps)),
    }


def _rows(diff: str) -> list[tuple[str, str]]:
    """Give each row of a diff with its CSS class."""
    lines = diff.split("\n") if diff else []
    rows: list[tuple[str, str]] = []
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        opens_a_file = line.startswith("--- /") and following.startswith("+++ /")
        is_heading = opens_a_file or (line.startswith("+++ /") and rows[-1:] and rows[-1][0] == "file")
        rows.append(("file" if is_heading else _ROW_CLASSES.get(line[:1], "same"), line))
    return rows
