"""Clients: what each may use, how to connect it, and its token."""

import json
from functools import partial
from typing import Any

from django.contrib import admin
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.views.decorators.http import require_POST

from hermesbridge import hooks, reach
from hermesbridge.admin.base import ModelAdmin
from hermesbridge.auth import clients, tokens
from hermesbridge.connect.targets import TARGETS
from hermesbridge.dashboard.menu import Section
from hermesbridge.lib import program
from hermesbridge.models import Client, Group, bridge_settings
from hermesbridge.storage import data_folder

HISTORY_ROWS = 5


@admin.register(Client)
class ClientAdmin(ModelAdmin):
    section, position = Section.ACCESS, 10
    list_display = ["name", "may_use", "read_only", "remote", "is_active", "last_seen"]
    actions = ["rotate", "revoke"]
    fieldsets = [
        (None, {"fields": ["name", "is_active", "last_seen"]}),
        ("What it may use", {"fields": [group.value for group in Group]}),
        ("Limits", {"fields": ["read_only", "remote", "rate_limit", "soft_errors", "ask_in_client"]}),
    ]
    help_texts = {"is_active": "A revoked client's token opens nothing."}

    def buttons(self, client: Client) -> dict[str, str]:
        if client.revoked:
            return {"rotate": "Let it in again, with a new token"}
        return {"rotate": "Give it a new token", "revoke": "Revoke it"}

    def get_urls(self) -> list[URLPattern]:
        reveal = self.admin_site.admin_view(require_POST(self.reveal_view))
        return [path("<int:pk>/url/", reveal, name="hermesbridge_client_url"), *super().get_urls()]

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if (client := context["original"]) and client.pk:
            client = Client.objects.get(pk=client.pk)  # A form with errors has changed its own copy.
            context |= {"reach": reach.describe(client), "history": clients.history(client)[:HISTORY_ROWS]}
        if client and client.pk and not client.revoked:
            command, *arguments = program.command("stdio", "--client", client.name)
            server = {"command": command, "args": arguments, "env": {"HERMESBRIDGE_HOME": str(data_folder.path())}}
            context["connecting"] = {
                "rest": "" if client.has_tools else f"{tokens.local_url()}/api/v1/",
                "known": client.name in TARGETS,
                "entry": json.dumps({"hermesbridge": server}, ensure_ascii=False)[1:-1],
                "url": f"{tokens.local_url()}/mcp",
                "token_file": data_folder.token_file(client.name),
                "tunnel": bridge_settings().tunnel_host,
            }
        return super().render_change_form(request, context, *args, **kwargs)

    def reveal_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        """Show the URL on a page of its own, so that the token is in no other page and no stored message."""
        client = get_object_or_404(Client, pk=pk)
        page = {"title": f"The URL of {client}", "client": client, "url": tokens.url_of(client)}
        return TemplateResponse(
            request, "admin/hermesbridge/client/url.html", self.admin_site.each_context(request) | page
        )

    def get_readonly_fields(self, request: HttpRequest, obj: Client | None = None) -> list[str]:
        return ["is_active", "last_seen", *(["name"] if obj else [])]

    def get_inlines(self, request: HttpRequest, obj: Client | None) -> list[Any]:
        return list(hooks.client_inlines)

    def save_model(self, request: HttpRequest, obj: Client, form: Any, change: bool) -> None:
        if change:
            obj.save()
        else:
            clients.give_token(obj)

    def delete_model(self, request: HttpRequest, obj: Client) -> None:
        obj.delete()
        transaction.on_commit(partial(data_folder.token_file(obj.name).unlink, missing_ok=True))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Client]) -> None:
        for client in queryset:
            self.delete_model(request, client)

    @admin.display(description="may use")
    def may_use(self, client: Client) -> str:
        return ", ".join(client.groups)

    @admin.display(description="active", boolean=True)
    def is_active(self, client: Client) -> bool:
        return not client.revoked

    @admin.action(description="Give a new token (and let in again, if revoked)")
    def rotate(self, request: HttpRequest, queryset: QuerySet[Client]) -> None:
        for client in queryset:
            clients.rotate(client)
            self.message_user(request, f"The new token of {client} is in {data_folder.token_file(client.name)}")

    @admin.action(description="Revoke")
    def revoke(self, request: HttpRequest, queryset: QuerySet[Client]) -> None:
        for client in queryset:
            clients.revoke(client)
            self.message_user(request, f"Revoked {client}.")
