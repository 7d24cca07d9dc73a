"""Whose memory each client can reach, and who may change that."""

from collections.abc import Iterator

from hermesbridge import reach
from hermesbridge.auth.standing_rights import Right
from hermesbridge.hermes_plugin import resolver
from hermesbridge.hermes_plugin.resolver import Person, resolve
from hermesbridge.models import Client
from identity import peers
from identity.models import Account, PeerGrant


def memory(client: Client) -> reach.Powers:
    held: dict[str, object] = {"can see and change which account is which person": client.identity}
    if client.delegate or client.workers:
        directory, names = reach.once(peers.load), list(client.peer_grants.values_list("peer__name", flat=True))
        # A stranger with no account has a peer of its own, which opens nobody's memory.
        if client.workbench or resolver.account_key(resolver.BRIDGE, client.name) in directory.accounts:
            names.insert(0, resolve(directory, Person(resolver.BRIDGE, client.name)).peer or "")
        held |= {f"can use the memory of {peer or 'your terminal'}": True for peer in names}
    return reach.Powers.of(held)


def owners() -> reach.Powers:
    # Only someone in a chat can type /identity, and the terminal always may. A client needs the identity group.
    never_ask = (resolver.BRIDGE, resolver.MOLECULE, resolver.TERMINAL[0])
    accounts = Account.objects.filter(peer__is_owner=True).exclude(platform__in=never_ask)
    return reach.Powers(
        tuple(f"lets {account} change identities, and so reach anyone's memory" for account in accounts)
    )


def other_peers() -> Iterator[Right]:
    for grant in PeerGrant.objects.select_related("client", "peer"):
        loss = f"Client {grant.client} can no longer use the memory of {grant.peer}."
        yield Right(("peer", grant.client.name, grant.peer.name), grant.delete, loss)
