"""Forms that stay right when their page is old: opened by Back, or left in another tab."""

from typing import TYPE_CHECKING, Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import models
from django.http import QueryDict
from django.utils.html import format_html
from django.utils.safestring import SafeString

from hermesbridge.dashboard import confirmation
from hermesbridge.lib.text import clip

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Any]
    _InlineFormSet = forms.BaseInlineFormSet[Any, Any, Any]
else:
    ModelForm, _InlineFormSet = forms.ModelForm, forms.BaseInlineFormSet


class FreshForm(ModelForm):
    """A form that saves only what the owner changed on its page, and asks again if that has changed elsewhere too."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.label_suffix = ""
        self.data = self.data.copy()  # type: ignore[attr-defined]
        for name, field in self.fields.items():
            was_shown = not self.is_bound or self.add_initial_prefix(name) in self.data
            is_secret = field.disabled or isinstance(field.widget, forms.PasswordInput)
            field.show_hidden_initial = was_shown and not is_secret
            # After Back, a browser would put the old page's values beside the new page's hidden initial ones.
            box: Any = getattr(field.widget, "widget", field.widget)
            box.attrs.setdefault("autocomplete", "off")

    def clean(self) -> dict[str, Any]:
        for name, field in self.fields.items():
            if not (self.instance.pk and field.show_hidden_initial and name in self.initial):
                continue
            if name not in self.changed_data:
                self.errors.pop(name, None)
                self.cleaned_data[name] = getattr(self.instance, name)
            elif self._differs(name, self[name].html_initial_name) and self._differs(name, self[name].html_name):
                self._report_conflict(name)
        if not self.prefix:  # The page's own form, and no inline's.
            confirmation.refuse_if_declined(self)
        super().clean()
        return self.cleaned_data

    def _differs(self, name: str, key: str) -> bool:
        """Say whether what the page sent under this key differs from the field's stored value."""
        field = self.fields[name]
        sent = field.widget.value_from_datadict(self.data, self.files, key)
        return field.has_changed(_plain(self.initial[name]), _plain(sent))

    def _report_conflict(self, name: str) -> None:
        stored = clip(" · ".join(str(getattr(self.instance, name) or "").splitlines()), 1000) or "nothing"
        message = "This was changed elsewhere after you opened the page, to: %(stored)s. Save again to replace that."
        self.add_error(name, ValidationError(message, params={"stored": stored}))
        self.data[self[name].html_initial_name] = self.initial[name]  # type: ignore[index]


def _plain(value: Any) -> Any:
    # A browser sends every line break as CRLF.
    return value.replace("\r\n", "\n").strip() if isinstance(value, str) else value


class FreshFormSet(_InlineFormSet):
    """An inline that fits its page's rows to those that exist now."""

    def __init__(self, data: QueryDict | None = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(data and data.copy(), *args, **kwargs)
        self.lost_an_edit = False
        """The owner edited a row that has been removed meanwhile."""
        if not (self.is_bound and self.management_form.is_valid()):
            return
        rows, shown = self._rows(), self.initial_form_count()
        existing = [str(row.pk) for row in self.get_queryset()]
        if isinstance(self.fk, models.OneToOneField):
            old = [row | {"id": pk} for row, pk in zip(rows, existing, strict=False)]
            new = [] if existing else [row | {"id": ""} for row in rows]
        else:
            old, new = [row for row in rows[:shown] if row.get("id") in existing], rows[shown:]
            self.lost_an_edit = any(_is_edited(row) for row in rows[:shown] if row not in old)
        self._renumber(old, new)

    def clean(self) -> None:
        """Django compares the page's rows only with each other, and not with one that was added elsewhere."""
        super().clean()
        for form in self.extra_forms:
            if self.instance.pk and form.has_changed() and form.is_valid() and form not in self.deleted_forms:
                self._refuse_a_twin(form)

    def _refuse_a_twin(self, form: ModelForm) -> None:
        try:
            form.instance.validate_constraints()
        except ValidationError:
            form.add_error(None, f"{form.instance} is listed already, perhaps from another tab. Remove this row.")

    def cautions(self) -> list[str]:
        """Give what the owner should know once the whole page is saved."""
        if self.lost_an_edit:
            return ["A row that you edited had been removed meanwhile, and stays removed."]
        return []

    def _rows(self) -> list[dict[str, str]]:
        """Take each row's values out of the data. A hidden initial value's name keeps its `initial-`."""
        rows: list[dict[str, str]] = [{} for _ in range(self.total_form_count())]
        for key in list(self.data):
            start, found, rest = key.partition(f"{self.prefix}-")
            number, _, name = rest.partition("-")
            if found and start in ("", "initial-") and number.isdecimal() and int(number) < len(rows):
                rows[int(number)][start + name] = self.data[key]
                del self.data[key]  # type: ignore[attr-defined]
        return rows

    def _renumber(self, old: list[dict[str, str]], new: list[dict[str, str]]) -> None:
        data: Any = self.data
        for number, row in enumerate(old + new):
            for name, value in row.items():
                start = "initial-" if name.startswith("initial-") else ""
                data[f"{start}{self.prefix}-{number}-{name.removeprefix(start)}"] = value
        data[f"{self.prefix}-INITIAL_FORMS"], data[f"{self.prefix}-TOTAL_FORMS"] = len(old), len(old + new)
        del self.management_form


def _is_edited(row: dict[str, str]) -> bool:
    return "DELETE" not in row and any(row.get(f"initial-{name}", value) != value for name, value in row.items())


class SecretInput(forms.PasswordInput):
    """A box that never shows its secret. While the form has errors, a ticket stands for the one that was typed."""

    ticket = ""

    def render(self, name: str, *args: Any, **kwargs: Any) -> SafeString:
        box = super().render(name, *args, **kwargs)
        return format_html('{}<input type="hidden" name="held-{}" value="{}">', box, name, self.ticket)


class SettingsForm(FreshForm):
    """A secret is write-only: left empty it stays, and a lone hyphen removes it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, box in self._secrets().items():
            state = "Set. Type a new one, or - to remove it." if getattr(self.instance, name) else "Not set"
            box.attrs.update(placeholder=state, autocomplete="new-password", size=40)

    def full_clean(self) -> None:
        self._typed: dict[str, str] = {}
        super().full_clean()
        for name, box in self._secrets().items():
            if self.errors and name not in self.errors and (typed := self._typed.get(name)):
                box.ticket = confirmation.hold(typed)
                box.attrs["placeholder"] = "What you typed is kept for your next Save."

    def clean(self) -> dict[str, Any]:
        for name in self._secrets():
            typed = self.cleaned_data.get(name)
            if typed == "" and (ticket := self.data.get(f"held-{name}")) and not (typed := confirmation.peek(ticket)):
                self.add_error(name, "What you typed earlier is no longer kept. Type it again.")
            self._typed[name] = typed or ""
            self.cleaned_data[name] = "" if typed == "-" else typed or getattr(self.instance, name)
        return super().clean()

    def _secrets(self) -> dict[str, SecretInput]:
        return {name: field.widget for name, field in self.fields.items() if isinstance(field.widget, SecretInput)}
