"""Clients' tokens. The database holds only a token's hash; the token itself is in `tokens/NAME`."""

import hashlib
import secrets

from django.db import transaction

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.files import write_atomically
from hermesbridge.lib.text import encodable
from hermesbridge.models import Client, bridge_settings
from hermesbridge.storage import data_folder

TOKEN_PREFIX = "hb_"


def digest(token: str) -> str:
    # Tokens are long and random, so a fast hash is enough, and a lookup by hash leaks nothing through timing.
    return hashlib.sha256(encodable(token).encode()).hexdigest()


@transaction.atomic
def issue_token(client: Client, token: str = "") -> None:
    """Save the client with a new token. Its old one stops working, and a revoked client is let in again."""
    token = token or new_token()
    client.token_hash, client.revoked = digest(token), False
    client.save()
    store(client, token)


def refuse_if_revoked(client: Client) -> None:
    if client.revoked:
        raise BridgeError(
            "client_revoked",
            f"Client {client.name} is revoked.",
            f"`{program.NAME} client add {client.name}` lets it in again, with the limits that it had.",
        )


def token_of(client: Client) -> str:
    refuse_if_revoked(client)
    file = data_folder.token_file(client.name)
    token = file.read_text(encoding="utf-8", errors="replace").strip() if file.is_file() else ""
    if digest(token) != client.token_hash:
        raise BridgeError(
            "token_lost",
            f"{file} is missing or changed.",
            f"`{program.NAME} client rotate {client.name}` writes a new one.",
        )
    return token


def url_of(client: Client) -> str:
    """Give the MCP address with the token in it: through the tunnel for a remote client, if there is one."""
    tunnel = bridge_settings().tunnel_host
    if client.remote and tunnel:
        return f"https://{tunnel}/{token_of(client)}/mcp"
    return f"{local_url()}/{token_of(client)}/mcp"


def local_url() -> str:
    """Give the address at which the server listens, or will."""
    if server := data_folder.running_server():
        return server.url
    if not (port := bridge_settings().port):
        raise BridgeError(
            "bridge_unavailable",
            "The port is 0, so there is no address until the server runs.",
            f"Run `{program.NAME} runserver` first.",
            status=503,
        )
    return f"http://127.0.0.1:{port}"


def new_token() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def store(client: Client, token: str) -> None:
    data_folder.folder("tokens")
    write_atomically(data_folder.token_file(client.name), token.encode())
