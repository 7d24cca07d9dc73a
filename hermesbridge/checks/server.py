"""Checks of the bridge's own server: its port, an MCP handshake, the tunnel, notifications, and apps that signed in."""

import os
import socket
from collections.abc import Iterator
from typing import Any

from hermesbridge import __version__, doctor, notifications
from hermesbridge.auth import tokens
from hermesbridge.auth.oauth import discovery, grants
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.lib.nested import dig
from hermesbridge.models import BridgeSettings, Client, bridge_settings
from hermesbridge.storage import data_folder

_RESTART = f"Run `{program.NAME} stop`, then `{program.NAME} runserver`. Its log is logs/server.log in the data folder."


@doctor.check("port")
def port() -> Iterator[doctor.Finding]:
    number = bridge_settings().port
    if server := data_folder.running_server():
        if doctor.probe(f"{server.url}/health") == (200, {"ok": True}):
            yield doctor.ok(f"The server answers at {server.url}.")
        else:
            yield doctor.fail(f"The server (process {server.pid}) does not answer at {server.url}.", _RESTART)
    elif number and _is_taken(number):
        yield doctor.fail(
            f"Another program holds port {number}, so the server cannot start.",
            f"End that program, or run `{program.NAME} config set port NUMBER`.",
        )
    else:
        relays = "was stopped, so no relay starts it" if data_folder.stop_marker().exists() else "is not running"
        yield doctor.warn(f"The server {relays}. Its port is free.", f"Run `{program.NAME} runserver`.")


def _is_taken(number: int) -> bool:
    with socket.socket() as listener:
        if os.name == "posix":  # On Windows this option would share a port that is in use.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(("127.0.0.1", number))
        except OSError:
            return True
    return False


@doctor.check("paused")
def paused() -> Iterator[doctor.Finding]:
    if bridge_settings().paused:
        yield doctor.warn("The bridge refuses every call.", f"Run `{program.NAME} config set paused false`.")


@doctor.check("mcp_handshake")
def handshake() -> Iterator[doctor.Finding]:
    usable = {}
    for client in Client.objects.filter(revoked=False):
        try:
            usable[client.name] = tokens.token_of(client)
        except BridgeError as error:
            yield doctor.from_error(error, name=client.name)
    if not usable:
        yield doctor.warn("There is no client to try it with.", f"Run `{program.NAME} setup`.")
    elif server := data_folder.running_server():
        yield _shake_hands(server, *next(iter(usable.items())))
    else:
        yield doctor.warn("Not tried, since the server is not running.", f"Run `{program.NAME} runserver`.")


def _shake_hands(server: data_folder.RunningServer, name: str, token: str) -> doctor.Finding:
    version = "2025-11-25"
    headers = {"Authorization": f"Bearer {token}", "MCP-Protocol-Version": version}
    hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "doctor", "version": __version__}}
    result: Any = None
    for method, params in (("initialize", hello), ("tools/list", {})):
        answer = doctor.probe(
            f"{server.url}/mcp", headers, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        )
        if answer is None:
            return doctor.fail(f"{method} as client {name} got no answer.", _RESTART)
        result = dig(answer.body, "result")
        if not isinstance(result, dict):
            return doctor.fail(f"{method} as client {name} got HTTP {answer.status} and no result.", _RESTART)
    return doctor.ok(f"Client {name} is offered {len(result['tools'])} tools.")


@doctor.check("tunnel")
def tunnel() -> Iterator[doctor.Finding]:
    host, server = bridge_settings().tunnel_host, data_folder.running_server()
    remote = ", ".join(Client.objects.filter(revoked=False, remote=True).values_list("name", flat=True))
    if not host:
        yield doctor.ok("No tunnel is set up.")
    elif server and doctor.probe(f"{server.url}/health", {"Host": host}) != (200, {"ok": True}):
        yield doctor.fail(f"The server does not answer to the name {host}.", _RESTART)
    elif not remote:
        yield doctor.warn(
            f"No client may come in through {host}.",
            "Tick Remote on a client's page in the admin, and its URL works there too. "
            f'To close the way in, run `{program.NAME} config set tunnel_host ""`.',
        )
    elif not bridge_settings().port:
        yield doctor.warn(
            "The port changes at each start, so the tunnel loses the server.",
            f"Run `{program.NAME} config set port 18789`, and point the tunnel there.",
        )
    elif host.endswith(".trycloudflare.com"):
        yield doctor.warn(
            f"{host} is a quick tunnel, whose name changes each time it starts.",
            "Set tunnel_host and the client's URL again whenever it does, or use a named tunnel.",
        )
    else:
        yield doctor.ok(f"{host} admits {remote}. The tunnel itself was not contacted.")


@doctor.check("tunnel", Client, "remote")
def remote_client(client: Client) -> Iterator[doctor.Finding]:
    if client.remote and not client.revoked and not BridgeSettings.load().tunnel_host:
        yield doctor.note(f"{client} can call only from this machine until tunnel_host is set.", name=client.name)


@doctor.check("notifications", BridgeSettings, "notify_command")
def notify_command(settings: BridgeSettings) -> Iterator[doctor.Finding]:
    if settings.notify_command:
        program_name = notifications.command_words(settings.notify_command)[0]
        yield doctor.ok(f"You are told of approvals by {program_name}.")


@doctor.check("notifications")
def desktop_notifications() -> Iterator[doctor.Finding]:
    """Check whether the desktop takes notifications, and send none. A server has no desktop, which is no fault."""
    settings = bridge_settings()
    why_not = "notify_desktop is off"
    if settings.notify_desktop:
        try:
            notifications.require_desktop()
        except BridgeError:
            why_not = "No desktop here takes notifications"
        else:
            yield doctor.ok(
                "You are told of approvals on the desktop.", name="desktop" if settings.notify_command else ""
            )
            return
    if not settings.notify_command:
        yield doctor.ok(f"{why_not} and notify_command is empty, so only the admin and the terminal show an approval.")


@doctor.check("oauth")
def signed_in_apps() -> Iterator[doctor.Finding]:
    current = list(grants.current())
    for grant in current:
        if caution := grants.caution(grant):
            fix = f"If that app is no longer needed, run `{program.NAME} oauth revoke {grant.pk}`."
            yield doctor.warn(f"Grant {grant.pk}, {grant}. {caution}", fix, name=str(grant.pk))
        else:
            yield doctor.ok(f"Grant {grant.pk}, {grant}, opens {grant.resource}.", name=str(grant.pk))
    if discovery.is_on() and not current:
        yield doctor.ok(f"OAuth is on, and no app has signed in. `{program.NAME} oauth open` lets one.")
