from argparse import ArgumentParser
from collections.abc import Mapping
from typing import Any

from a2a.models import DelegationGrant
from hermesbridge.auth import clients
from hermesbridge.models import Client


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--may-approve", action="store_true", help="let its model approve Hermes's dangerous commands")


def _apply(client: Client, flags: Mapping[str, Any]) -> None:
    DelegationGrant.objects.filter(client=client).delete()
    DelegationGrant.objects.create(client=client, may_approve=bool(flags.get("may_approve")))


clients.options.add(clients.ClientOption(_add_arguments, _apply))
