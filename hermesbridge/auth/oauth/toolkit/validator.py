"""Where the bridge's rules for requests and tokens differ from the toolkit's."""

import re
from typing import Any

from django.utils import timezone
from django.utils.crypto import constant_time_compare
from oauth2_provider.oauth2_validators import OAuth2Validator
from oauthlib import oauth2

from hermesbridge.auth import tokens
from hermesbridge.auth.oauth import discovery, grants
from hermesbridge.models.oauth import OAuthGrant, OAuthRefreshToken


class Validator(OAuth2Validator):  # type: ignore[misc]
    """The toolkit's answers to oauthlib, in which `request.user` is the grant."""

    def validate_scopes(self, client_id: str, scopes: list[str], client: Any, request: Any, *_: Any) -> bool:
        """Pass over scopes that mean nothing here. Apps ask for all kinds, and none widens a grant."""
        request.scopes = [scope for scope in discovery.SCOPES if scope == "mcp" or scope in scopes]
        return True

    def get_default_scopes(self, *_: Any) -> list[str]:
        return ["mcp"]

    def is_within_original_scope(self, scopes: list[str], refresh_token: str, request: Any, *_: Any) -> bool:
        return self.validate_scopes(request.client_id, scopes, request.client, request)

    def _check_secret(self, provided_secret: str, stored_secret: str) -> bool:
        # A secret is long and random, so it needs no slow hash, with which strangers could keep the server busy.
        return constant_time_compare(provided_secret and tokens.digest(provided_secret), stored_secret)

    def save_bearer_token(self, token: dict[str, Any], request: Any, *_: Any) -> None:
        super().save_bearer_token(token, request)
        grants.extend(request.user)

    def validate_refresh_token(self, refresh_token: str, client: Any, request: Any, *_: Any) -> bool:
        """End the grant of a token that was used before: two parties hold it, and either may be the thief."""
        used = OAuthRefreshToken.objects.filter(token_checksum=tokens.digest(refresh_token), revoked__isnull=False)
        if replayed := used.first():
            replayed.grant.end("A refresh token was used twice, so it may have been stolen.", "unauthorized")
            return False
        is_known = super().validate_refresh_token(refresh_token, client, request)
        return bool(is_known and request.user.expires_at > timezone.now())

    def revoke_token(self, token: str, token_type_hint: str, request: Any, *_: Any) -> None:
        """End the whole grant, whichever of its tokens the app hands back."""
        checksum, own = tokens.digest(token), OAuthGrant.objects.filter(app=request.client.pk)
        for kind in ("oauthaccesstoken", "oauthrefreshtoken"):
            if grant := own.filter(**{f"{kind}__token_checksum": checksum}).first():
                grant.end("The app signed out.")


class Server(oauth2.WebApplicationServer):  # type: ignore[misc]
    """A server with only the code grant and refreshing, where the toolkit's has every grant that OAuth knows."""

    def __init__(self, validator: Validator, token_expires_in: int, **_: Any) -> None:
        # With the prefix of the bridge's other tokens, so that the log's filter knows them.
        super().__init__(validator, lambda _request: tokens.new_token(), token_expires_in)
        self.auth_grant.custom_validators.post_auth.append(_require_s256)


def _require_s256(request: Any) -> dict[str, str]:
    """Refuse at once. The toolkit would refuse `plain` only after the owner has approved."""
    if request.code_challenge_method != "S256" or not re.fullmatch(r"[A-Za-z0-9_-]{43}", request.code_challenge):
        raise oauth2.InvalidRequestError("Send a code_challenge made by the method S256.", request=request)
    return {}
