from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest

from hermesbridge.admin.base import FreshForm, ModelAdmin
from hermesbridge.fields import LinesField
from tools.commands import rules
from tools.commands.sandbox import landlock
from tools.models import Rule


@admin.register(Rule)
class RuleAdmin(ModelAdmin):
    """Its add page takes `?command=…`, so that a refused command can be offered as a rule."""

    form = FreshForm
    formfield_overrides = {LinesField: {"widget": forms.Textarea(attrs={"rows": 3, "cols": 50})}}
    list_display = ["command", "exact", "root", "confined", "network", "warning"]
    list_select_related = ["root"]
    search_fields = ["command"]
    readonly_fields = ["warning"]
    help_texts = {"warning": "Why this rule allows more than it may seem to."}

    def get_fieldsets(self, request: HttpRequest, obj: Rule | None = None) -> list[Any]:
        words = ["command", "exact", "root", *(["warning"] if obj and self.warning(obj) else [])]
        confinement = ["sandbox", "network", "read_folders", "write_folders"]
        return [(None, {"fields": words}), ("Sandbox", {"fields": confinement, "description": _sandbox_here()})]

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        """Only the words: a link must not be able to untick the sandbox."""
        return {"command": request.GET.get("command", "")}

    def save_model(self, request: HttpRequest, obj: Rule, form: Any, change: bool) -> None:
        obj.save()
        if warning := self.warning(obj):
            self.message_user(request, warning, messages.WARNING)

    @admin.display(description="sandboxed", boolean=True)
    def confined(self, rule: Rule) -> bool:
        return landlock.confines(rule)

    def warning(self, rule: Rule) -> str:
        warnings = [rules.SHELL_WARNING] if rules.is_a_shell(rule) else []
        if not self.confined(rule):
            warnings.append("There is no sandbox for it: it can read and change all that you can.")
        return " ".join(warnings)


def _sandbox_here() -> str:
    if cause := landlock.absence():
        return f"There is no sandbox on this machine: {cause}. Nothing confines a command, whatever is set here."
    gaps = f" On this kernel it does not stop {', '.join(landlock.gaps())}." if landlock.gaps() else ""
    return f"Inside the client's roots, protected patterns and .git do not bind a command.{gaps}"
