"""What OAuth stores.

These models import nothing of django-oauth-toolkit, so only a server that signs an app in pays for loading it.
`auth/oauth/toolkit/models.py` gives the toolkit its own view of the registrations, codes and tokens.
"""

from django.db import models, transaction
from django.utils import timezone

from hermesbridge.lib import network, visible
from hermesbridge.lib.text import clip
from hermesbridge.models.audit import AuditRecord
from hermesbridge.models.clients import Client
from hermesbridge.storage.config_cache import Watched


class OAuthPairing(models.Model):
    """The time until which apps may ask to sign in. There is at most one row."""

    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Pairing, open until {self.expires_at}"


class OAuthApp(models.Model):
    """An app's registration. Anyone can make one, and it opens nothing."""

    client_id = models.CharField(max_length=255, unique=True)
    """OAuth's name for the app. It has nothing to do with a `Client`."""
    name = models.CharField(max_length=255, blank=True)
    redirect_uris = models.TextField()
    client_type = models.CharField(max_length=32)
    client_secret = models.CharField(max_length=255, blank=True)
    """The hash of its secret, if it asked for one."""
    registration_source = models.CharField(max_length=32)
    cimd_expires_at = models.DateTimeField(null=True)
    created = models.DateTimeField()
    last_used = models.DateTimeField(null=True)
    """When it was last approved or given a token."""

    def __str__(self) -> str:
        return visible.one_line(self.name) or "An app with no name"


class OAuthGrant(Watched):
    """The owner's consent that one app acts as one client. Revoking it deletes it, with its codes and tokens."""

    is_configuration = False  # It writes its own records.

    app = models.ForeignKey(OAuthApp, models.CASCADE, related_name="grants", help_text="The name that it gave itself.")
    client = models.ForeignKey(Client, models.CASCADE, related_name="oauth_grants", help_text="Whom it acts as.")
    resource = models.CharField("address", max_length=300, help_text="The one address at which its tokens work.")
    redirect_uri = models.TextField("sent back to", help_text="Where the browser took its sign-in.")
    created_at = models.DateTimeField("approved", default=timezone.now, help_text="When you typed its code.")
    expires_at = models.DateTimeField("ends", help_text="When it ends, unless the app renews its token before then.")

    class Meta:
        ordering = ["-id"]
        verbose_name = "OAuth grant"

    def __str__(self) -> str:
        return f"“{self.app}” as {self.client}"

    @transaction.atomic
    def end(self, reason: str, outcome: str = AuditRecord.OK) -> None:
        """End it, and with it its tokens, its open calls and the work that its app began."""
        self.record("oauth_revoke", reason, outcome)
        OAuthGrant.objects.filter(pk=self.pk).delete()

    def record(self, event: str, detail: str, outcome: str = AuditRecord.OK) -> None:
        subject = clip(f"grant {self.pk}, {self.app}", 1000)
        AuditRecord.objects.create(
            client=self.client.name, tool=event, subject=subject, outcome=outcome, detail=detail, duration_ms=0
        )

    @property
    def redirect_host(self) -> str:
        return network.host_of(self.redirect_uri) or ""


class OAuthRequest(models.Model):
    """A sign-in that waits for the owner to type its code, or for its page to load again after that."""

    address_hash = models.CharField(max_length=64, unique=True)
    """The hash of its page's address, by which the page finds it again."""
    code = models.CharField(max_length=9, unique=True)
    app = models.ForeignKey(OAuthApp, models.CASCADE, related_name="requests")
    resource = models.CharField(max_length=300)
    redirect_uri = models.TextField()
    grant = models.OneToOneField(OAuthGrant, models.CASCADE, null=True, related_name="request")
    expires_at = models.DateTimeField()

    class Meta:
        verbose_name = "OAuth sign-in"

    def __str__(self) -> str:
        return f"“{self.app}”, which returns to {self.redirect_host}"

    @property
    def redirect_host(self) -> str:
        return network.host_of(self.redirect_uri) or ""


class _Issued(models.Model):
    """Something that the toolkit issues under a grant, which it knows as the user who consented."""

    grant = models.ForeignKey(OAuthGrant, models.CASCADE, db_column="user_id")
    application = models.ForeignKey(OAuthApp, models.CASCADE)
    resource = models.JSONField(default=list)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self._meta.verbose_name} {self.pk}"


class OAuthCode(_Issued):
    """The hash of an authorization code, which an app trades once for its first tokens."""

    code = models.CharField(max_length=255, unique=True)
    expires = models.DateTimeField()
    redirect_uri = models.TextField()
    scope = models.TextField()
    code_challenge = models.CharField(max_length=128)
    code_challenge_method = models.CharField(max_length=10)
    nonce = models.CharField(max_length=255)
    claims = models.TextField()

    class Meta:
        verbose_name = "OAuth code"


class OAuthAccessToken(_Issued, Watched):
    """The hash of a token that opens MCP."""

    is_configuration = False

    token_checksum = models.CharField(max_length=64, unique=True)
    expires = models.DateTimeField()
    scope = models.TextField()
    source_refresh_token = models.OneToOneField("OAuthRefreshToken", models.SET_NULL, null=True, related_name="+")

    class Meta:
        verbose_name = "OAuth access token"


class OAuthRefreshToken(_Issued):
    """The hash of a token that buys the next pair. A used one is kept, so that its second use is noticed."""

    token_checksum = models.CharField(max_length=64, db_index=True)
    access_token = models.OneToOneField(OAuthAccessToken, models.SET_NULL, null=True, related_name="+")
    token_family = models.UUIDField(null=True, db_index=True)
    updated = models.DateTimeField()
    revoked = models.DateTimeField(null=True)

    class Meta:
        verbose_name = "OAuth refresh token"
