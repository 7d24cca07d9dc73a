from argparse import ArgumentParser
from collections.abc import Mapping
from typing import Any

from hermesbridge.auth import clients
from hermesbridge.models import Client
from tools.access import roots


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--root", action="append", metavar="PATH", help="limit it to this root; may be repeated")


def _apply(client: Client, flags: Mapping[str, Any]) -> None:
    roots.grant(client, [roots.named(path) for path in flags["root"]] if flags.get("root") else None)


clients.options.add(clients.ClientOption(_add_arguments, _apply))
