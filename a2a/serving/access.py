"""Who may use the A2A server right now."""

from a2a import grants
from a2a.models import delegation_settings
from hermesbridge import clients
from hermesbridge.errors import BridgeError
from hermesbridge.gate import calls
from hermesbridge.models import Group, bridge_settings
from hermesbridge.web.guard import Scope, headers_of


def require_server() -> None:
    if not delegation_settings().a2a_server_enabled:
        error = calls.switched_off("a2a_server_enabled")
        error.status = 404
        raise error


def require_still_allowed(scope: Scope) -> None:
    """For a call that stays open while the owner changes things."""
    require_server()
    bearer = headers_of(scope).get("authorization", "").partition(" ")[2].strip()
    caller = clients.authenticate(scope["token_prefix"][1:] or bearer)
    if caller is None or (scope["tunnelled"] and not caller.remote):
        raise BridgeError("unauthorized", "The owner has withdrawn this token.", status=401)
    calls.require_group(caller, Group.DELEGATE)
    grants.require_delegation(caller)
    if bridge_settings().paused:
        raise BridgeError("paused", "The owner has paused the bridge.", status=503)
