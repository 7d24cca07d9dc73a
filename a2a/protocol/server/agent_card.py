"""The agent card."""

import time

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase
from django.utils.cache import get_conditional_response, set_response_etag
from django.utils.http import http_date
from django.views.decorators.http import require_safe

from a2a import grants
from a2a.protocol import wire
from a2a.protocol.server import parts
from hermesbridge import __version__
from hermesbridge.errors import BridgeError
from hermesbridge.lib import network
from hermesbridge.models import bridge_settings
from hermesbridge.web.guard import Scope, headers_of

_STARTED = int(time.time())


@require_safe
def view(request: HttpRequest) -> HttpResponseBase:
    try:
        grants.require_server()
    except BridgeError as error:
        return JsonResponse(error.as_json(), status=error.status)
    response: HttpResponse = JsonResponse(_card(request.scope).as_json())  # type: ignore[attr-defined]
    # Private, since the card repeats the address that was used, which may hold a token.
    response["Cache-Control"] = "private, max-age=300"
    response["Last-Modified"] = http_date(_STARTED)
    set_response_etag(response)
    return get_conditional_response(request, response["ETag"], _STARTED, response) or response


def _card(scope: Scope) -> wire.AgentCard:
    url = f"{_origin(scope)}{scope['token_prefix']}/a2a/rpc"
    return wire.AgentCard(
        name="Hermes",
        description="Hermes Agent, served by Hermes Bridge. Tasks outlive dropped connections and restarts.",
        version=__version__,
        supported_interfaces=[wire.Interface(url=url, protocol_binding=wire.BINDING, protocol_version=wire.VERSION)],
        capabilities=wire.Capabilities(streaming=True, push_notifications=False, extended_agent_card=False),
        security_schemes={"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        security_requirements=[] if scope["token_prefix"] else [{"schemes": {"bearer": {"list": []}}}],
        default_input_modes=parts.INPUT_MODES,
        default_output_modes=[parts.OUTPUT_MODE],
        skills=[
            {
                "id": "hermes",
                "name": "Ask Hermes",
                "description": "Answers a question or carries out a job, with the tools that its owner gave it. "
                "It takes files, as bytes or by URL from the hosts that its owner allows.",
                "tags": ["general", "chat", "tasks"],
            }
        ],
    )


def _origin(scope: Scope) -> str:
    headers = headers_of(scope)
    host = headers["host"]
    if not scope["tunnelled"]:
        return f"http://{host}"
    scheme = "http" if headers.get("x-forwarded-proto") == "http" else "https"
    if not network.is_loopback_url(f"http://{host}"):
        return f"{scheme}://{host}"
    # The tunnel rewrote Host. Only the name that the owner set is believed.
    tunnel = bridge_settings().tunnel_host
    return f"{scheme}://{tunnel}" if tunnel else f"http://{host}"
