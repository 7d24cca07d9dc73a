"""Pairing: the minutes in which apps may ask to sign in, and the owner's answer.

The sign-in page is on the tunnel and the admin is not. So the page shows a code, and the owner types it on this
machine.
"""

import re
import secrets
import unicodedata
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from hermesbridge.auth import tokens
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from hermesbridge.models import BridgeSettings, Client
from hermesbridge.models.oauth import OAuthApp, OAuthGrant, OAuthPairing, OAuthRequest

LIFETIME = timedelta(minutes=10)
"""How long pairing stays open, a sign-in waits for its code, and an approved one waits for its app."""
MAX_WAITING = 20
MAX_UNAPPROVED_APPS = 100
UNAPPROVED_APP_LIFETIME = timedelta(days=1)
APPROVED_APP_LIFETIME = timedelta(days=180)
"""An app keeps its registration after a revoke, and signs in with it again."""

# No vowels, so that no code is a word, and no digits, which can be taken for letters.
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


def open_until() -> datetime | None:
    return OAuthPairing.objects.filter(expires_at__gt=timezone.now()).values_list("expires_at", flat=True).first()


@transaction.atomic
def begin() -> datetime:
    """Open pairing, or start its time anew, and give the time at which it closes."""
    _require_on()
    forget_expired()
    if waiting().count() >= MAX_WAITING:
        waiting().delete()
    until = timezone.now() + LIFETIME
    OAuthPairing.objects.update_or_create(pk=1, defaults={"expires_at": until})
    return until


@transaction.atomic
def end() -> None:
    """Close pairing, and drop the sign-ins that are not approved."""
    OAuthPairing.objects.all().delete()
    waiting().delete()


def waiting() -> QuerySet[OAuthRequest]:
    return _unexpired().filter(grant=None).order_by("pk")


def find(address: str) -> OAuthRequest | None:
    """Give the sign-in whose page has this address."""
    return _unexpired().filter(address_hash=tokens.digest(address)).first()


@transaction.atomic
def ask(address: str, app_id: int, resource: str, redirect_uri: str) -> OAuthRequest:
    """Let a valid request wait for the owner."""
    forget_expired()
    if known := find(address):
        return known
    require_open()
    if waiting().count() >= MAX_WAITING:
        raise BridgeError(
            "busy",
            f"{MAX_WAITING} sign-ins are waiting already, which is the most.",
            "Open pairing again, which drops them, and then load this page again.",
            status=429,
        )
    return OAuthRequest.objects.create(
        address_hash=tokens.digest(address),
        code=_as_code("".join(secrets.choice(_LETTERS) for _ in range(8))),
        app_id=app_id,
        resource=resource,
        redirect_uri=redirect_uri,
        expires_at=timezone.now() + LIFETIME,
    )


def require_open() -> None:
    """Raise unless pairing is open. Strangers read the message, so it names no path of this machine."""
    if not open_until():
        raise BridgeError(
            "pairing_closed",
            "The bridge is not taking sign-ins now.",
            "If it is yours, open pairing on its machine: under OAuth grants in the admin, or with its command "
            "`oauth open`. Then load this page again.",
            status=403,
        )


@transaction.atomic
def approve(code: str, client: Client) -> OAuthGrant:
    """Let the app whose page shows this code act as the client."""
    _require_on()
    tokens.refuse_if_revoked(client)
    if approved := _unexpired().filter(code=_as_code(code), grant__client=client).first():
        assert approved.grant
        return approved.grant  # The owner repeats themselves.
    request = waiting().filter(code=_as_code(code)).first()
    if request is None:
        raise BridgeError(
            "code_not_found",
            f"No waiting sign-in shows the code {clip(code, 40)!r}.",
            "Compare it with the sign-in page. A code works once, within ten minutes.",
            status=404,
        )
    now = timezone.now()
    request.expires_at = now + LIFETIME
    request.grant = grant = OAuthGrant.objects.create(
        app=request.app,
        client=client,
        resource=request.resource,
        redirect_uri=request.redirect_uri,
        expires_at=request.expires_at,
    )
    request.save()
    OAuthApp.objects.filter(pk=request.app_id).update(last_used=now)
    grant.record("oauth_approve", f"The owner approved it. It returns to {grant.redirect_host}.")
    return grant


def make_room_for_an_app() -> None:
    """Keep the registrations that nobody approved within their bound. Call it in the transaction that adds one.

    While pairing is open the oldest give way, so that strangers cannot keep the owner's app out by filling the list.
    """
    forget_expired()
    unapproved = OAuthApp.objects.filter(last_used=None)
    if (excess := unapproved.count() - MAX_UNAPPROVED_APPS + 1) <= 0:
        return
    if not open_until():
        cause = "Too many apps have registered without signing in."
        raise BridgeError("busy", cause, "Open pairing on the bridge's machine, and try again.", status=429)
    OAuthApp.objects.filter(pk__in=unapproved.filter(requests=None).order_by("pk").values("pk")[:excess]).delete()


def forget_expired() -> None:
    now = timezone.now()
    OAuthRequest.objects.filter(expires_at__lte=now).delete()
    OAuthGrant.objects.filter(expires_at__lte=now).delete()
    never_approved = Q(last_used=None, created__lt=now - UNAPPROVED_APP_LIFETIME)
    long_unused = Q(last_used__lt=now - APPROVED_APP_LIFETIME)
    OAuthApp.objects.filter(never_approved | long_unused, requests=None, grants=None).delete()


def _unexpired() -> QuerySet[OAuthRequest]:
    return OAuthRequest.objects.filter(expires_at__gt=timezone.now()).select_related("app")


def _as_code(typed: str) -> str:
    """Write a code as the page does, in whichever case and with whichever dash or spaces it was typed."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", typed).upper())
    return f"{letters[:4]}-{letters[4:]}"


def _require_on() -> None:
    if not BridgeSettings.load().oauth_enabled:
        raise BridgeError(
            "switched_off", "OAuth is switched off.", f"Run `{program.NAME} config set oauth_enabled true`.", status=403
        )


def forget_all() -> None:
    OAuthPairing.objects.all().delete()
    OAuthRequest.objects.all().delete()
