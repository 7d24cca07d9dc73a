"""OAuth's endpoints: registration, the sign-in page, tokens, and handing a token back."""

from typing import Any

from django.core.exceptions import BadRequest, TooManyFieldsSent
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET, require_POST
from oauth2_provider import cimd
from oauth2_provider.exceptions import FatalClientError, OAuthToolkitError
from oauth2_provider.oauth2_backends import get_oauthlib_core
from oauthlib.common import add_params_to_uri
from oauthlib.oauth2.rfc6749 import errors

from hermesbridge.auth.oauth import discovery, pairing
from hermesbridge.auth.oauth.toolkit import registration
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network
from hermesbridge.models.oauth import OAuthRequest

MAX_BODY_BYTES = 16_384
MAX_QUERY_CHARACTERS = 8192

_toolkit = get_oauthlib_core()


@require_POST
def register(request: HttpRequest) -> HttpResponse:
    metadata = network.parse_object(request.body) if _is_short(request) else {}
    if not metadata:
        return _refusal("invalid_client_metadata", f"Send one JSON object of at most {MAX_BODY_BYTES} bytes.")
    try:
        return JsonResponse(registration.register(metadata), status=201)
    except BridgeError as error:
        return _refusal(error.code, error.message, error.status)


@require_POST
def token(request: HttpRequest) -> HttpResponse:
    return _answer_form(request, _toolkit.create_token_response)


@require_POST
def revoke(request: HttpRequest) -> HttpResponse:
    return _answer_form(request, _toolkit.create_revocation_response)


@require_GET
def authorize(request: HttpRequest) -> HttpResponse:
    """Show the sign-in's code, or once the owner has typed it, send the browser back to the app."""
    try:
        return _authorize(request)
    except BridgeError as error:
        return _page(request, {"problem": error}, error.status)
    except FatalClientError as error:
        return _page(request, {"problem": _explain(request, error.oauthlib_error)}, 400)
    except OAuthToolkitError as error:
        refusal = error.oauthlib_error
        return _back_to_the_app(request, refusal.in_uri(refusal.redirect_uri))


def _authorize(request: HttpRequest) -> HttpResponse:
    resource = discovery.issuer(request) + discovery.RESOURCE
    address = f"{resource}?{request.META['QUERY_STRING']}"
    sign_in = pairing.find(address)
    if sign_in and not sign_in.grant_id:
        return _page(request, {"sign_in": sign_in})
    if not sign_in:
        pairing.require_open()  # First, so that at other times no stranger is redirected and nothing is fetched.
    scopes, credentials = _validate(request, resource)
    if not sign_in:
        app = credentials["request"].client
        return _page(request, {"sign_in": pairing.ask(address, app.pk, resource, credentials["redirect_uri"])})
    with transaction.atomic():
        if not OAuthRequest.objects.filter(pk=sign_in.pk).delete()[0]:
            raise BridgeError("code_not_found", "This sign-in is over.", "Start again in the app.", status=404)
        request.user = sign_in.grant  # type: ignore[assignment]
        location, *_ = _toolkit.create_authorization_response(request, scopes, credentials, allow=True)
    return _back_to_the_app(request, location)


def _validate(request: HttpRequest, resource: str) -> tuple[list[str], dict[str, Any]]:
    """Give the scopes and credentials of a valid request. The toolkit alone would take any `resource`."""
    unreadable = BridgeError("invalid_request", "The sign-in's address cannot be read.", "Start again in the app.")
    if len(request.META["QUERY_STRING"]) > MAX_QUERY_CHARACTERS:
        raise unreadable
    try:
        scopes, credentials = _toolkit.validate_authorization_request(request)
    except ValueError:
        raise unreadable from None
    asked = request.GET.get("resource") or resource
    if asked.lower().removesuffix("/") != resource:
        cause = f"The only resource here is {resource}."
        error = errors.CustomOAuth2Error("invalid_target", cause, request=credentials["request"])
        raise OAuthToolkitError(error, credentials["redirect_uri"])
    return scopes, credentials | {"resource": list({asked, resource})}


def _explain(request: HttpRequest, error: Any) -> BridgeError:
    """Word a fault that cannot be reported to the app, since the app or its address is in doubt."""
    if not isinstance(error, errors.InvalidClientIdError):
        return BridgeError("invalid_request", f"The app's request is not valid. {error.description}")
    if cimd.is_cimd_client_id(request.GET.get("client_id")):
        remedy = (
            "Its host must be in the setting oauth_metadata_hosts, and the bridge must be able to reach it. After a "
            "failure, wait a minute. If that setting is empty, apps register themselves instead."
        )
        return BridgeError("invalid_request", "The bridge could not get this app's description.", remedy)
    remedy = "Remove the bridge from the app and add it again, so that it registers anew."
    return BridgeError("invalid_request", "The bridge does not know this app.", remedy)


def _back_to_the_app(request: HttpRequest, location: str) -> HttpResponse:
    """Redirect, and name the issuer, which the toolkit leaves out of errors."""
    return _keeping_the_opener(HttpResponseRedirect(add_params_to_uri(location, [("iss", discovery.issuer(request))])))


def _page(request: HttpRequest, context: dict[str, Any], status: int = 200) -> HttpResponse:
    response = render(request, "oauth/sign_in.html", context, status=status)
    response["Content-Security-Policy"] = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    return _keeping_the_opener(response)


def _keeping_the_opener(response: HttpResponse) -> HttpResponse:
    # An app that signs in through a pop-up must still reach that window afterwards, which Django's default forbids.
    response["Cross-Origin-Opener-Policy"] = "unsafe-none"
    return response


def _answer_form(request: HttpRequest, respond: Any) -> HttpResponse:
    """Let the toolkit answer in one transaction, so that two requests cannot both spend one code or token."""
    unreadable = _refusal("invalid_request", f"Send a URL-encoded form of at most {MAX_BODY_BYTES} bytes.")
    if request.content_type != "application/x-www-form-urlencoded" or not _is_short(request):
        return unreadable
    try:
        with transaction.atomic():
            _, headers, body, status = respond(request)
    except errors.OAuth2Error as error:
        headers, body, status = error.headers, error.json, error.status_code
    except (ValueError, TooManyFieldsSent, BadRequest):
        return unreadable
    return HttpResponse(body or "", status=status, headers={"Content-Type": "application/json"} | headers)


def _is_short(request: HttpRequest) -> bool:
    return len(request.body) <= MAX_BODY_BYTES


def _refusal(code: str, description: str, status: int = 400) -> HttpResponse:
    return JsonResponse({"error": code, "error_description": description}, status=status)
