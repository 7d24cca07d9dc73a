from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from hermesbridge import clients, home
from hermesbridge.admin.base import FreshForm, ModelAdmin, client_inlines
from hermesbridge.models import Client, Group


@admin.register(Client)
class ClientAdmin(ModelAdmin):
    form = FreshForm
    list_display = ["name", "may_use", "read_only", "remote", "is_active", "last_seen"]
    actions = ["rotate", "revoke"]
    fieldsets = [
        (None, {"fields": ["name", "is_active", "last_seen"]}),
        ("What it may use", {"fields": [group.value for group in Group]}),
        ("Limits", {"fields": ["read_only", "remote", "soft_errors"]}),
    ]

    def get_readonly_fields(self, request: HttpRequest, obj: Client | None = None) -> list[str]:
        return ["is_active", "last_seen", *(["name"] if obj else [])]

    def get_inlines(self, request: HttpRequest, obj: Client | None) -> list[Any]:
        return list(client_inlines)

    def save_model(self, request: HttpRequest, obj: Client, form: Any, change: bool) -> None:
        if change:
            obj.save()
        else:
            clients.issue_token(obj)

    def delete_model(self, request: HttpRequest, obj: Client) -> None:
        obj.delete()
        home.token_file(obj.name).unlink(missing_ok=True)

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
            clients.issue_token(client)
            self.message_user(request, f"The new token of {client} is in {home.token_file(client.name)}")

    @admin.action(description="Revoke")
    def revoke(self, request: HttpRequest, queryset: QuerySet[Client]) -> None:
        for client in queryset:
            clients.revoke(client)
            self.message_user(request, f"Revoked {client}.")
