"""Why a setting of delegation, a client's profiles or a project has no effect yet."""

import os

from a2a.models import DelegationGrant, DelegationSettings, Project
from hermesbridge import cautions, hermes
from hermesbridge.fields import lines
from hermesbridge.lib.text import clip
from hermesbridge.models import Client

cautions.behind_the_kill_switch(DelegationSettings, "agents_enabled")


def missing_profiles(*names: str) -> str:
    if missing := [name for name in names if name and hermes.home_of(name) is None]:
        return f"Hermes has no profile {clip(', '.join(missing), 200)}. `hermes profile create NAME` makes one."
    return ""


@cautions.about(DelegationSettings, "lead_profile")
def _lead(settings: DelegationSettings) -> str:
    return missing_profiles(settings.lead_profile)


@cautions.about(DelegationGrant, "profiles")
def _granted(grant: DelegationGrant) -> str:
    return missing_profiles(*lines(grant.profiles))


@cautions.about(DelegationGrant, "unconfined")
def _held_by_read_only(grant: DelegationGrant) -> str:
    is_idle = grant.unconfined and grant.client_id and grant.client.read_only
    return "A read-only client's tasks stay confined, so unconfined does nothing." if is_idle else ""


@cautions.about(DelegationSettings, "worker_model", "worker_provider")
def _provider_alone(settings: DelegationSettings) -> str:
    if settings.worker_provider and not settings.worker_model:
        return "No worker can start until worker_model is set too: Hermes takes a provider only with a model."
    return ""


@cautions.about(DelegationSettings, "a2a_server_enabled")
def _nothing_to_serve(settings: DelegationSettings) -> str:
    is_idle = settings.a2a_server_enabled and not settings.allow_delegate
    return "a2a_server_enabled does nothing while allow_delegate is off." if is_idle else ""


@cautions.about(Client, "delegate")
def _delegation_is_off(client: Client) -> str:
    is_idle = client.delegate and not DelegationSettings.load().allow_delegate
    return "The delegate group does nothing while allow_delegate is off." if is_idle else ""


@cautions.about(Client, "workers")
def _workers_are_off(client: Client) -> str:
    is_idle = client.workers and not DelegationSettings.load().agents_enabled
    return "The workers group does nothing while agents_enabled is off." if is_idle else ""


@cautions.about(Project, "folder")
def _missing_folder(project: Project) -> str:
    is_missing = os.path.isabs(project.folder) and not os.path.isdir(project.folder)
    return f"{project.folder} is not a folder, so no epic can match it." if is_missing else ""
