"""The owner edits rules here, and reads about flagged files."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import escape, format_html

from hermesbridge import doctor
from hermesbridge.admin.base import FreshForm, ModelAdmin, RecordAdmin
from hermesbridge.admin.lists import named
from hermesbridge.dashboard.menu import Section
from hermesbridge.errors import BridgeError
from hermesbridge.fields import LinesField
from hermesbridge.templatetags.text_filters import keeping_its_end, revealed
from tools.admin import review
from tools.models import RemoteRule, Rule
from tools.models.commands import FlaggedFile
from tools.sandbox import levels, set_aside
from tools.shell import syntax


@admin.register(Rule)
class RuleAdmin(ModelAdmin):
    """Its add page takes `?command=…`, so that a refused command can be offered as a rule."""

    section, position = Section.ACCESS, 30
    form = FreshForm
    formfield_overrides = {LinesField: {"widget": forms.Textarea(attrs={"rows": 3, "cols": 50})}}
    list_display = ["command", "exact", "short_root", "asks", "confined", "has_network", "warning"]
    list_select_related = ["root"]
    search_fields = ["command"]
    readonly_fields = ["warning"]
    help_texts = {"warning": "Why this rule allows more than it may seem to."}

    def get_fieldsets(self, request: HttpRequest, obj: Rule | None = None) -> list[Any]:
        words = ["command", "exact", "shell", "root", "ask", "timeout"]
        if obj and self.warning(obj):
            words.append("warning")
        rights = ["sandbox", "network", "read_protected", "git_config", "read_folders", "write_folders"]
        here = escape(f"{levels.summary()} {levels.remedy()}")
        return [(None, {"fields": words}), ("Sandbox", {"fields": rights, "description": here})]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        # A box of one line would drop the line breaks of a here-document.
        has_lines = "\n" in (obj.command if obj else request.GET.get("command", ""))
        widgets = {"command": forms.Textarea(attrs={"rows": 6})} if has_lines else None
        return super().get_form(request, obj, change, widgets=widgets, **kwargs)

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        return super().formfield_for_foreignkey(db_field, request, empty_label="Every root", **kwargs)

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        """Offer exactly that command and no more. A link must not be able to untick the sandbox."""
        if not (command := request.GET.get("command", "")):
            return {}
        return {"command": command, "exact": True, "shell": not syntax.ShellLine.read(command).words}

    def save_model(self, request: HttpRequest, obj: Rule, form: Any, change: bool) -> None:
        obj.save()
        if warning := self.warning(obj):
            self.message_user(request, warning, messages.WARNING)

    @admin.display(description="root", ordering="root")
    def short_root(self, rule: Rule) -> str:
        return keeping_its_end(rule.root.path) if rule.root else "every root"

    @admin.display(description="sandboxed", boolean=True)
    def confined(self, rule: Rule) -> bool:
        return levels.confines(rule)

    @admin.display(description="asks you", boolean=True, ordering="ask")
    def asks(self, rule: Rule) -> bool:
        return rule.ask

    @admin.display(description="network", boolean=True, ordering="network")
    def has_network(self, rule: Rule) -> bool:
        return rule.network

    def warning(self, rule: Rule) -> str:
        return " ".join(doctor.remarks_on(rule).values())


@admin.register(RemoteRule)
class RemoteRuleAdmin(ModelAdmin):
    """Such a rule is made by answering Always, so that its address is the very one that git uses."""

    section, position = Section.ACCESS, 35
    list_display = ["address", "project", "may_push"]
    fields = ["address", "project", "may_push"]
    readonly_fields = ["address", "project"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def is_in_use(self) -> bool:
        return RemoteRule.objects.exists()


@admin.register(FlaggedFile)
class FlaggedFileAdmin(RecordAdmin):
    position = 45
    list_display = ["short_path", "at", "client_name", "cause", "reverted", "dismissed"]
    search_fields = ["path"]
    fields = ["whole_path", "advice", "at", "client_name", "cause", "reverted", "taken_out", "dismissed"]
    help_texts = {
        "whole_path": "The file that changed.",
        "advice": "Why it is flagged.",
        "cause": "The process or change in which it happened.",
        "taken_out": "Its content before it was put back, in case that was your own work.",
    }
    actions = ["dismiss", "restore"]

    def is_in_use(self) -> bool:
        return FlaggedFile.objects.exists()

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        context |= review.about_flagged(context["original"])
        return super().render_change_form(request, context, *args, **kwargs)

    def buttons(self, flagged: FlaggedFile) -> dict[str, str]:
        buttons = {} if flagged.dismissed else {"dismiss": "Dismiss"}
        if flagged.process_id and flagged.path in set_aside.paths(flagged.process_id):
            buttons["restore"] = "It is mine: restore it"
        return buttons

    @admin.display(description="file")
    def short_path(self, flagged: FlaggedFile) -> str:
        return keeping_its_end(flagged.path)

    @admin.display(description="file")
    def whole_path(self, flagged: FlaggedFile) -> str:
        return revealed(flagged.path)

    def cause(self, flagged: FlaggedFile) -> str:
        kind, _, number = flagged.source.partition(" ")
        if kind not in ("change", "process") or not number.isdecimal():
            return flagged.source
        page = reverse(f"admin:tools_{kind}_change", args=[number])
        return format_html('<a class="nowrap" href="{}">{}</a>', page, flagged.source)

    @admin.display(description="what was taken out")
    def taken_out(self, flagged: FlaggedFile) -> str:
        return format_html("<pre>{}</pre>", revealed(flagged.held)) if flagged.held else self.get_empty_value_display()

    @admin.action(description="Dismiss the selected files")
    def dismiss(self, request: HttpRequest, queryset: QuerySet[FlaggedFile]) -> None:
        self.message_user(request, f"Dismissed: {named(list(map(str, queryset)))}.")
        queryset.update(dismissed=True)

    @admin.action(description="Restore what was taken out of the selected files")
    def restore(self, request: HttpRequest, queryset: QuerySet[FlaggedFile]) -> None:
        for flagged in queryset:
            try:
                set_aside.restore(flagged.process_id or 0, flagged.path)
            except BridgeError as error:
                self.message_user(request, error.message, messages.ERROR)
            else:
                self.message_user(request, f"Restored: {named([flagged.path])}.")
