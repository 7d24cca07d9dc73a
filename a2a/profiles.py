"""The named Hermes profiles that the bridge will call. An app adds its own from its `connect` module."""

from collections.abc import Callable, Iterable

from a2a.models import DelegationGrant, delegation_settings
from hermesbridge.fields import lines
from hermesbridge.registry import Registry

sources: Registry[Callable[[], Iterable[str]]] = Registry("connect")


def called() -> list[str]:
    grants = DelegationGrant.objects.filter(client__revoked=False, client__delegate=True)
    names = {delegation_settings().lead_profile, *(name for grant in grants for name in lines(grant.profiles))}
    names.update(name for source in sources for name in source())
    return sorted(names - {"default", ""})
