"""What delegation lets each client reach."""

from a2a.models import DelegationGrant, DelegationSettings
from hermesbridge import reach
from hermesbridge.fields import lines
from hermesbridge.models import BridgeSettings, Client


@reach.client_parts.add
def delegation(client: Client) -> reach.Powers:
    settings = reach.once(DelegationSettings.load)
    grant = DelegationGrant.objects.filter(client=client).first() or DelegationGrant()
    delegates = client.delegate and settings.allow_delegate
    writes = not client.read_only and not reach.once(BridgeSettings.load).read_only
    return reach.Powers.of(
        {
            f"can give tasks to Hermes's profile {name}, which amounts to your shell": delegates
            for name in lines(grant.profiles)
        }
        | {
            "can approve Hermes's dangerous commands, with no person asked": delegates and grant.may_approve,
            "can call Hermes as an A2A agent": delegates and settings.a2a_server_enabled,
            "can start workers, which amounts to your shell": client.workers and settings.agents_enabled and writes,
        }
    )
