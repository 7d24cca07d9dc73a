"""The workbench's flags of `client add` and `client set`."""

from argparse import ArgumentParser
from collections.abc import Mapping
from typing import Any

from hermesbridge.auth import clients
from hermesbridge.models import Client
from tools.access import roots


def _add_arguments(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--root", action="append", metavar="PATH", help="limit it to this root; may be repeated")
    which.add_argument(
        "--all-roots", action="store_true", default=None, help="every root; unless it is remote, later ones too"
    )


def _apply(client: Client, flags: Mapping[str, Any]) -> None:
    if flags.get("root"):
        roots.grant(client, [roots.named(path) for path in flags["root"]])
    elif flags.get("all_roots"):
        roots.grant(client, None)


OPTION = clients.ClientOption(_add_arguments, _apply)
