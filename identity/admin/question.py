"""The page that answers "who would this be, and why?"."""

from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path

from hermesbridge.admin.base import RecordAdmin
from hermesbridge.hermes_plugin import resolver
from hermesbridge.hermes_plugin.resolver import CardMention, Person, resolve
from identity import peers
from identity.admin.directory import MemoryPage
from identity.models import Question


class AccountForm(forms.Form):
    platform = forms.CharField(
        max_length=resolver.MAX_PLATFORM, help_text="Such as discord, terminal, bridge or molecule."
    )
    user_id = forms.CharField(
        label="Id",
        max_length=resolver.MAX_ID,
        help_text="For the terminal it is default, and for bridge a client's name.",
    )

    def subject(self) -> Person:
        return Person(self.cleaned_data["platform"], self.cleaned_data["user_id"])


class CardForm(forms.Form):
    body = forms.CharField(
        required=False, widget=forms.Textarea(attrs={"rows": 6, "cols": 60}), help_text="The card's text."
    )
    board = forms.CharField(required=False, max_length=64, help_text="The slug of its board. Empty means default.")

    def subject(self) -> CardMention:
        return CardMention(self.cleaned_data["body"], self.cleaned_data["board"] or "default")


@admin.register(Question)
class QuestionAdmin(MemoryPage, RecordAdmin):
    position = 60

    def get_urls(self) -> list[URLPattern]:
        return [path("", self.admin_site.admin_view(self.changelist_view), name="identity_question_changelist")]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        asked: dict[str, AccountForm | CardForm] = {
            "An account": AccountForm(request.POST if "platform" in request.POST else None),
            "A kanban card": CardForm(request.POST if "body" in request.POST else None),
        }
        sections = [
            (title, form, resolve(peers.directory(), form.subject()) if form.is_valid() else None)
            for title, form in asked.items()
        ]
        page = {"title": "Who would this be, and why?", "sections": sections, "opts": self.opts}
        return TemplateResponse(request, "admin/identity/question.html", self.admin_site.each_context(request) | page)
