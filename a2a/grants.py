"""What a client may ask of Hermes."""

import os

from a2a.ledger.states import State
from a2a.models import DelegationGrant, Task, delegation_settings
from hermesbridge.auth.clients import Caller
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.gate import access
from hermesbridge.lib.text import clip
from hermesbridge.models import Group
from hermesbridge.storage import config_cache
from tools.access.view import Confinement


@config_cache.cached
def _grants() -> dict[int, DelegationGrant]:
    return {grant.client_id: grant for grant in DelegationGrant.objects.all()}


def of(caller: Caller) -> DelegationGrant:
    return _grants().get(caller.id) or DelegationGrant()


def may_approve(client_id: int | None) -> bool:
    return _grants().get(client_id or 0, DelegationGrant()).may_approve


def require_delegation(_caller: Caller) -> None:
    if not delegation_settings().allow_delegate:
        raise access.switched_off("allow_delegate")


def require_profile(caller: Caller, profile: str) -> None:
    allowed = lines(of(caller).profiles)
    if profile not in allowed:
        raise BridgeError(
            "unsupported_profile",
            f"This client may not use profile {clip(profile, 80)!r}.",
            f"It may use: {', '.join(allowed) or 'none'}. The owner can list more on the client's page in the admin.",
            status=403,
        )


def require_approving(caller: Caller) -> None:
    require_delegation(caller)
    if not of(caller).may_approve:
        raise BridgeError(
            "not_allowed",
            f"Client {caller.name} may not answer approvals.",
            "Ask the owner to answer under Tasks in the admin.",
            status=403,
        )


def require_server() -> None:
    if not delegation_settings().a2a_server_enabled:
        error = access.switched_off("a2a_server_enabled")
        error.status = 404
        raise error


def require_still_listening(caller: Caller) -> None:
    """Raise if the client may no longer hear a task's events."""
    access.require_still_listening(caller, Group.DELEGATE)
    require_delegation(caller)


def objection(task: Task, *, any_profile: bool = False) -> str:
    """Say why the client that asked for this task may no longer have it run, or nothing."""
    if not task.holder.startswith("client:"):
        return ""
    try:
        caller = access.client_now(task.conversation.client_id, Group.DELEGATE)
        require_delegation(caller)
        if not any_profile:
            require_profile(caller, task.conversation.profile)
        to_enter = task.project_path if task.state == State.QUEUED else ""
        if to_enter and not os.path.isdir(Confinement(caller).locate(to_enter).real):
            return "Its project's folder is gone, so Hermes would have worked somewhere else."
    except BridgeError as error:
        return error.message
    return ""
