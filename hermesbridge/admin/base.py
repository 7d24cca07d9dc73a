"""What every app's admin pages build on."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from django import forms
from django.contrib import admin
from django.db import models
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import capfirst
from django.views.decorators.http import require_POST

from hermesbridge.admin.lists import IndexedValuesFilter, RecordList
from hermesbridge.dashboard.menu import Section
from hermesbridge.fields import LinesField, SecretField
from hermesbridge.models import SettingsModel
from hermesbridge.registry import Registry

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
    ModelForm = forms.ModelForm[Any]
    StackedInline = admin.StackedInline[Any, Any]
    TabularInline = admin.TabularInline[Any, Any]
else:
    _ModelAdmin, ModelForm = admin.ModelAdmin, forms.ModelForm
    StackedInline, TabularInline = admin.StackedInline, admin.TabularInline

client_inlines: Registry[type[StackedInline | TabularInline]] = Registry("admin")
"""Each app's grants, shown on a client's page."""


def back(request: HttpRequest) -> HttpResponse:
    """Return to the admin page on which a button was pressed."""
    wanted = request.POST.get("next") or request.headers.get("Referer", "")
    is_own = url_has_allowed_host_and_scheme(wanted, request.get_host()) and urlsplit(wanted).path.startswith("/admin/")
    return redirect(wanted if is_own else "admin:index")


class ModelAdmin(_ModelAdmin):
    section = Section.ACTIVITY
    position = 50
    """Where the sidebar lists it within its section, lowest first."""
    help_texts: dict[str, str] = {}
    """Help for the fields that are methods, or that the model does not explain."""

    def is_in_use(self) -> bool:
        """Say whether its feature is on. The sidebar folds the page away while it is not."""
        return True

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(request, obj, change=change, help_texts=self.help_texts, **kwargs)

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        title = capfirst(self.opts.verbose_name_plural)
        return super().changelist_view(request, {"title": title} | (extra_context or {}))


class FreshForm(ModelForm):
    """Saves only what the owner changed, so a page left open cannot undo a switch flipped elsewhere meanwhile."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, field in self.fields.items():
            was_shown = not self.is_bound or self.add_initial_prefix(name) in self.data
            field.show_hidden_initial = was_shown and not isinstance(field.widget, forms.PasswordInput)

    def clean(self) -> dict[str, Any]:
        if self.instance.pk:
            for name, field in self.fields.items():
                if field.show_hidden_initial and name in self.initial and name not in self.changed_data:
                    self.cleaned_data[name] = getattr(self.instance, name)
        super().clean()
        return self.cleaned_data


class SettingsForm(FreshForm):
    """A secret is write-only: left empty it stays, and a lone hyphen removes it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in self._secrets():
            state = "Set. Type a new one, or - to remove it." if getattr(self.instance, name) else "Not set"
            self.fields[name].widget.attrs.update(placeholder=state, autocomplete="new-password", size=40)

    def clean(self) -> dict[str, Any]:
        for name in self._secrets():
            typed = self.cleaned_data.get(name)
            self.cleaned_data[name] = "" if typed == "-" else typed or getattr(self.instance, name)
        return super().clean()

    def _secrets(self) -> list[str]:
        return [name for name, field in self.fields.items() if isinstance(field.widget, forms.PasswordInput)]


class SettingsAdmin(ModelAdmin):
    """The page of a `SettingsModel`: its one row, with no list before it."""

    form = SettingsForm
    formfield_overrides = {
        SecretField: {"widget": forms.PasswordInput},
        LinesField: {"widget": forms.Textarea(attrs={"rows": 6, "cols": 50})},
    }

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return self.change_view(request, "1")

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        page = {"title": str(self.model()), "subtitle": None, "show_save_and_continue": False}
        return super().change_view(request, object_id, form_url, page)

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> SettingsModel:
        row: SettingsModel = self.model._default_manager.get_or_create(pk=1)[0]
        return row

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: models.Model | None = None) -> bool:
        return False


class RecordAdmin(ModelAdmin):
    """Pages of things that happened, which nobody edits. Only retention deletes them.

    A column in `list_filter` needs an index of its own. Then a page costs the same however many records there are.
    """

    show_facets = admin.ShowFacets.NEVER
    sortable_by = ()

    def get_urls(self) -> list[URLPattern]:
        act = self.admin_site.admin_view(require_POST(self.act_view))
        name = f"{self.opts.app_label}_{self.opts.model_name}_act"
        return [path("<int:pk>/do/<action>/", act, name=name), *super().get_urls()]

    def act_view(self, request: HttpRequest, pk: int, action: str) -> HttpResponse:
        """Runs one of the list's actions on one record, for a button elsewhere."""
        if not (found := self.get_actions(request).get(action)):
            raise Http404
        found[0](self, request, self.get_queryset(request).filter(pk=pk))
        return back(request)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[RecordList]:
        return RecordList

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        free_text = [f.name for f in self.opts.fields if isinstance(f, models.CharField) and not f.choices]
        return [(each, IndexedValuesFilter) if each in free_text else each for each in self.list_filter]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: models.Model | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: models.Model | None = None) -> bool:
        return False
