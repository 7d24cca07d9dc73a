"""How an app makes itself known: by registering, or by naming the address of its metadata document."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from oauth2_provider import cimd

from hermesbridge.auth import tokens
from hermesbridge.auth.oauth import discovery, pairing
from hermesbridge.auth.oauth.toolkit.models import BridgeApplication
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network
from hermesbridge.lib.text import clip

MAX_REDIRECTS = 10
MAX_REDIRECT_CHARACTERS = 1000


def register(metadata: dict[str, Any]) -> dict[str, Any]:
    """Register an app, and give the answer that RFC 7591 asks for.

    The toolkit's own view would take any grant type, and issue a token that never ends.
    """
    answer, method = narrowed(metadata), metadata.get("token_endpoint_auth_method")
    app = BridgeApplication(
        name=answer["client_name"],
        redirect_uris=" ".join(answer["redirect_uris"]),
        client_type=BridgeApplication.CLIENT_PUBLIC,
        registration_source=BridgeApplication.RegistrationSource.DCR,
    )
    if method in discovery.SECRET_METHODS:
        secret = tokens.new_token()
        app.client_type, app.client_secret = BridgeApplication.CLIENT_CONFIDENTIAL, tokens.digest(secret)
        answer |= {"token_endpoint_auth_method": method, "client_secret": secret, "client_secret_expires_at": 0}
    try:
        app.full_clean()
    except ValidationError as error:
        raise BridgeError("invalid_client_metadata", clip(" ".join(error.messages), 500)) from None
    with transaction.atomic():
        pairing.make_room_for_an_app()
        app.save()
    return answer | {"client_id": app.client_id, "client_id_issued_at": int(app.created.timestamp())}


def narrowed(metadata: dict[str, Any]) -> dict[str, Any]:
    """Keep of an app's metadata what the bridge supports. Real apps list more, for which the toolkit refuses them."""
    grant_types, name = metadata.get("grant_types") or ["authorization_code"], metadata.get("client_name")
    if not isinstance(grant_types, list) or "authorization_code" not in grant_types:
        raise BridgeError("invalid_client_metadata", "grant_types lacks authorization_code, the only way in.")
    listed = metadata.get("redirect_uris")
    redirects = [uri for uri in listed if _is_safe_redirect(uri)] if isinstance(listed, list) else []
    if not 0 < len(redirects) <= MAX_REDIRECTS:
        raise BridgeError(
            "invalid_redirect_uri",
            f"redirect_uris must hold 1 to {MAX_REDIRECTS} addresses that use https, or http on loopback.",
        )
    return {
        "client_name": clip(name, 80) if isinstance(name, str) else "",
        "redirect_uris": redirects,
        "grant_types": list(discovery.GRANT_TYPES),
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


def _is_safe_redirect(uri: object) -> bool:
    # Only ASCII counts, so that the host which the owner is shown cannot imitate another.
    if not (isinstance(uri, str) and uri.isascii() and len(uri) <= MAX_REDIRECT_CHARACTERS and "#" not in uri):
        return False
    host = network.host_of(uri)
    return bool(host) and (uri.startswith("https://") or network.is_loopback(host))


class MayFetch:
    """Lets a stranger make the bridge fetch a document only from a listed host, and only while pairing is open."""

    def has_permission(self, request: Any, client_id: str) -> bool:
        # The token endpoint holds the database's write lock, so it makes do with the stored copy.
        is_sign_in = request.uri.partition("?")[0] == discovery.AUTHORIZE
        host = network.host_of(client_id)
        is_listed = host in discovery.metadata_hosts() and client_id.startswith(f"https://{host}/")
        return is_sign_in and is_listed and len(client_id) <= 255 and pairing.open_until() is not None


class DocumentFetcher(cimd.SafeMetadataFetcher):  # type: ignore[misc]
    """Fetches a metadata document with the toolkit's precautions, and narrows it."""

    def fetch(self, client_id: str) -> tuple[dict[str, Any], int]:
        document, max_age = super().fetch(client_id)
        also = document.get("token_endpoint_auth_methods_supported")
        methods = [document.get("token_endpoint_auth_method", "none"), *(also if isinstance(also, list) else [])]
        if "none" not in methods:
            raise cimd.CIMDError("The app cannot sign in without a key of its own.")
        try:
            metadata = narrowed(document)
            with transaction.atomic():
                pairing.make_room_for_an_app()
        except BridgeError as error:
            raise cimd.CIMDError(error.message) from None
        return metadata | {"client_id": document.get("client_id")}, max_age
