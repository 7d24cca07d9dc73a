from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from hermesbridge.admin.base import RecordAdmin, SettingsAdmin
from hermesbridge.lib.text import clip
from molecule import inbox, outbox
from molecule.models import Chat, Delivery, MoleculeSettings, molecule_settings


@admin.register(MoleculeSettings)
class MoleculeSettingsAdmin(SettingsAdmin):
    fieldsets = [
        ("Answering", {"fields": ["molecule_enabled", "molecule_profile", "molecule_shared_conversation"]}),
        ("Listening", {"fields": ["molecule_host", "molecule_port", "molecule_secret"]}),
        ("Replying", {"fields": ["molecule_callback_url", "molecule_callback_hosts"]}),
    ]


@admin.register(Chat)
class ChatAdmin(RecordAdmin):
    list_display = ["name", "last_sender", "message_count", "last_message_at", "replies"]
    fields = ["name", "last_sender", "conversation", "callback_url", "message_count", "last_message_at", "replies"]
    search_fields = ["name", "last_sender"]
    help_texts = {"replies": "What was sent back to this chat, or waits to be."}
    actions = ["start_afresh"]

    @admin.display(description="replies")
    def replies(self, chat: Chat) -> str:
        deliveries = reverse("admin:molecule_delivery_changelist")
        return format_html('<a href="{}?message__chat={}">Deliveries</a>', deliveries, chat.pk)

    @admin.action(description="Start afresh: the next message sees no earlier one")
    def start_afresh(self, request: HttpRequest, queryset: QuerySet[Chat]) -> None:
        for chat in queryset:
            inbox.start_afresh(chat)
        self.message_user(request, "The next message in each of these chats begins a new conversation.")


@admin.register(Delivery)
class DeliveryAdmin(RecordAdmin):
    list_display = ["queued_at", "chat", "status", "attempts", "error"]
    list_filter = ["status"]
    list_select_related = ["message__chat"]
    search_fields = ["=message__name", "message__chat__name", "=task_public_id"]
    search_help_text = "By chat id, message id or task id."
    actions = ["send_again"]
    change_form_template = "molecule/delivery.html"
    fieldsets = [
        (None, {"fields": ["chat", "message", "task", "task_state", "content"]}),
        ("Sending", {"fields": ["status", "callback", "attempts", "last_error"]}),
        ("Times", {"fields": ["queued_at", "last_attempt_at", "next_attempt_at"]}),
    ]
    help_texts = {
        "chat": "Where the message came from.",
        "task": "The task that gave this reply.",
        "callback": "Where the reply is sent.",
    }

    def get_queryset(self, request: HttpRequest) -> QuerySet[Delivery]:
        return Delivery.objects.defer("content")

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup == "message__chat" or super().lookup_allowed(lookup, value, request)

    def get_urls(self) -> list[URLPattern]:
        view: Any = self.admin_site.admin_view(self.send_one_again)
        return [path("<int:pk>/again/", view, name="molecule_delivery_again"), *super().get_urls()]

    @admin.display(description="chat")
    def chat(self, delivery: Delivery) -> str:
        chat = delivery.message.chat
        page = reverse("admin:molecule_chat_change", args=[chat.pk])
        return format_html('<a href="{}" title="{}">{}</a>', page, chat.name, clip(chat.name, 16))

    @admin.display(description="task")
    def task(self, delivery: Delivery) -> str:
        if (pk := delivery.message.task_id) is None:
            return delivery.task_public_id
        return format_html('<a href="{}">{}</a>', reverse("admin:a2a_task_change", args=[pk]), delivery.task_public_id)

    @admin.display(description="callback")
    def callback(self, delivery: Delivery) -> str:
        return delivery.message.callback_url or f"The default: {molecule_settings().molecule_callback_url or 'none'}"

    @admin.display(description="last error")
    def error(self, delivery: Delivery) -> str:
        return clip(delivery.last_error, 40)

    @admin.action(description="Send again")
    def send_again(self, request: HttpRequest, queryset: QuerySet[Delivery]) -> None:
        self.message_user(request, f"Back in the outbox: {outbox.send_again(queryset)}. Hermes is not asked again.")

    @method_decorator(require_POST)
    def send_one_again(self, request: HttpRequest, pk: int) -> HttpResponse:
        self.send_again(request, Delivery.objects.filter(pk=pk))
        return redirect("admin:molecule_delivery_change", pk)
