from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Mapping
from typing import Any

from a2a.models import DelegationGrant
from hermesbridge.auth import clients
from hermesbridge.models import Client


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--may-approve", action=BooleanOptionalAction, help="let its model approve Hermes's dangerous commands"
    )


def _apply(client: Client, flags: Mapping[str, Any]) -> None:
    grant, _ = DelegationGrant.objects.get_or_create(client=client)
    if flags.get("may_approve") is not None:
        grant.may_approve = flags["may_approve"]
    grant.save()


def _drop_extra_rights(client: Client) -> None:
    _apply(client, {"may_approve": False})


clients.options.add(clients.ClientOption(_add_arguments, _apply, _drop_extra_rights))
