"""Identity's flags of `client add` and `client set`."""

from argparse import ArgumentParser
from collections.abc import Mapping
from typing import Any

from hermesbridge.auth import clients
from hermesbridge.hermes_plugin import resolver
from hermesbridge.models import Client
from identity import peers
from identity.models import PeerGrant


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--peer", metavar="NAME", help="whose memory its tasks use; by default the terminal's")


def _apply(client: Client, flags: Mapping[str, Any]) -> None:
    if flags.get("peer") is not None:
        peers.refuse_a_lookalike(flags["peer"])
        peers.put_account(resolver.BRIDGE, client.name, flags["peer"])


def _drop_extra_rights(client: Client) -> None:
    # Its own account stays: dropping that would hand the client the owner's memory.
    PeerGrant.objects.filter(client=client).delete()


OPTION = clients.ClientOption(_add_arguments, _apply, _drop_extra_rights)
