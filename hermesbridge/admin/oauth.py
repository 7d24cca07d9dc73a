"""OAuth's page: pairing above, and the grants below."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.views.decorators.http import require_POST

from hermesbridge import reach
from hermesbridge.admin.base import RecordAdmin
from hermesbridge.auth import clients, tokens
from hermesbridge.auth.oauth import discovery, grants, pairing
from hermesbridge.dashboard.menu import Section
from hermesbridge.errors import BridgeError
from hermesbridge.models import Client, OAuthGrant, bridge_settings

_LIST = "admin:hermesbridge_oauthgrant_changelist"
_TYPED = "typed_for_pairing"


@admin.register(OAuthGrant)
class OAuthGrantAdmin(RecordAdmin):
    section, position = Section.ACCESS, 40
    list_display = ["app_name", "client", "returns_to", "created_at", "state"]
    fields = ["app_name", "client", "state", "redirect_uri", "resource", "created_at", "expires_at"]
    readonly_fields = ["app_name", "state"]
    actions = ["revoke"]
    help_texts = {"app_name": "The name that it gave itself.", "state": "Whether its tokens open anything just now."}

    def is_in_use(self) -> bool:
        return discovery.is_on()

    def buttons(self, row: OAuthGrant) -> dict[str, str]:
        return {"revoke": "Revoke"}

    def get_queryset(self, request: HttpRequest) -> QuerySet[OAuthGrant]:
        return grants.current()

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        # A grant goes with its client. On its own pages it is revoked, which the audit trail records.
        return "/oauthgrant/" not in request.path

    def get_urls(self) -> list[URLPattern]:
        views = {"open": self.open_view, "close": self.close_view, "approve": self.approve_view}
        own = [
            path(f"{name}/", self.admin_site.admin_view(require_POST(view)), name=f"oauth_{name}")
            for name, view in views.items()
        ]
        return [*own, *super().get_urls()]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        tunnel = bridge_settings().tunnel_host
        page = {
            "is_on": discovery.is_on(),
            "address": (f"https://{tunnel}" if tunnel else tokens.local_url()) + discovery.RESOURCE,
            "open_until": pairing.open_until(),
            "waiting": pairing.waiting(),
            "clients": Client.objects.filter(revoked=False),
        }
        if "X-Refresh" not in request.headers:
            page["typed"] = request.session.pop(_TYPED, None)
        return super().changelist_view(request, page)

    def open_view(self, request: HttpRequest) -> HttpResponse:
        pairing.begin()
        return redirect(_LIST)

    def close_view(self, request: HttpRequest) -> HttpResponse:
        pairing.end()
        return redirect(_LIST)

    def approve_view(self, request: HttpRequest) -> HttpResponse:
        typed = {name: request.POST.get(name, "")[:100] for name in ("code", "client")}
        try:
            grant = pairing.approve(typed["code"], clients.named(typed["client"]))
        except BridgeError as error:
            messages.error(request, error.message)
            request.session[_TYPED] = typed
            return redirect(_LIST)
        powers = "".join(f" It {phrase}." for phrase in reach.describe(grant.client))
        messages.success(request, f"Approved {grant}. Its access goes to {grant.redirect_host}.{powers}")
        if caution := grants.caution(grant):
            messages.warning(request, caution)
        return redirect(_LIST)

    def act_view(self, request: HttpRequest, pk: int, action: str) -> HttpResponse:
        """Lead to the list, since the grant's own page is gone."""
        super().act_view(request, pk, action)
        return redirect(_LIST)

    @admin.display(description="app")
    def app_name(self, grant: OAuthGrant) -> str:
        return str(grant.app)

    @admin.display(description="sent back to")
    def returns_to(self, grant: OAuthGrant) -> str:
        return grant.redirect_host

    @admin.display(description="state")
    def state(self, grant: OAuthGrant) -> str:
        return grants.caution(grant) or "Active"

    @admin.action(description="Revoke")
    def revoke(self, request: HttpRequest, queryset: QuerySet[OAuthGrant]) -> None:
        for grant in queryset:
            grants.revoke(grant)
            self.message_user(request, f"Revoked {grant}.")
