"""Whether what `connect` registered would still start the relay, and whether Hermes's gateway has done so."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from hermesbridge import doctor
from hermesbridge.auth import tokens
from hermesbridge.connect import addons, entries, record
from hermesbridge.connect.plan import read
from hermesbridge.connect.record import Registration
from hermesbridge.connect.targets import TARGETS
from hermesbridge.formats import config_file
from hermesbridge.formats.trees import FormatError
from hermesbridge.hermes import api, features
from hermesbridge.lib import nested, program
from hermesbridge.models import Client, bridge_settings
from hermesbridge.storage import data_folder

# Hermes waits two minutes for its servers. One that it reaches later is connected, but no turn gets its tools.
DISCOVERY_SECONDS = 150


@doctor.check("registration")
def registrations() -> Iterator[doctor.Finding]:
    if not (registered := record.load().registrations):
        yield doctor.ok("No program has been connected.")
    for each in registered:
        try:
            fault = _fault(each)
        except (FormatError, OSError) as error:
            yield doctor.fail(f"{each.file} cannot be read: {error}.", "Fix it.", name=each.target)
            continue
        if fault:
            yield doctor.fail(fault, f"Run `{program.NAME} connect {each.target}` again.", name=each.target)
        else:
            yield doctor.ok(f"{each.file} leads to the bridge.", name=each.target)


def _entry(registration: Registration) -> Any:
    file = Path(registration.file)
    return nested.get(config_file.load(file.name, read(file) or b""), TARGETS[registration.target].keys)


def _fault(registration: Registration) -> str | None:
    file, target, entry = registration.file, TARGETS[registration.target], _entry(registration)
    client = addons.client_of(entry)
    if not (client or entries.is_bridge(entry)):
        return f"{file} no longer starts the bridge as server {target.server}."
    if fault := _relay_fault(entry) if entries.is_relay(entry) else _url_fault(entry, client):
        return f"{file} {fault}."
    if entry.get("enabled") is False:
        return f"{file} has server {target.server} turned off."
    if client is None or client.revoked:
        return f"Client {client or target.name} is revoked or deleted, so {file} leads nowhere."
    if target.name == "hermes" and client.delegate:
        return f"Client {client} has delegate, so Hermes can call itself in a loop."
    return None


def _relay_fault(entry: dict[str, Any]) -> str | None:
    command, first, *_ = entries.command_in(entry)
    if not (os.path.isfile(command) and os.access(command, os.X_OK)):
        return f"runs {command}, which is no program"
    if os.path.isabs(first) and not os.path.isfile(first):
        return f"runs {first}, which is gone"
    home = entries.environment_in(entry).get("HERMESBRIDGE_HOME")
    if os.path.realpath(str(home)) != os.path.realpath(data_folder.path()):
        return f"leads to another data folder than {data_folder.path()}"
    return None


def _url_fault(entry: dict[str, Any], client: Client | None) -> str | None:
    if client is None or client.revoked:
        return "holds a token that no longer works"
    local, tunnel = tokens.local_url(), bridge_settings().tunnel_host
    origins = [local, local.replace("127.0.0.1", "localhost")]
    if client.remote and tunnel:
        origins.append(f"https://{tunnel}")
    paths = ["/mcp", f"/{entries.secret_in_url(entry)}/mcp"]
    if entry.get("url") not in [origin + path for origin in origins for path in paths]:
        return f"does not name the bridge's address, {local}/mcp"
    return None


@doctor.check("hermes_tools")
def gateway_has_the_bridge() -> Iterator[doctor.Finding]:
    """Check that the running gateway has the bridge's tools.

    The gateway keeps a relay for each server that answered. Older ones look only once, at their start.
    """
    for each in record.load().registrations:
        if each.target != "hermes":
            continue
        if nested.dig(_entry(each), "url"):
            down = "Hermes reaches the bridge by URL, and cannot start it."
            fix = f"Run `{program.NAME} runserver`."
            yield (
                doctor.ok("The bridge is up, for Hermes to call.")
                if data_folder.running_server()
                else doctor.warn(down, fix)
            )
            continue
        gateway = api.gateway_process(Path(each.file).parent)
        remedy = f"With the bridge running (`{program.NAME} runserver`), run `hermes gateway restart`."
        retries = features.installed().retries_mcp_servers
        if gateway is None:
            yield doctor.ok("Hermes's gateway is not running. It connects to the bridge when it starts.")
        elif (since := _relay_start(gateway)) is None and retries:
            yield doctor.warn("Hermes's gateway has not reached the bridge. It tries again within ten minutes.", remedy)
        elif since is None:
            yield doctor.fail("Hermes's gateway started without the bridge, and will not pick it up.", remedy)
        elif since - gateway.create_time() > DISCOVERY_SECONDS and not retries:
            yield doctor.warn(
                "The gateway reached the bridge late: unless by /reload-mcp, it may lack the tools.", remedy
            )
        else:
            yield doctor.ok("Hermes's gateway is connected to the bridge.")


def _relay_start(gateway: psutil.Process) -> float | None:
    starts = []
    for child in gateway.children(recursive=True):
        try:
            if entries.relay_client(child.cmdline()) == "hermes":
                starts.append(child.create_time())
        except psutil.Error:
            continue
    return min(starts, default=None)
