"""What delegation lets each client reach."""

from collections.abc import Iterator
from functools import partial

from a2a.models import DelegationGrant, DelegationSettings
from hermesbridge import reach
from hermesbridge.auth.standing_rights import Right
from hermesbridge.fields import lines
from hermesbridge.models import BridgeSettings, Client


def delegation(client: Client) -> reach.Powers:
    settings = reach.once(DelegationSettings.load)
    grant = DelegationGrant.objects.filter(client=client).first() or DelegationGrant()
    delegates = client.delegate and settings.allow_delegate
    writes = not client.read_only and not reach.once(BridgeSettings.load).read_only
    has_workers = client.workers and settings.agents_enabled
    has_tasks = client.delegate or client.workers
    is_unconfined = grant.unconfined and not client.read_only
    held: dict[str, object] = {}
    for name in lines(grant.profiles):
        held[f"can give tasks to Hermes's profile {name}"] = delegates
    for name in lines(grant.hermes_tools):
        held[f"can have Hermes use {name} unasked, outside the sandbox"] = has_tasks
    held |= {
        "can have Hermes work with all of its own rights, which amounts to your shell": is_unconfined and has_tasks,
        "can approve Hermes's dangerous commands, with no person asked": delegates and grant.may_approve,
        "can call Hermes as an A2A agent": delegates and settings.a2a_server_enabled,
        "can start workers": has_workers and writes,
    }
    return reach.Powers.of(held)


def rights_in_hermes() -> Iterator[Right]:
    for grant in DelegationGrant.objects.select_related("client"):
        name = grant.client.name
        for switch in ("unconfined", "may_approve"):
            if getattr(grant, switch):
                withdraw = partial(DelegationGrant.objects.filter(pk=grant.pk).update, **{switch: False})
                yield Right((switch, name), withdraw, f"Client {name} no longer has {switch}.")
        for field, what in (("hermes_tools", "Hermes's tool"), ("profiles", "profile")):
            for item in lines(getattr(grant, field)):
                withdraw = partial(_remove_line, grant, field, item)
                yield Right((field, name, item), withdraw, f"Client {name} no longer has {what} {item}.")


def _remove_line(grant: DelegationGrant, field: str, item: str) -> int:
    setattr(grant, field, "\n".join(each for each in lines(getattr(grant, field)) if each != item))
    return DelegationGrant.objects.filter(pk=grant.pk).update(**{field: getattr(grant, field)})
