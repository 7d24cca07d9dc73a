"""What a client, and each of its tasks and workers, may ask of Hermes."""

import os

from a2a.ledger import kinds
from a2a.ledger.conversations import OWNER
from a2a.ledger.states import ACTIVE, State
from a2a.models import DelegationGrant, Kind, Task, TaskRights, Worker, delegation_settings
from hermesbridge.auth import clients
from hermesbridge.auth.clients import Caller
from hermesbridge.auth.oauth import grants as oauth_grants
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.gate import access
from hermesbridge.hermes_plugin.terms import is_cron
from hermesbridge.lib import program
from hermesbridge.lib.text import clip
from hermesbridge.models import Client, Group, bridge_settings
from hermesbridge.storage import config_cache
from tools.access.paths import PathAccess


def of(caller: Caller) -> DelegationGrant:
    return _grant_of(caller.id)


def client_of(task: Task) -> Caller | None:
    """Give the client that asked for a task, as it is now. None if no client did, or it has been revoked."""
    return clients.active().get(task.conversation.client_id or 0)


def any_client_delegates() -> bool:
    return Client.objects.filter(delegate=True, revoked=False).exists()


def may_approve(client_id: int | None) -> bool:
    return _grant_of(client_id).may_approve


def is_unconfined(client: Caller) -> bool:
    """A read-only client's tasks are confined whatever else it has, since nothing else could keep them from writing."""
    return of(client).unconfined and not client.read_only


def is_stranger(client: Caller | None) -> bool:
    """Say whether a task's sender does not act for the owner. A Molecule peer has no client."""
    if client is None:
        return True
    return Group.WORKBENCH not in client.groups and not is_unconfined(client)


def has_roots(client: Caller) -> bool:
    """Say whether its tasks may use its roots. A stranger's have only those that were named for it."""
    return not (is_stranger(client) and PathAccess(client).has_all_roots)


def has_files(task: Task, client: Caller | None) -> bool:
    """Say whether a task has anything for its file tools to read."""
    if task.attachments:
        return True
    return client is not None and has_roots(client)


def rights_for(task: Task) -> TaskRights:
    """Choose the rights of a task that is about to be sent."""
    if task.holder == OWNER.name:
        return TaskRights.UNCONFINED
    client = client_of(task)
    if client and is_unconfined(client):
        return TaskRights.UNCONFINED
    return TaskRights.READING if bridge_settings().read_only else TaskRights.CONFINED


def is_confined(task: Task) -> bool:
    return task.rights != TaskRights.UNCONFINED


def is_given(client: Caller, *names: str) -> bool:
    """Say whether the owner has given the client any of these tools or toolsets. The kill switch suspends that."""
    return not bridge_settings().read_only and not set(names).isdisjoint(lines(of(client).hermes_tools))


def hermes_tools_of(task: Task) -> list[str]:
    return lines(_grant_of(task.conversation.client_id).hermes_tools)


def may_use_unasked(task: Task, tool: str, toolset: str) -> bool:
    """An epic is sent only once its kanban tools are allowed."""
    if task.kind == Kind.EPIC and toolset == "kanban":
        return True
    client = client_of(task)
    if client is None or is_cron(tool):
        return False
    return is_given(client, tool, toolset)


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


def require_roots(client: Caller) -> None:
    if not has_roots(client):
        raise BridgeError(
            "no_roots",
            f"Client {client.name} has neither the workbench nor a root of its own, so its tasks have no folder.",
            f"The owner can run `{program.NAME} client set {client.name} --root PATH`.",
            status=403,
        )


def require_may_start(client: Caller) -> None:
    """Under the kill switch a confined task can only read. Nothing would hold an unconfined one to that."""
    if is_unconfined(client):
        access.require_writing(client)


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


def require_workers(caller: Caller) -> None:
    access.require_writing(caller)
    if not delegation_settings().agents_enabled:
        raise access.switched_off("agents_enabled")


def require_worker(worker: Worker) -> None:
    """Refuse a worker that may not run now. The worker must have been loaded with its conversation."""
    caller = access.client_now(worker.conversation.client_id, Group.WORKERS)
    require_workers(caller)
    _require_writable(caller, worker.folder)


def worker_folder(caller: Caller) -> str:
    folder = PathAccess(caller).default_folder()
    _require_writable(caller, folder)
    if not os.path.isdir(folder):
        raise BridgeError(
            "not_found", f"The default folder {folder} is gone.", "Ask the owner to restore it.", status=404
        )
    return folder


def objection_to(task: Task) -> str:
    """Say why the owner no longer allows a task of any kind, or nothing. Load it with its conversation."""
    return kinds.of(task.kind).objection(task) or _objection_to_its_rights(task)


def objection_to_delegation(task: Task, *, any_profile: bool = False) -> str:
    """Say why the client that asked for this task may no longer have it run, or nothing."""
    if not task.holder.startswith("client:"):
        return ""
    try:
        caller = access.client_now(task.conversation.client_id, Group.DELEGATE)
        require_delegation(caller)
        if not any_profile:
            require_profile(caller, task.conversation.profile)
        if task.project_path:
            require_roots(caller)
            folder = PathAccess(caller).locate(task.project_path).real
            if task.state == State.QUEUED and not os.path.isdir(folder):
                return "Its project's folder is gone, so Hermes would have worked somewhere else."
    except BridgeError as error:
        return error.message
    return ""


def objection_to_worker(worker: Worker) -> BridgeError | None:
    try:
        require_worker(worker)
    except BridgeError as error:
        return error
    return None


def objection_to_run(task: Task) -> str:
    worker = getattr(task.conversation, "worker", None)
    if worker is None or task.state not in ACTIVE:
        return ""
    why = objection_to_worker(worker)
    return why.message if why else ""


@config_cache.cached
def _grants() -> dict[int, DelegationGrant]:
    return {grant.client_id: grant for grant in DelegationGrant.objects.all()}


def _grant_of(client_id: int | None) -> DelegationGrant:
    return _grants().get(client_id or 0) or DelegationGrant()


def _objection_to_its_rights(task: Task) -> str:
    if task.holder == OWNER.name:
        return ""
    if task.oauth_grant_id and not oauth_grants.stands(task.oauth_grant_id):
        return "The owner has revoked the sign-in of the app that began this."
    client = client_of(task)
    may_be_unconfined = client is not None and is_unconfined(client)
    if task.rights == TaskRights.UNCONFINED and not may_be_unconfined:
        return "It has all of Hermes's rights, which the owner no longer gives its sender."
    if client is None:
        return ""
    # A task that has no rights yet gets reading ones under the kill switch, unless it would be unconfined.
    may_write = task.rights in (TaskRights.CONFINED, TaskRights.UNCONFINED) if task.rights else may_be_unconfined
    if may_write and bridge_settings().read_only:
        return "The owner turned the kill switch on."
    return ""


def _require_writable(caller: Caller, folder: str) -> None:
    require_roots(caller)
    if not PathAccess(caller).locate(folder).writable:
        raise BridgeError(
            "read_only",
            f"Workers run in {folder}, which is read-only.",
            f"The owner can make it writable with `{program.NAME} root add PATH`.",
            status=403,
        )
