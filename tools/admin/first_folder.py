"""The page on which the owner approves a folder at one of the three levels of `setup`."""

import os
from pathlib import Path

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from hermesbridge.connect import setup
from hermesbridge.connect.setup import AccessLevel
from hermesbridge.dashboard import confirmation
from hermesbridge.errors import BridgeError


class FolderForm(forms.Form):
    path = forms.CharField(
        label="Folder",
        max_length=4096,
        help_text="Its full path, such as ~/code/my-project.",
        widget=forms.TextInput({"class": "vTextField", "autofocus": True}),
    )
    access = forms.ChoiceField(
        label="What clients may do there",
        choices=[(level.value, f"{level.capitalize()}: {level.meaning}") for level in AccessLevel],
        widget=forms.RadioSelect,
    )

    def clean_path(self) -> Path:
        # Windows's "Copy as path" adds quotes.
        folder = Path(os.path.expanduser(self.cleaned_data["path"].strip("\"'")))
        if not folder.is_absolute():
            raise forms.ValidationError("Give the folder's full path.")
        return folder

    def clean(self) -> None:
        confirmation.refuse_if_declined(self)


def view(request: HttpRequest) -> HttpResponse:
    return confirmation.ask_first(request, lambda: _approve(request), has_form=True)


def _approve(request: HttpRequest) -> HttpResponse:
    form = FolderForm(request.POST or None, initial={"access": request.GET.get("access", AccessLevel.READ)})
    if form.is_valid():
        folder, level = form.cleaned_data["path"], AccessLevel(form.cleaned_data["access"])
        try:
            shut = setup.grant(folder, level)
        except BridgeError as error:
            form.add_error("path", error.message.removeprefix("path: "))
        else:
            messages.success(request, " ".join([f"Clients may now {level} in {folder}.", *shut]))
            return redirect("admin:index")
    page = admin.site.each_context(request) | {"title": "Approve a folder", "form": form}
    return TemplateResponse(request, "dashboard/first_folder.html", page)
