"""Clients: what each may use, how to connect it, and its token."""

import json
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse

from hermesbridge import hooks, owner_log, reach
from hermesbridge.admin.base import ModelAdmin
from hermesbridge.admin.lists import badge
from hermesbridge.auth import clients, tokens
from hermesbridge.auth.oauth import grants
from hermesbridge.connect.targets import TARGETS
from hermesbridge.dashboard import confirmation
from hermesbridge.dashboard.menu import Section
from hermesbridge.lib import program
from hermesbridge.models import Client, Group, bridge_settings
from hermesbridge.storage import data_folder

HISTORY_ROWS = 5


@admin.register(Client)
class ClientAdmin(ModelAdmin):
    section, position = Section.ACCESS, 10
    actions = ["revoke"]
    fieldsets = [
        (None, {"fields": ["name", "is_active", "last_seen"]}),
        ("What it may use", {"fields": [group.value for group in Group]}),
        ("Limits", {"fields": ["read_only", "remote", "rate_limit", "soft_errors", "ask_in_client"]}),
    ]
    help_texts = {"is_active": "A revoked client's token opens nothing."}

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        columns = [inline.column for inline in hooks.client_inlines if hasattr(inline, "column")]
        return ["name", "may_use", *columns, "read_only", "remote", "state", "last_seen"]

    def get_urls(self) -> list[URLPattern]:
        guarded = self.admin_site.admin_view
        return [
            path("<int:pk>/url/", guarded(self.reveal_view), name="hermesbridge_client_url"),
            path("<int:pk>/token/", guarded(self.new_token_view), name="hermesbridge_client_token"),
            *super().get_urls(),
        ]

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if (client := context["original"]) and client.pk:
            client = Client.objects.get(pk=client.pk)  # A form with errors has changed its own copy.
            context |= {"reach": reach.describe(client), "history": owner_log.about(client)[:HISTORY_ROWS]}
            context["apps"] = grants.current().filter(client=client)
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
        if request.method != "POST" and confirmation.peek(request.GET.get("new", "")) != pk:
            return HttpResponseNotAllowed(["POST"])
        client = get_object_or_404(Client, pk=pk)
        page = {"url": tokens.url_of(client), "token_file": data_folder.token_file(client.name)}
        return self._page(request, "url.html", f"The URL of {client}", client=client, **page)

    def new_token_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        """Say what a new token ends. On a yes, make it and lead to its URL."""
        client = get_object_or_404(Client, pk=pk)
        if request.method != "POST":
            apps = grants.current().filter(client=client)
            return self._page(request, "new_token.html", f"Give {client} a new token?", client=client, apps=apps)

        def rotate() -> HttpResponse:
            signed_out = "".join(f" The app “{grant.app}” is signed out." for grant in clients.rotate(client))
            messages.success(request, f"{client} has a new token.{signed_out}")
            return redirect(reverse("admin:hermesbridge_client_url", args=[pk], query={"new": confirmation.hold(pk)}))

        return confirmation.ask_first(request, rotate)

    def _page(self, request: HttpRequest, template: str, title: str, **values: Any) -> HttpResponse:
        page = self.admin_site.each_context(request) | {"title": title, **values}
        return TemplateResponse(request, f"admin/hermesbridge/client/{template}", page)

    def get_readonly_fields(self, request: HttpRequest, obj: Client | None = None) -> list[str]:
        return ["is_active", "last_seen", *(["name"] if obj else [])]

    def get_fieldsets(self, request: HttpRequest, obj: Client | None = None) -> Any:
        return self.fieldsets if obj else [(None, {"fields": ["name"]}), *self.fieldsets[1:]]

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

    @admin.display(description="state")
    def state(self, client: Client) -> str:
        return badge("Revoked", "bad") if client.revoked else badge("Active", "good")

    @admin.action(description="Revoke")
    def revoke(self, request: HttpRequest, queryset: QuerySet[Client]) -> None:
        for client in queryset:
            clients.revoke(client)
            self.message_user(request, f"Revoked {client}.")
