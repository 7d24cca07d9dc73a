"""What a Hermes with the plugin holds."""

import json
from pathlib import Path

from hermesbridge import clients, home, program
from hermesbridge.errors import BridgeError
from hermesbridge.models import Client, Group
from identity import hermes_plugin

PLUGIN = "hermesbridge"
CLIENT = "hermes-identity"
"""The plugin's own client, so that its token is good for identity only."""


def folder(profile_home: Path) -> Path:
    return profile_home / "plugins" / PLUGIN


def files() -> dict[str, bytes]:
    source = Path(hermes_plugin.__file__).parent
    return {file.name: file.read_bytes() for file in sorted(source.iterdir()) if file.suffix in (".py", ".yaml")}


def link() -> bytes:
    """How the plugin finds the bridge. It holds no secret."""
    return json.dumps({"home": str(home.path()), "client": CLIENT, "command": program.command()}, indent=1).encode()


def client_works() -> bool:
    client = Client.objects.filter(name__iexact=CLIENT).first()
    try:
        return client is not None and client.groups == [Group.IDENTITY] and bool(clients.token_of(client))
    except BridgeError:
        return False
