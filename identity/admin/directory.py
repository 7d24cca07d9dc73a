"""Peers, accounts, boards and the settings."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from hermesbridge.admin.base import FreshForm, ModelAdmin, SettingsAdmin, TabularInline, client_inlines
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from identity import lookup, snapshot
from identity.models import Account, Board, IdentitySettings, Peer, PeerGrant


@admin.register(IdentitySettings)
class IdentitySettingsAdmin(SettingsAdmin):
    fields = ["fallback_peer", "enforce_context_peer"]


class _DirectoryAdmin(ModelAdmin):
    form = FreshForm
    show_facets = admin.ShowFacets.NEVER

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if request.method == "GET" and (problem := _why_hermes_cannot_see()):
            messages.warning(request, problem)
        return super().changelist_view(request, extra_context)


def _why_hermes_cannot_see() -> str | None:
    if not snapshot.link():
        return f"Hermes uses none of this until `{program.NAME} connect hermes` has installed the plugin."
    if not snapshot.holds(lookup.directory()):
        return f"Hermes does not see the latest changes. Check that {snapshot.path().parent} is writable."
    return None


@admin.register(Peer)
class PeerAdmin(_DirectoryAdmin):
    list_display = ["name", "is_owner", "its_accounts"]
    list_filter = ["is_owner"]
    search_fields = ["name"]
    fields = ["name", "is_owner"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Peer]:
        return Peer.objects.prefetch_related("accounts")

    def get_readonly_fields(self, request: HttpRequest, obj: Peer | None = None) -> list[str]:
        # Honcho would keep the memories under the old name.
        return ["name"] if obj else []

    @admin.display(description="accounts")
    def its_accounts(self, peer: Peer) -> str:
        return clip(", ".join(map(str, peer.accounts.all())), 200)


@admin.register(Account)
class AccountAdmin(_DirectoryAdmin):
    list_display = ["platform", "user_id", "peer"]
    list_display_links = ["platform", "user_id"]
    list_filter = ["platform"]
    search_fields = ["user_id", "peer__name"]
    autocomplete_fields = ["peer"]


@admin.register(Board)
class BoardAdmin(_DirectoryAdmin):
    list_display = ["slug", "peer"]
    autocomplete_fields = ["peer"]


@client_inlines.add
class PeerGrantInline(TabularInline):
    model = PeerGrant
    autocomplete_fields = ["peer"]
    extra = 0
