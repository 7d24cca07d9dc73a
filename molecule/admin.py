from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from hermesbridge import config
from hermesbridge.admin.base import ModelAdmin, RecordAdmin, SettingsAdmin
from hermesbridge.admin.lists import badge, named
from hermesbridge.dashboard.menu import Section
from hermesbridge.lib.text import clip
from molecule import inbox, outbox
from molecule.models import Chat, Delivery, MoleculeSettings, Offer, molecule_settings

_TONES = {"waiting": "held", "delivered": "good", "failed": "bad"}


class _MoleculePage(ModelAdmin):
    section = Section.MOLECULE

    def is_in_use(self) -> bool:
        return molecule_settings().molecule_enabled


@admin.register(MoleculeSettings)
class MoleculeSettingsAdmin(_MoleculePage, SettingsAdmin):
    position = 90
    doctor_checks = ("molecule",)
    switches = ("molecule_enabled",)
    fieldsets = [
        ("Answering", {"fields": ["molecule_enabled", "molecule_profile", "molecule_shared_conversation"]}),
        ("Listening", {"fields": ["molecule_host", "molecule_port", "molecule_secret"]}),
        ("Replying", {"fields": ["molecule_callback_url", "molecule_callback_hosts"]}),
    ]
    change_form_template = "molecule/settings.html"
    actions = ["share", "keep_apart"]

    def get_urls(self) -> list[URLPattern]:
        reveal = self.admin_site.admin_view(require_POST(self.reveal_view))
        return [path("secret/", reveal, name="molecule_secret"), *super().get_urls()]

    def reveal_view(self, request: HttpRequest) -> HttpResponse:
        """Show the secret on a page of its own, so that it is in no other page and no stored message."""
        page = {"title": "Molecule's secret", "secret": config.reveal("molecule_secret")}
        return TemplateResponse(request, "molecule/secret.html", self.admin_site.each_context(request) | page)

    def save_model(self, request: HttpRequest, obj: MoleculeSettings, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if obj.molecule_secret != form.cleaned_data["molecule_secret"]:
            self.message_user(request, "A secret was made, which the runtime needs. Reveal it under Molecule settings.")

    def share(self, request: HttpRequest, _queryset: QuerySet[MoleculeSettings]) -> None:
        config.change({"molecule_shared_conversation": True})
        self.message_user(request, "Nameless senders share one conversation from now on.")

    def keep_apart(self, request: HttpRequest, queryset: QuerySet[MoleculeSettings]) -> None:
        queryset.update(molecule_shared_conversation=False, sharing_offer=Offer.ANSWERED)
        self.message_user(request, "Nameless senders stay apart. Molecule settings can change that.")


@admin.register(Chat)
class ChatAdmin(_MoleculePage, RecordAdmin):
    list_display = ["name", "last_sender", "message_count", "last_message_at", "replies"]
    fields = ["name", "last_sender", "conversation", "callback_url", "message_count", "last_message_at", "replies"]
    search_fields = ["name", "last_sender"]
    help_texts = {"replies": "What was sent back to this chat, or waits to be."}
    actions = ["start_afresh"]

    def buttons(self, chat: Chat) -> dict[str, str]:
        return {"start_afresh": "Start afresh"}

    @admin.display(description="replies")
    def replies(self, chat: Chat) -> str:
        deliveries = reverse("admin:molecule_delivery_changelist")
        return format_html('<a href="{}?message__chat={}">Deliveries</a>', deliveries, chat.pk)

    @admin.action(description="Start afresh: the next message sees no earlier one")
    def start_afresh(self, request: HttpRequest, queryset: QuerySet[Chat]) -> None:
        for chat in queryset:
            inbox.start_afresh(chat)
        self.message_user(request, f"The next message begins a new conversation in: {named(list(queryset))}.")


@admin.register(Delivery)
class DeliveryAdmin(_MoleculePage, RecordAdmin):
    list_display = ["queued_at", "chat", "state", "attempts", "error"]
    list_filter = ["status"]
    list_select_related = ["message__chat"]
    search_fields = ["=message__name", "message__chat__name", "=task_public_id"]
    search_help_text = "By chat id, message id or task id."
    actions = ["send_again"]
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

    def buttons(self, delivery: Delivery) -> dict[str, str]:
        return {"send_again": "Send again"}

    def is_live(self, delivery: Delivery) -> bool:
        return delivery.status == Delivery.Status.WAITING

    @admin.display(description="status")
    def state(self, delivery: Delivery) -> str:
        return badge(delivery.get_status_display(), _TONES.get(delivery.status, "idle"))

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
        names = named(list(queryset.select_related("message")))
        outbox.send_again(queryset)
        self.message_user(request, f"Back in the outbox: {names}. Hermes is not asked again.")
