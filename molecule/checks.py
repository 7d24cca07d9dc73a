"""What `doctor` checks of Molecule."""

from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
from django.utils import timezone

from hermesbridge import doctor, hermes, home, program
from hermesbridge.connecting.targets import is_relay
from hermesbridge.doctor import Finding
from hermesbridge.formats.trees import dig
from hermesbridge.web.listeners import Address
from identity import installation
from molecule import callbacks, listener, outbox
from molecule.models import Delivery, MoleculeSettings, molecule_settings

MIN_SECRET_LENGTH = 16
RECENT = timedelta(days=1)

_POWERS = {
    "terminal": "the terminal",
    "code_execution": "code execution",
    "cronjob": "scheduled jobs",
    "file": "your files",
    "session_search": "everyone's past chats",
    "memory": "the memory tools (in Honcho, for any peer)",
    "kanban": "kanban cards (whose workers have the terminal)",
}
_USUAL = _POWERS.keys() - {"kanban"}
_BUNDLES = {"debugging": {"terminal", "file"}, "coding": _USUAL - {"cronjob"}, "hermes-webhook": set()}
_NOTES = {"USER.md": "user_profile_enabled", "MEMORY.md": "memory_enabled"}
_SET = f"{program.NAME} config set"


@doctor.check("molecule")
def molecule() -> Iterator[Finding]:
    settings = molecule_settings()
    if not settings.molecule_enabled:
        yield doctor.ok("Molecule is off.")
        return

    def findings(check: Callable[[MoleculeSettings], Finding]) -> Iterator[Finding]:
        yield check(settings)

    parts = {"listener": _listener, "secret": _secret, "profile": _profile, "callback": _callback, "outbox": _outbox}
    for name, check in parts.items():
        yield from doctor.run(name, partial(findings, check))


def _listener(settings: MoleculeSettings) -> Finding:
    address, server = listener.address(), home.running_server()
    if address is None:
        missing = "molecule_secret" if settings.is_exposed else "molecule_profile"
        return doctor.fail(f"It does not listen, since {missing} is empty.", f"Run `{_SET} {missing} VALUE`.")
    if server is None:
        return doctor.warn(f"The server is not running, so {address} is closed.", f"Run `{program.NAME} runserver`.")
    sockets = psutil.Process(server.pid).net_connections("tcp")
    held = any(each.status == psutil.CONN_LISTEN and each.laddr.port == address.port for each in sockets)
    if not held or address.port == server.port:
        return doctor.fail(
            f"The bridge cannot listen at {address}: the port is taken, or the address is not this machine's.",
            f"End what holds it (`{program.NAME} connect hermes` turns off the older adapter), "
            "or change molecule_port or molecule_host.",
        )
    near = Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host), address.port)
    try:
        httpx.get(f"http://{near}/a2a/health", timeout=doctor.WAIT_SECONDS, trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        detail = f"{address} is open, but its health check failed ({type(error).__name__})."
        return doctor.fail(detail, "See logs/server.log in the data folder, and restart the server.")
    return doctor.ok(f"It answers at {address}.")


def _secret(settings: MoleculeSettings) -> Finding:
    fix = f"Run `{_SET} molecule_secret SECRET`, and give the runtime the same as MOLECULE_A2A_PLATFORM_SHARED_SECRET."
    if settings.is_exposed:
        return doctor.fail("molecule_host is not loopback, and there is no secret.", fix)
    if not settings.molecule_secret:
        return doctor.warn("There is no secret, so any program on this machine can give Hermes a task.", fix)
    if len(settings.molecule_secret) < MIN_SECRET_LENGTH:
        return doctor.warn(f"The secret is under {MIN_SECRET_LENGTH} characters, so it may be guessed.", fix)
    return doctor.ok("A secret is set.")


def _profile(settings: MoleculeSettings) -> Finding:
    name = settings.molecule_profile
    if (folder := hermes.home_of(name)) is None:
        fix = f"Make it with `hermes profile create {name or 'NAME'}`, or run `{_SET} molecule_profile NAME`."
        return doctor.fail(f"Hermes has no profile {name!r}.", fix)
    if not hermes.serves(name):
        fix = "Run `hermes config set gateway.multiplex_profiles true`, then `hermes gateway restart`."
        return doctor.fail(f"The gateway cannot serve profile {name}: multiplexing is off.", fix)
    config = hermes.config(folder)
    # A gateway loads the plugins of its own home, for every profile that it serves.
    if dig(config, "memory", "provider") == "honcho" and (fault := installation.fault_in(hermes.home())):
        detail = f"The identity plugin {fault}, so Honcho may take a peer for you."
        return doctor.fail(detail, f"Run `{program.NAME} connect hermes`, then `hermes gateway restart`.")
    if powers := [*_powers(config), *_notes(config, folder)]:
        return doctor.warn(
            f"Profile {name} gives a peer's message {', '.join(powers)}.",
            f"Give Molecule a profile of its own, with `platform_toolsets: {{api_server: [web, todo, no_mcp]}}` "
            f"in its config.yaml. This one's is {folder / 'config.yaml'}.",
        )
    return doctor.ok(f"Profile {name} has neither the terminal nor past chats.")


def _powers(config: Mapping[str, Any]) -> list[str]:
    """As Hermes works out the toolsets of a turn on its API: all of them, unless the profile lists its own."""
    listed, disabled = (
        dig(config, *keys) for keys in (("platform_toolsets", "api_server"), ("agent", "disabled_toolsets"))
    )
    granted: set[str] = set()
    for name in map(str, listed if isinstance(listed, list) else ["all"]):
        everything = name in ("all", "*") or name.startswith("hermes-")
        granted.update(_BUNDLES.get(name, _USUAL if everything else [name]))
    table = config.get("mcp_servers")
    servers = {
        name: entry
        for name, entry in (table.items() if isinstance(table, dict) else ())
        if dig(entry, "enabled") is not False and "no_mcp" not in granted
    }
    # A list that names no MCP server gets them all.
    if not granted & servers.keys():
        granted |= servers.keys()
    granted -= set(map(str, disabled if isinstance(disabled, list) else []))
    known = _POWERS | {name: f"the bridge's own tools ({name})" for name, entry in servers.items() if is_relay(entry)}
    return [words for toolset, words in known.items() if toolset in granted]


def _notes(config: Mapping[str, Any], folder: Path) -> Iterator[str]:
    """Hermes puts these in every system prompt, whoever is asking and whatever the toolsets."""
    for name, switch in _NOTES.items():
        file = folder / "memories" / name
        if dig(config, "memory", switch) is not False and file.is_file() and file.stat().st_size:
            yield f"the notes in memories/{name}"


def _callback(settings: MoleculeSettings) -> Finding:
    if not settings.molecule_callback_url:
        return doctor.ok("There is no default callback, so each chat must name its own.")
    callbacks.Policy().approve("")
    return doctor.ok("The default callback is allowed.")


def _outbox(_settings: MoleculeSettings) -> Finding:
    now, waiting = timezone.now(), outbox.waiting().defer("content").order_by("pk")
    recent = Delivery.objects.filter(last_attempt_at__gte=now - RECENT).defer("content")
    failed, stale = recent.filter(status=Delivery.Status.FAILED), recent.filter(status=Delivery.Status.STALE)
    see = "See Deliveries in the admin."
    if stuck := waiting.filter(queued_at__lt=now - outbox.RUNTIME_PATIENCE).first():
        detail = f"Replies are stuck: {waiting.count()} waiting, the oldest for over ten minutes. {stuck.last_error}"
        return doctor.fail(detail.strip(), f"Start the runtime and the bridge. {see}")
    if refused := failed.first():
        detail = f"Replies that failed in the last day: {failed.count()}. {refused.last_error}"
        return doctor.warn(detail, f"Mend the cause, then send them again. {see}")
    if retried := waiting.exclude(last_error="").first():
        detail = f"Replies being tried again: {waiting.count()}. {retried.last_error}"
        return doctor.warn(detail, f"Start the runtime. {see}")
    return doctor.ok(f"Replies waiting: {waiting.count()}. Stale in the last day: {stale.count()}.")
