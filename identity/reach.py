"""Whose memory each client can reach, and who may change that."""

from collections.abc import Iterator

from hermesbridge import reach
from hermesbridge.auth.standing_rights import Right
from hermesbridge.hermes_plugin import resolver
from hermesbridge.hermes_plugin.resolver import Person, resolve
from hermesbridge.models import Client
from identity.models import Account, PeerGrant
from identity.peers import load


def memory(client: Client) -> reach.Powers:
    held: dict[str, object] = {"can see and change which account is which person": client.identity}
    if client.delegate or client.workers:
        directory, peers = reach.once(load), list(client.peer_grants.values_list("peer__name", flat=True))
        # A stranger with no account has a peer of its own, which opens nobody's memory.
        if client.workbench or resolver.account_key(resolver.BRIDGE, client.name) in directory.accounts:
            peers.insert(0, resolve(directory, Person(resolver.BRIDGE, client.name)).peer or "")
        held |= {f"can use the memory of {peer or 'your terminal'}": True for peer in peers}
    return reach.Powers.of(held)


def owners() -> reach.Powers:
    accounts = Account.objects.filter(peer__is_owner=True)
    return reach.Powers(
        tuple(f"lets {account} change identities, and so reach anyone's memory" for account in accounts)
    )


def other_peers() -> Iterator[Right]:
    for grant in PeerGrant.objects.select_related("client", "peer"):
        loss = f"Client {grant.client} can no longer use the memory of {grant.peer}."
        yield Right(("peer", grant.client.name, grant.peer.name), grant.delete, loss)
