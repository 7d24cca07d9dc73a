"""Grants: whose token opens what, and how a grant ends."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from hermesbridge.auth import clients
from hermesbridge.auth.clients import Caller
from hermesbridge.auth.oauth import discovery
from hermesbridge.auth.tokens import digest
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network, program
from hermesbridge.lib.text import clip
from hermesbridge.models import bridge_settings
from hermesbridge.models.oauth import OAuthAccessToken, OAuthApp, OAuthGrant, OAuthRefreshToken
from hermesbridge.storage import config_cache

IDLE_LIFETIME = timedelta(days=30)
"""How long a grant lasts after it was last given tokens."""
KEPT_REFRESH_TOKENS = 1000
"""How many of one grant's used refresh tokens are remembered."""


@dataclass(frozen=True)
class _AccessToken:
    grant_id: int
    client_id: int
    resource: str
    expires: datetime


@config_cache.cached
def _access_tokens() -> Mapping[str, _AccessToken]:
    columns = ("token_checksum", "grant_id", "grant__client_id", "grant__resource", "expires")
    return {row[0]: _AccessToken(*row[1:]) for row in OAuthAccessToken.objects.values_list(*columns)}


@config_cache.cached
def _grant_ids() -> frozenset[int]:
    return frozenset(OAuthGrant.objects.values_list("pk", flat=True))


def authenticate(token: str, resource: str) -> Caller | None:
    """Give the client that an access token acts as, if it is current and was issued for this very address."""
    found = _access_tokens().get(digest(token)) if discovery.is_on() else None
    if found is None or found.resource != resource or found.expires <= timezone.now():
        return None
    caller = clients.active().get(found.client_id)
    return replace(caller, grant_id=found.grant_id) if caller else None


def is_due_for_refresh(token: str) -> bool:
    """Say whether this is an access token that has merely run out, which is routine."""
    found = _access_tokens().get(digest(token))
    return found is not None and found.expires <= timezone.now()


def client_name(token: str) -> str:
    """Name the client that an access token was issued to act as, whether or not it opens anything now."""
    found = _access_tokens().get(digest(token))
    caller = found and clients.active().get(found.client_id)
    return caller.name if caller else ""


def stands(grant_id: int) -> bool:
    """Say whether a call that this grant let in may stay open. Its token may since have been replaced."""
    return discovery.is_on() and grant_id in _grant_ids()


def current() -> QuerySet[OAuthGrant]:
    return OAuthGrant.objects.filter(expires_at__gt=timezone.now()).select_related("app", "client")


def numbered(number: str) -> OAuthGrant:
    if number.isdecimal() and len(number) < 12 and (grant := current().filter(pk=int(number)).first()):
        return grant
    raise BridgeError(
        "grant_not_found", f"There is no grant {clip(number, 40)!r}.", f"`{program.NAME} oauth list` shows them."
    )


def revoke(grant: OAuthGrant) -> None:
    grant.end("The owner revoked it.")


def extend(grant: OAuthGrant) -> None:
    """Keep alive a grant that has just been given tokens."""
    now = timezone.now()
    OAuthGrant.objects.filter(pk=grant.pk).update(expires_at=now + IDLE_LIFETIME)
    OAuthApp.objects.filter(pk=grant.app_id).update(last_used=now)
    oldest = OAuthRefreshToken.objects.filter(grant=grant).order_by("-pk")[KEPT_REFRESH_TOKENS:]
    OAuthRefreshToken.objects.filter(pk__in=oldest.values("pk")).delete()


def caution(grant: OAuthGrant) -> str:
    """Say why a grant opens nothing just now, or give an empty string."""
    bridge = bridge_settings()
    if not network.is_loopback_url(grant.resource):
        if network.host_of(grant.resource) != bridge.tunnel_host:
            return f"It is for {grant.resource}, which is no longer the tunnel. The app must sign in again."
        if not grant.client.remote:
            return f"It opens nothing until you tick remote for {grant.client}, under Clients in the admin."
    return ""
