"""The toolkit's models, laid over the tables of `hermesbridge/models/oauth.py`.

A field that the bridge has no use for is replaced by its one value. The toolkit's user, who consents and whom each
token inherits from the last, is here the grant.
"""

from typing import Any

from django.db import models
from oauth2_provider import models as toolkit

from hermesbridge.auth.tokens import digest
from hermesbridge.models import oauth


def _the_grant() -> Any:
    return models.ForeignKey(oauth.OAuthGrant, models.DO_NOTHING, related_name="+")


class _HashedField(models.CharField):  # type: ignore[type-arg]
    """A field that stores and looks up the hash of its value. The toolkit hashes tokens, but not codes."""

    def get_prep_value(self, value: Any) -> str:
        return digest(value)


class BridgeApplication(toolkit.AbstractApplication):  # type: ignore[misc]
    authorization_grant_type = toolkit.AbstractApplication.GRANT_AUTHORIZATION_CODE
    client_secret: Any = models.CharField(max_length=255, blank=True)
    user = updated = None
    algorithm = allowed_origins = post_logout_redirect_uris = ""
    hash_client_secret = skip_authorization = False

    class Meta:
        app_label, db_table, managed = "oauth2_provider", oauth.OAuthApp._meta.db_table, False


class BridgeCode(toolkit.AbstractGrant):  # type: ignore[misc]
    user = _the_grant()
    code = _HashedField(max_length=255, unique=True)
    created = updated = None

    class Meta:
        app_label, db_table, managed = "oauth2_provider", oauth.OAuthCode._meta.db_table, False


class BridgeAccessToken(toolkit.AbstractAccessToken):  # type: ignore[misc]
    user = _the_grant()
    token = ""
    id_token = property(lambda _: None, lambda _, _value: None)
    created = updated = None

    class Meta:
        app_label, db_table, managed = "oauth2_provider", oauth.OAuthAccessToken._meta.db_table, False


class BridgeRefreshToken(toolkit.AbstractRefreshToken):  # type: ignore[misc]
    user = _the_grant()
    token = ""
    created = None

    class Meta:
        app_label, db_table, managed = "oauth2_provider", oauth.OAuthRefreshToken._meta.db_table, False


class Unused(models.Model):  # noqa: DJ008 - it has no rows
    """Takes the place of ID tokens and device grants, in whose absent tables Django would look for a deleted user."""

    class Meta:
        app_label, managed = "oauth2_provider", False
