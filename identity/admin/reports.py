"""What the plugin has reported."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from hermesbridge.admin.base import RecordAdmin
from hermesbridge.dashboard import confirmation
from identity import peers, reports
from identity.admin.directory import MemoryPage
from identity.models import Account, FlaggedCard, Peer, UnmappedAccount

MAX_SUGGESTIONS = 500


@admin.register(FlaggedCard)
class FlaggedCardAdmin(MemoryPage, RecordAdmin):
    list_display = ["card", "board", "peer", "seen_at"]
    list_display_links = None
    search_fields = ["card", "board"]


@admin.register(UnmappedAccount)
class UnmappedAccountAdmin(MemoryPage, RecordAdmin):
    position = 30
    list_display = ["platform", "user_id", "name", "seen_at", "map_to"]
    list_display_links = None
    search_fields = ["user_id", "name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[UnmappedAccount]:
        return reports.still_unmapped()

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_POST(self.map_view))
        return [path("<int:pk>/map/", view, name="identity_unmappedaccount_map"), *super().get_urls()]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        peers = Peer.objects.values_list("name", flat=True)[:MAX_SUGGESTIONS]
        return super().changelist_view(request, {"title": "Unmapped accounts", "peers": peers})

    @admin.display(description="map to peer")
    def map_to(self, seen: UnmappedAccount) -> str:
        # The row's form is outside the table, since the list is one form already.
        return format_html(
            '<input type="text" name="peer" form="map-{0}" list="peers" required aria-label="Peer of {1}" '
            'placeholder="A peer, old or new"> '
            '<input type="submit" form="map-{0}" value="Map" style="padding: 6px 12px">',
            seen.pk,
            seen,
        )

    def map_view(self, request: HttpRequest, pk: int) -> HttpResponse:
        return confirmation.ask_first(request, lambda: self._map(request, get_object_or_404(UnmappedAccount, pk=pk)))

    def _map(self, request: HttpRequest, seen: UnmappedAccount) -> HttpResponse:
        peer = request.POST.get("peer", "")
        if account := Account.objects.filter(platform=seen.platform, user_id=seen.user_id).first():
            messages.error(request, f"{account} was mapped to {account.peer} meanwhile. Move it under Accounts.")
        else:
            peers.refuse_a_lookalike(peer)
            account = peers.put_account(seen.platform, seen.user_id, peer)
            messages.success(request, f"{account} is now {account.peer}. A chat that is under way changes after /new.")
        return redirect("admin:identity_unmappedaccount_changelist")
