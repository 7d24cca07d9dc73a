"""The timeline of changes, with their diffs and undo."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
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
from tools.admin import review, undoing
from tools.changes import checkpoints, snapshots, timeline
from tools.models import Change
from tools.models.changes import Cause
from tools.undo import undo
from tools.undo.undo_plan import UndoRequest

MAX_REASONS = 5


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
    search_fields = ["summary", "project", "label", "=client_name", "=task_id"]
    search_help_text = "Search by file, project, command or client."
    fields = ["at", "whole_project", "part_of"]
    help_texts = {
        "whole_project": "The repository or root that holds its files.",
        "part_of": "The task for which Hermes made it, if any.",
    }
    actions = ["undo"]

    Media = review.ReviewMedia

    def get_queryset(self, request: HttpRequest) -> QuerySet[Change]:
        return Change.objects.defer("files", "steps", "took_back")

    def get_urls(self) -> list[URLPattern]:
        guarded = self.admin_site.admin_view
        view = guarded(self.undo_view)
        return [
            path("review/", guarded(self.review_view), name="tools_change_review"),
            path("review/<slug:held>/", guarded(review.part_view), name="tools_change_review_part"),
            path("<int:pk>/undo/", view, {"since": False}, name="tools_change_undo"),
            path("<int:pk>/undo-to-here/", view, {"since": True}, name="tools_change_undo_since"),
            *super().get_urls(),
        ]

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Change], search_term: str) -> Any:
        """A change's summary names only its first few files, so its paths are searched too."""
        found, _ = super().get_search_results(request, queryset, search_term)
        if search_term.strip():
            found |= queryset.filter(timeline.naming(encodable(search_term.strip())))
        return found, False

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        checkpoints.close_overdue_now()
        return super().changelist_view(request, {"gaps": snapshots.gaps()})

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        change: Change = context["original"]
        context |= {"title": str(change), "subtitle": None, "review": review.of_change(change)}
        context |= {"caused_by": self.caused_by(change), "began": min(each.at for each in timeline.with_parts(change))}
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
        undone, redone, skipped = [], [], {}
        for change in queryset.order_by("-id"):
            name = f"{change} ({clip(change.summary, 60)})"
            try:
                done = undo.undo(UndoRequest(change.pk))
            except BridgeError as error:
                if error.code == "already_undone":
                    self._tell_of_the_first_undo(request, change)
                elif error.code in ("paths_needed", "file_changed"):
                    skipped[name] = f"{clip(error.cause, 600)} To pick files, open it and tick them."
                else:
                    skipped[name] = error.message
                continue
            if change.undo_verb == "Redo":
                redone.append(name)
            else:
                undone.append(name)
            undoing.tell_note(request, done)
        if redone:
            self.message_user(request, f"Redone: what {named(redone)} had undone.")
        if undone:
            self.message_user(request, f"{named(undone)} {'are' if undone[1:] else 'is'} undone.")
        for name, reason in list(skipped.items())[:MAX_REASONS]:
            self.message_user(request, visible.one_line(f"Skipped {name}: {reason}"), messages.ERROR)
        if rest := list(skipped)[MAX_REASONS:]:
            self.message_user(request, f"Also skipped: {named(rest)}.", messages.ERROR)

    def _tell_of_the_first_undo(self, request: HttpRequest, change: Change) -> None:
        said = f"{change} was undone already"
        if first := undo.latest_undo_of(change):
            said += f", by {first.client_name} at {briefly(timezone.localtime(first.at))}, in {str(first).lower()}"
        self.message_user(request, f"{said}.")

    def review_view(self, request: HttpRequest) -> HttpResponse:
        return undoing.review_page(request, self._page(request))

    def undo_view(self, request: HttpRequest, pk: int, since: bool) -> HttpResponse:
        return undoing.preview_page(request, self._page(request), pk, since)

    def _page(self, request: HttpRequest) -> dict[str, Any]:
        return self.admin_site.each_context(request) | {"opts": self.opts, "media": self.media}
