"""What `doctor` checks of Molecule."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial

import psutil
from django.utils import timezone

from a2a import backends
from a2a.gateway.client import GatewayApi, missing_key
from hermesbridge import doctor, hermes
from hermesbridge.doctor import Finding
from hermesbridge.hermes import features
from hermesbridge.lib import network, program
from hermesbridge.models import AuditRecord
from hermesbridge.storage import data_folder
from identity import installation
from molecule import callbacks, listener, outbox
from molecule.connect import OWN_HOME, REWRITTEN, is_the_runtimes_home
from molecule.models import Delivery, MoleculeSettings, molecule_settings

MIN_SECRET_LENGTH = 16
RECENT = timedelta(days=1)

_SET = f"{program.NAME} config set"


@doctor.check("molecule")
def molecule() -> Iterator[Finding]:
    settings = molecule_settings()
    if not settings.molecule_enabled:
        yield doctor.ok("Molecule is off.")
        return

    def findings(check: Callable[[MoleculeSettings], Finding]) -> Iterator[Finding]:
        yield check(settings)

    parts = {"listener": _listener, "secret": _secret, "gateway": _gateway, "callback": _callback, "outbox": _outbox}
    for name, check in parts.items():
        yield from doctor.run(name, partial(findings, check))
    if is_the_runtimes_home():
        yield doctor.warn(REWRITTEN, OWN_HOME, name="home")


def _listener(settings: MoleculeSettings) -> Finding:
    address, server = listener.address(), data_folder.running_server()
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
    if doctor.probe(f"{network.url_of_listener(*address)}/a2a/health") != (200, {"ok": True}):
        detail = f"{address} is open, but its health check failed."
        return doctor.fail(detail, "See logs/server.log in the data folder, and restart the server.")
    return doctor.ok(f"It answers at {address}.")


def _gateway(settings: MoleculeSettings) -> Finding:
    """Ask as a message would: by the gateway's API, as the chosen profile and with its key."""
    name = settings.molecule_profile
    backends.probe(backends.named("runs"), doctor.WAIT_SECONDS)
    backends.call_within(GatewayApi(name).require_profile, doctor.WAIT_SECONDS)
    return doctor.ok(f"Hermes's gateway answers as profile {name}.")


def _secret(settings: MoleculeSettings) -> Finding:
    fix = f"Run `{_SET} molecule_secret SECRET`, and give the runtime the same as MOLECULE_A2A_PLATFORM_SHARED_SECRET."
    if settings.is_exposed:
        return doctor.fail("molecule_host is not loopback, and there is no secret.", fix)
    if not settings.molecule_secret:
        return doctor.warn("There is no secret, so any user of this machine can give Hermes a task.", fix)
    if _was_last_refused():
        return doctor.warn(
            "The latest message was refused for its secret.",
            f"Give the runtime what `{program.NAME} config reveal molecule_secret` prints, as "
            "MOLECULE_A2A_PLATFORM_SHARED_SECRET.",
        )
    if len(settings.molecule_secret) < MIN_SECRET_LENGTH:
        return doctor.warn(f"The secret is under {MIN_SECRET_LENGTH} characters, so it may be guessed.", fix)
    return doctor.ok("A secret is set.")


def _was_last_refused() -> bool:
    latest = AuditRecord.objects.filter(tool=listener.ROUTE).first()
    if latest is None:
        return False
    return latest.outcome == "unauthorized" and latest.at > timezone.now() - RECENT


@doctor.check("molecule", MoleculeSettings, "molecule_profile", "molecule_enabled")
def profile(settings: MoleculeSettings) -> Iterator[Finding]:
    name = settings.molecule_profile
    if settings.molecule_enabled:
        yield replace(_profile(settings), name="profile")
    elif name and hermes.home_of(name) is None:
        yield doctor.note(f"Hermes has no profile {name}. `hermes profile create {name}` makes it.", name="profile")


def _profile(settings: MoleculeSettings) -> Finding:
    name = settings.molecule_profile
    if hermes.home_of(name) is None:
        fix = f"Make it with `hermes profile create {name or 'NAME'}`, or run `{_SET} molecule_profile NAME`."
        return doctor.fail(f"Hermes has no profile {name!r}.", fix)
    if not hermes.serves(name):
        fix = "Run `hermes config set gateway.multiplex_profiles true`, then `hermes gateway restart`."
        return doctor.fail(f"The gateway cannot serve profile {name}: multiplexing is off.", fix)
    # A gateway loads the plugins of its own home, for every profile that it serves.
    if fault := installation.fault_in(hermes.home()):
        connect = f"Run `{program.NAME} connect hermes`, then `hermes gateway restart`."
        detail = f"The plugin {fault}, and no peer is answered without it."
        return doctor.fail(detail, installation.isolation_remedy(hermes.home()) or connect)
    if name != "default" and features.installed().has_key_per_profile and not hermes.profile_key(name):
        return doctor.from_error(missing_key(name))
    return doctor.ok(f"Profile {name} answers peers, who get no files, no past chats and none of your notes.")


def _callback(settings: MoleculeSettings) -> Finding:
    if not settings.molecule_callback_url:
        return doctor.ok("There is no default callback, so each chat must name its own.")
    callbacks.CallbackPolicy().approve("")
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
        return doctor.warn(detail, f"Fix the cause, then send them again. {see}")
    if retried := waiting.exclude(last_error="").first():
        detail = f"Replies being tried again: {waiting.count()}. {retried.last_error}"
        return doctor.warn(detail, f"Start the runtime. {see}")
    return doctor.ok(f"Replies waiting: {waiting.count()}. Stale in the last day: {stale.count()}.")
