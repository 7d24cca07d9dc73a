"""The paired chats, and a button that pairs another."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.views.decorators.http import require_POST

from hermesbridge.admin.base import RecordAdmin
from hermesbridge.chat import pairing
from hermesbridge.dashboard.menu import Section
from hermesbridge.models import PairedChat


@admin.register(PairedChat)
class PairedChatAdmin(RecordAdmin):
    section, position = Section.ACCESS, 45
    list_display = ["user_id", "name", "platform", "profile", "created_at"]
    fields = ["user_id", "name", "platform", "chat_id", "profile", "created_at"]
    actions = ["remove"]
    dangerous = ("remove",)
    help_texts = {
        "platform": "Where the chat is.",
        "chat_id": "The platform's id for the chat. Answers count only there.",
        "created_at": "When its code was sent.",
    }

    def is_in_use(self) -> bool:
        return pairing.is_in_use()

    def buttons(self, row: PairedChat) -> dict[str, str]:
        return {"remove": "Remove"}

    def get_urls(self) -> list[URLPattern]:
        pair = self.admin_site.admin_view(require_POST(self.pair_view))
        return [path("pair/", pair, name="chat_pair"), *super().get_urls()]

    def pair_view(self, request: HttpRequest) -> HttpResponse:
        """Show the code in this answer alone. A message would put it in a cookie, which other ports are sent too."""
        page: dict[str, Any] = {"title": "Pair a chat", "command": pairing.begin()}
        template = "admin/hermesbridge/pairedchat/pair.html"
        return TemplateResponse(request, template, self.admin_site.each_context(request) | page)

    def act_view(self, request: HttpRequest, pk: int, action: str) -> HttpResponse:
        """Lead to the list, since the chat's own page is gone."""
        super().act_view(request, pk, action)
        return redirect("admin:hermesbridge_pairedchat_changelist")

    @admin.action(description="Remove")
    def remove(self, request: HttpRequest, queryset: QuerySet[PairedChat]) -> None:
        for chat in queryset:
            chat.delete()
            self.message_user(request, f"Removed the chat with {chat}.")
