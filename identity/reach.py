"""Whose memory each client can reach, and who may change that."""

from hermesbridge import reach
from hermesbridge.models import Client
from identity import lookup
from identity.hermes_plugin import names
from identity.hermes_plugin.resolver import Person, resolve
from identity.models import Account


@reach.client_parts.add
def memory(client: Client) -> reach.Powers:
    held: dict[str, object] = {"can see and change which account is which person": client.identity}
    if client.delegate:
        own = resolve(reach.once(lookup.load), Person(names.BRIDGE, client.name)).peer
        peers = [own, *client.peer_grants.values_list("peer__name", flat=True)]
        held |= {f"can use the memory of {peer or 'your terminal'}": True for peer in peers}
    return reach.Powers.of(held)


@reach.bridge_parts.add
def owners() -> reach.Powers:
    accounts = Account.objects.filter(peer__is_owner=True)
    return reach.Powers(
        tuple(f"lets {account} change identities, and so reach anyone's memory" for account in accounts)
    )
