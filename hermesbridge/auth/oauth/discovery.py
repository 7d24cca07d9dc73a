"""OAuth's addresses, and the two documents from which an app learns them."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from hermesbridge.fields import lines
from hermesbridge.models import bridge_settings

RESOURCE = "/mcp"
RESOURCE_METADATA = f"/.well-known/oauth-protected-resource{RESOURCE}"
SERVER_METADATA = "/.well-known/oauth-authorization-server"
AUTHORIZE, REGISTER, TOKEN, REVOKE = "/oauth/authorize", "/oauth/register", "/oauth/token", "/oauth/revoke"

SCOPES = ("mcp", "offline_access")
"""Apps expect some. They change nothing: the client that the owner picks decides what an app may do."""
GRANT_TYPES = ("authorization_code", "refresh_token")
SECRET_METHODS = ("client_secret_post", "client_secret_basic")


def is_on() -> bool:
    return bridge_settings().oauth_enabled


def metadata_hosts() -> list[str]:
    return lines(bridge_settings().oauth_metadata_hosts.lower())


def issuer(request: HttpRequest) -> str:
    """Give the bridge's address as this request's sender knows it, which the guard has worked out."""
    address: str = request.scope["base_url"]  # type: ignore[attr-defined]
    return address


@never_cache
@require_safe
def resource_metadata(request: HttpRequest) -> HttpResponse:
    return JsonResponse(
        {
            "resource": issuer(request) + RESOURCE,
            "resource_name": "Hermes Bridge",
            "authorization_servers": [issuer(request)],
            "scopes_supported": SCOPES[:1],
            "bearer_methods_supported": ["header"],
        }
    )


@never_cache
@require_safe
def server_metadata(request: HttpRequest) -> HttpResponse:
    base, methods = issuer(request), ["none", *SECRET_METHODS]
    return JsonResponse(
        {
            "issuer": base,
            "authorization_endpoint": base + AUTHORIZE,
            "registration_endpoint": base + REGISTER,
            "token_endpoint": base + TOKEN,
            "token_endpoint_auth_methods_supported": methods,
            "revocation_endpoint": base + REVOKE,
            "revocation_endpoint_auth_methods_supported": methods,
            "response_types_supported": ["code"],
            "grant_types_supported": GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "scopes_supported": SCOPES,
            "authorization_response_iss_parameter_supported": True,
            "client_id_metadata_document_supported": bool(metadata_hosts()),
        }
    )
