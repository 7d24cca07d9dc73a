"""What a Hermes with the plugin holds."""

import json
from pathlib import Path

from hermesbridge import hermes, hermes_plugin
from hermesbridge.auth import clients, tokens
from hermesbridge.errors import BridgeError
from hermesbridge.hermes_plugin import shared_folder
from hermesbridge.lib import program
from hermesbridge.lib.files import holds
from hermesbridge.lib.nested import dig, listed
from hermesbridge.models import Group
from hermesbridge.storage import data_folder
from identity import snapshot

PLUGIN = "hermesbridge"
CLIENT = "hermes-identity"
"""The plugin's own client, so that its token is good for identity only."""


def folder(profile_home: Path) -> Path:
    return profile_home / "plugins" / PLUGIN


def files() -> dict[str, bytes]:
    source = Path(hermes_plugin.__file__).parent
    return {file.name: file.read_bytes() for file in sorted(source.iterdir()) if file.suffix in (".py", ".yaml")}


def link() -> bytes:
    """Give what the plugin needs to find the bridge. It holds no secret."""
    return json.dumps(
        {"home": str(data_folder.path()), "client": CLIENT, "command": program.command()}, indent=1
    ).encode()


def client_works() -> bool:
    client = clients.find(CLIENT)
    if client is None or client.groups != [Group.IDENTITY]:
        return False
    try:
        return bool(tokens.token_of(client))
    except BridgeError:
        return False


def isolation_remedy(profile_home: Path) -> str | None:
    """Say what to do if this profile runs plugins in another process, from where none can set a peer."""
    if str(dig(hermes.config(profile_home), "plugins", "isolation")).strip().lower() == "host":
        return f"Remove plugins.isolation from {profile_home / 'config.yaml'}, then restart Hermes's gateway."
    return None


def fault_in(profile_home: Path) -> str | None:
    """Say what is wrong with the plugin in one profile, to follow the words "The plugin"."""
    config = hermes.config(profile_home)
    if not (folder(profile_home) / "plugin.yaml").is_file():
        return "is not installed"
    if PLUGIN not in listed(config, "plugins", "enabled") or PLUGIN in listed(config, "plugins", "disabled"):
        return "is not enabled"
    if isolation_remedy(profile_home):
        return "cannot set peers, since plugins.isolation is host"
    if not all(holds(folder(profile_home) / name, data) for name, data in files().items()):
        return "differs from this version's"
    return None


def points_here() -> bool:
    return holds(snapshot.path(shared_folder.LINK), link())
