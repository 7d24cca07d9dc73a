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
    if client.delegate or client.workers:
        directory, peers = reach.once(lookup.load), list(client.peer_grants.values_list("peer__name", flat=True))
        # A stranger with no account has a peer of its own, which opens nobody's memory.
        if client.workbench or names.account_key(names.BRIDGE, client.name) in directory.accounts:
            peers.insert(0, resolve(directory, Person(names.BRIDGE, client.name)).peer or "")
        held |= {f"can use the memory of {peer or 'your terminal'}": True for peer in peers}
    return reach.Powers.of(held)


@reach.bridge_parts.add
def owners() -> reach.Powers:
    accounts = Account.objects.filter(peer__is_owner=True)
    return reach.Powers(
        tuple(f"lets {account} change identities, and so reach anyone's memory" for account in accounts)
    )
