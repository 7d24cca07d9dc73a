"""What every app's admin pages build on."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin, messages
from django.db import models
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.text import capfirst
from django.views.decorators.http import require_POST

from hermesbridge import doctor
from hermesbridge.admin.forms import FreshForm, FreshFormSet, ModelForm, SecretInput, SettingsForm
from hermesbridge.admin.lists import IndexedValuesFilter, RecordList
from hermesbridge.dashboard import confirmation
from hermesbridge.dashboard.confirmation import back
from hermesbridge.dashboard.menu import Section
from hermesbridge.fields import LinesField, SecretField
from hermesbridge.models import SettingsModel
from hermesbridge.templatetags.text_filters import with_code

__all__ = [
    "FreshForm",
    "ModelAdmin",
    "ModelForm",
    "RecordAdmin",
    "SettingsAdmin",
    "StackedInline",
    "TabularInline",
    "back",
]

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
    _StackedInline = admin.StackedInline[Any, Any]
    _TabularInline = admin.TabularInline[Any, Any]
else:
    _ModelAdmin, _StackedInline, _TabularInline = admin.ModelAdmin, admin.StackedInline, admin.TabularInline


class StackedInline(_StackedInline):
    form, formset = FreshForm, FreshFormSet


class TabularInline(_TabularInline):
    form, formset = FreshForm, FreshFormSet


class ModelAdmin(_ModelAdmin):
    """A page whose edits ask before they open anything, and say so when they have no effect yet."""

    form: Any = FreshForm
    edits = True
    section = Section.ACTIVITY
    position = 50
    """Where the sidebar lists it within its section, lowest first."""
    help_texts: dict[str, str] = {}
    """Help for the fields that are methods, or that the model does not explain."""
    dangerous: tuple[str, ...] = ("revoke", "stop", "cancel_selected")
    """The actions that end something for good. Their buttons are red."""

    def is_in_use(self) -> bool:
        """Say whether its feature is on. The sidebar folds the page away while it is not."""
        return True

    def buttons(self, row: Any) -> dict[str, str]:
        """Give the list's actions that this row's own page offers now, each with its label."""
        return {}

    def get_urls(self) -> list[URLPattern]:
        act = self.admin_site.admin_view(require_POST(self.act_view))
        name = f"{self.opts.app_label}_{self.opts.model_name}_act"
        return [path("<int:pk>/do/<action>/", act, name=name), *super().get_urls()]

    def act_view(self, request: HttpRequest, pk: int, action: str) -> HttpResponse:
        """Run one of the list's actions on one record, for a button elsewhere."""
        if action == "delete_selected" or not (found := self.get_actions(request).get(action)):
            raise Http404

        def act() -> HttpResponse:
            found[0](self, request, self.get_queryset(request).filter(pk=pk))
            return back(request)

        return self._asking_first(act, request)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(request, obj, change=change, help_texts=self.help_texts, **kwargs)

    def get_action_choices(self, request: HttpRequest, default_choices: Any = None) -> list[tuple[str, str]]:
        return super().get_action_choices(request, [("", "Choose one for the ticked rows")])

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> HttpResponse:
        return super().render_delete_form(request, context | {"title": f"Delete {context['object']}?"})

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        page = {"title": capfirst(self.opts.verbose_name_plural)} | (extra_context or {})
        return self._asking_first(partial(super().changelist_view, request, page), request)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._asking_first(partial(super().changeform_view, request, *args, **kwargs), request, has_form=True)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._asking_first(partial(super().delete_view, request, *args, **kwargs), request)

    def _asking_first(
        self, view: Callable[[], HttpResponse], request: HttpRequest, *, has_form: bool = False
    ) -> HttpResponse:
        return confirmation.ask_first(request, view, has_form=has_form) if self.edits else view()

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        for each in (form, *(row for formset in formsets for row in formset)):
            is_new = each is form and not change  # A link may have filled in its form, which then seems unchanged.
            for caution in doctor.remarks_on(each.instance, None if is_new else each.changed_data).values():
                messages.warning(request, caution)
        for formset in formsets:
            for caution in formset.cautions():
                messages.warning(request, caution)

    def response_add(self, request: HttpRequest, obj: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        return _saying(request, f"Added {obj}.", partial(super().response_add, request, obj, *args, **kwargs))

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        return _saying(request, f"Saved {obj}.", partial(super().response_change, request, obj))

    def response_delete(self, request: HttpRequest, obj_display: str, obj_id: Any) -> HttpResponse:
        respond = partial(super().response_delete, request, obj_display, obj_id)
        return _saying(request, f"Deleted {obj_display}.", respond)

    def message_user(self, request: HttpRequest, message: Any, *args: Any, **kwargs: Any) -> None:
        super().message_user(request, getattr(request, "own_words", message), *args, **kwargs)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if (row := context["original"]) and context["title"] == f"Change {self.opts.verbose_name}":
            context |= {"title": str(row), "subtitle": None}
        context["has_history"] = getattr(self.model, "is_configuration", False)
        context["is_declined"] = confirmation.DECLINED in request.POST
        if row and row.pk:
            act = f"admin:{self.opts.app_label}_{self.opts.model_name}_act"
            context["buttons"] = [
                (label, reverse(act, args=[row.pk, name]), name in self.dangerous)
                for name, label in self.buttons(row).items()
            ]
        if row and request.method == "GET":
            fields = context["adminform"].form.fields
            for name, caution in doctor.remarks_on(row).items():
                note = '<span class="caution">{}</span>{}'
                fields[name].help_text = format_html(note, with_code(caution), fields[name].help_text)
        return super().render_change_form(request, context, *args, **kwargs)


def _saying(request: Any, words: str, respond: Callable[[], HttpResponse]) -> HttpResponse:
    """Give Django's response to a save, with these words in place of its stock sentence."""
    request.own_words = words
    return respond()


class SettingsAdmin(ModelAdmin):
    """The page of a `SettingsModel`: its one row, with no list before it."""

    form = SettingsForm
    section = Section.SETTINGS
    change_form_template = "admin/settings.html"
    formfield_overrides = {
        SecretField: {"widget": SecretInput},
        LinesField: {"widget": forms.Textarea(attrs={"rows": 6, "cols": 50})},
    }
    doctor_checks: tuple[str, ...] = ()
    """The checks that say whether this page's feature is working now. They run each time that it is shown."""
    switches: tuple[str, ...] = ()
    """The settings that turn this page's features on. While all are off, it does not say that they work."""

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return self.change_view(request, "1")

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        page: dict[str, Any] = {"title": str(self.model()), "subtitle": None, "show_save_and_continue": False}
        page["is_settings"] = True
        if request.method == "GET":
            findings = doctor.examine_named(self.doctor_checks)
            page["faults"] = sorted((each for each in findings if each.status != "ok"), key=lambda each: each.status)
            page["is_off"] = self.switches and not any(getattr(self.model.load(), key) for key in self.switches)
            page["passed"] = [each for each in findings if each.status == "ok"]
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

    edits = False
    show_facets = admin.ShowFacets.NEVER
    sortable_by = ()

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if context["title"] == f"View {self.opts.verbose_name}":
            context["title"] = capfirst(self.opts.verbose_name)
        context["is_live"] = self.is_live(context["original"])
        return super().render_change_form(request, context, *args, **kwargs)

    def is_live(self, record: Any) -> bool:
        """Say whether the record may still change, so that its page keeps itself current."""
        return False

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
