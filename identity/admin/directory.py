"""Peers, accounts, boards and the settings."""

from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from hermesbridge.admin.base import FreshForm, ModelAdmin, SettingsAdmin, TabularInline
from hermesbridge.dashboard.menu import Section
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from identity import peers, snapshot
from identity.models import Account, Board, FlaggedCard, IdentitySettings, Peer, PeerGrant, UnmappedAccount


class MemoryPage(ModelAdmin):
    """A page about who is who, which matters once there is a peer or Hermes has reported an account."""

    section = Section.MEMORY

    def is_in_use(self) -> bool:
        return any(model.objects.exists() for model in (Peer, UnmappedAccount, FlaggedCard))


@admin.register(IdentitySettings)
class IdentitySettingsAdmin(MemoryPage, SettingsAdmin):
    position = 90
    doctor_checks = ("plugin", "identity", "account", "fallback", "honcho")
    fields = ["fallback_peer", "enforce_context_peer"]


class _DirectoryAdmin(MemoryPage):
    show_facets = admin.ShowFacets.NEVER

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        is_opened = request.method == "GET" and "X-Refresh" not in request.headers
        if is_opened and (problem := _why_hermes_cannot_see()):
            messages.warning(request, problem)
        return super().changelist_view(request, extra_context)


def _why_hermes_cannot_see() -> str | None:
    if not snapshot.link():
        return f"Hermes uses none of this until `{program.NAME} connect hermes` has installed the plugin."
    if not snapshot.holds(peers.directory()):
        return f"Hermes does not see the latest changes. Check that {snapshot.path().parent} is writable."
    return None


class PeerForm(FreshForm):
    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        try:
            peers.refuse_a_lookalike(name)
        except BridgeError as error:
            raise ValidationError(error.message) from None
        return name


@admin.register(Peer)
class PeerAdmin(_DirectoryAdmin):
    form = PeerForm
    position = 10
    list_display = ["name", "is_owner", "its_accounts"]
    list_filter = ["is_owner"]
    search_fields = ["name"]
    fields = ["name", "is_owner"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Peer]:
        return Peer.objects.prefetch_related("accounts")

    def get_readonly_fields(self, request: HttpRequest, obj: Peer | None = None) -> list[str]:
        # Honcho would keep the memories under the old name.
        return ["name"] if obj else []

    def delete_model(self, request: HttpRequest, obj: Peer) -> None:
        self.delete_queryset(request, Peer.objects.filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Peer]) -> None:
        if queryset.filter(name=(fallback := IdentitySettings.load().fallback_peer)).exists():
            messages.warning(request, f"{fallback} was the fallback peer, so there is none now.")
        for peer in queryset:
            peers.remove_peer(peer.name)

    @admin.display(description="accounts")
    def its_accounts(self, peer: Peer) -> str:
        return clip(", ".join(map(str, peer.accounts.all())), 200)


@admin.register(Account)
class AccountAdmin(_DirectoryAdmin):
    position = 20
    list_display = ["platform", "user_id", "peer"]
    list_display_links = ["platform", "user_id"]
    list_filter = ["platform"]
    search_fields = ["user_id", "peer__name"]
    autocomplete_fields = ["peer"]


@admin.register(Board)
class BoardAdmin(_DirectoryAdmin):
    position = 40
    list_display = ["slug", "peer"]
    autocomplete_fields = ["peer"]


class PeerGrantInline(TabularInline):
    model = PeerGrant
    autocomplete_fields = ["peer"]
    extra = 0
