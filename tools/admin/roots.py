"""The approved folders, and which of them each client has."""

import os
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import URLPattern, path
from django.utils.html import format_html

from hermesbridge import doctor
from hermesbridge.admin.base import FreshForm, ModelAdmin, StackedInline, TabularInline
from hermesbridge.admin.forms import FreshFormSet
from hermesbridge.auth import clients
from hermesbridge.dashboard.menu import Section
from hermesbridge.lib.text import clip
from hermesbridge.models import Client
from hermesbridge.templatetags.text_filters import with_code
from tools.access import roots
from tools.access.paths import AccessTable, PathAccess
from tools.admin import first_folder
from tools.models import Root, RootAccess, RootGrant


@admin.register(Root)
class RootAdmin(ModelAdmin):
    section, position = Section.ACCESS, 20
    list_display = ["path", "state"]

    def get_urls(self) -> list[URLPattern]:
        set_up = path("set-up/", self.admin_site.admin_view(first_folder.view), name="tools_root_set_up")
        return [set_up, *super().get_urls()]

    def get_readonly_fields(self, request: HttpRequest, obj: Root | None = None) -> list[str]:
        return ["resolved"] if obj else []

    def state(self, root: Root) -> str:
        if why := doctor.remarks_on(root).get("path"):
            return format_html('<span class="caution">{}</span>', with_code(why))
        if not root.enabled:
            return "Turned off"
        if root.read_only:
            return "Read-only"
        state = "Writable, with no commands" if root.no_commands else "Writable"
        return f"{state}; undo is partial" if root.partial_undo else state

    def delete_model(self, request: HttpRequest, obj: Root) -> None:
        self.delete_queryset(request, Root.objects.filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Root]) -> None:
        with roots.keeping_defaults():
            queryset.delete()
        if advice := roots.advice_on_defaults():
            messages.warning(request, advice)


class _KeepingDefaults(FreshFormSet):
    def save(self, commit: bool = True) -> Any:
        with roots.keeping_defaults():
            return super().save(commit)


class RootAccessForm(FreshForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        choices = {"": "The first of its roots"} | dict(Root.objects.values_list("resolved", "path"))
        choices.setdefault(self.instance.default_root, f"Withdrawn: {self.instance.default_root}")
        self.fields["default_root"].widget = forms.Select({"autocomplete": "off"}, list(choices.items()))


class _RootAccessFormSet(_KeepingDefaults):
    def cautions(self) -> list[str]:
        """The listed roots are saved after this form, and may have taken the default one away."""
        view = PathAccess(clients.as_caller(self.instance), AccessTable.load())
        chosen = self.forms[0].cleaned_data.get("default_root") if self.forms else ""
        if not chosen or chosen in (root.real for root in view.roots):
            return []
        if view.roots and self.instance.workbench and not self.instance.revoked:
            return [roots.advice_on_defaults()]
        return [f"{self.instance} does not have {chosen}, so that cannot be its default root. List it first."]


class RootAccessInline(StackedInline):
    model = RootAccess
    form, formset = RootAccessForm, _RootAccessFormSet
    can_delete = False

    @staticmethod
    @admin.display(description="folders")
    def column(client: Client) -> str:
        view = PathAccess(clients.as_caller(client))
        if client.revoked or not roots.are_used_by(client) or not view.roots:
            return "None"
        paths = [root.real for root in view.roots]
        names = "All" if view.has_all_roots else clip(", ".join(os.path.basename(path) or path for path in paths), 60)
        return format_html('<span title="{}">{}</span>', clip("\n".join(paths), 2000), names)


class RootGrantForm(FreshForm):
    def save(self, commit: bool = True) -> Any:
        """Listing a root means "only these", also if the owner forgot the checkbox."""
        RootAccess.objects.update_or_create(client=self.instance.client, defaults={"all_roots": False})
        return super().save(commit)


class RootGrantInline(TabularInline):
    model = RootGrant
    form, formset = RootGrantForm, _KeepingDefaults
    extra = 0
