"""Delegation's flags of `client add` and `client set`."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Mapping
from typing import Any

from a2a.models import DelegationGrant
from hermesbridge import config
from hermesbridge.auth import clients
from hermesbridge.models import Client


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--may-approve",
        action=BooleanOptionalAction,
        help="let its model approve the dangerous commands of its unconfined tasks",
    )
    _add_rights(parser)


def _add_rights(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--unconfined",
        action=BooleanOptionalAction,
        help="give its tasks and workers all of Hermes's own tools and rights, which amounts to your shell",
    )
    parser.add_argument(
        "--hermes-tool",
        action="append",
        metavar="NAME",
        help="let its tasks use this tool or toolset of Hermes's unasked; may be repeated",
    )
    parser.add_argument(
        "--no-hermes-tool", action="store_const", const=[], dest="hermes_tool", help="have them ask about each again"
    )


def _apply(client: Client, flags: Mapping[str, Any]) -> None:
    grant, _ = DelegationGrant.objects.get_or_create(client=client)
    if flags.get("may_approve") is not None:
        grant.may_approve = flags["may_approve"]
    if flags.get("unconfined") is not None:
        grant.unconfined = flags["unconfined"]
    if flags.get("hermes_tool") is not None:
        grant.hermes_tools = "\n".join(dict.fromkeys(flags["hermes_tool"]))
    config.validate(grant)
    grant.save()


def _drop_extra_rights(client: Client) -> None:
    _apply(client, {"may_approve": False, "unconfined": False, "hermes_tool": []})


OPTION = clients.ClientOption(_add_arguments, _apply, _drop_extra_rights, add_to_connect=_add_rights)
