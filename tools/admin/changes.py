from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join

from hermesbridge.admin.base import RecordAdmin
from hermesbridge.errors import BridgeError
from tools.changes import undo
from tools.models import Change

_COLOURS = {"+": "rgba(46, 160, 67, 0.2)", "-": "rgba(248, 81, 73, 0.2)", "@": "rgba(56, 139, 253, 0.15)"}


@admin.register(Change)
class ChangeAdmin(RecordAdmin):
    list_display = ["__str__", "at", "client_name", "summary", "state"]
    list_filter = ["client_name"]
    search_fields = ["summary"]
    fields = ["at", "client_name", "summary", "state", "undone_at", "shown_diff"]
    help_texts = {
        "state": "It can be undone while its files are as it left them, and its undo data is kept.",
        "shown_diff": "Green lines were added, and red ones removed.",
    }
    actions = ["undo"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Change]:
        return Change.objects.defer("diff", "files", "steps")

    def state(self, change: Change) -> str:
        return "undone" if change.undone_at else "applied" if change.can_be_undone else "applied; too old to undo"

    @admin.display(description="diff")
    def shown_diff(self, change: Change) -> str:
        if not change.diff:
            return "No longer kept."
        rows = ((_COLOURS.get(row[:1], "none"), row) for row in change.diff.split("\n"))
        spans = format_html_join("\n", '<span style="background: {}">{}</span>', rows)
        return format_html('<pre style="margin: 0; white-space: pre-wrap; color: inherit">{}</pre>', spans)

    @admin.action(description="Undo the selected changes, newest first")
    def undo(self, request: HttpRequest, queryset: QuerySet[Change]) -> None:
        for pk in list(queryset.order_by("-id").values_list("pk", flat=True)):
            try:
                self.message_user(request, f"{undo.undo(pk).first} is undone.")
            except BridgeError as error:
                self.message_user(request, error.message, messages.ERROR)
                if error.code != "already_undone":
                    return
