"""Checks of identity: the plugin in each profile, the snapshot that it reads, and Honcho's risky settings."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hermesbridge import doctor, hermes
from hermesbridge.auth import clients
from hermesbridge.hermes import features
from hermesbridge.hermes_plugin import resolver
from hermesbridge.lib import program
from identity import honcho, installation, peers, snapshot
from identity.installation import CLIENT
from identity.models import Account, IdentitySettings, lookalike_of

_CONNECT = f"Run `{program.NAME} connect hermes`, then restart Hermes's gateway."


@doctor.check("plugin")
def plugin() -> Iterator[doctor.Finding]:
    if not snapshot.link() and not any(installation.folder(each).exists() for each in hermes.profiles().values()):
        if peers.load().peers:
            yield doctor.warn("Peers are set up, but Hermes does not have the plugin that uses them.", _CONNECT)
        else:
            yield doctor.ok("Identity is not in use.")
        return
    for name, profile_home in hermes.profiles().items():
        if fault := installation.fault_in(profile_home):
            fix = installation.isolation_remedy(profile_home) or _CONNECT
            yield doctor.fail(f"The plugin {fault} in profile {name}.", fix, name=name)
        else:
            yield doctor.ok(f"The plugin is installed and enabled in profile {name}.", name=name)


@doctor.check("identity")
def what_the_plugin_reads() -> Iterator[doctor.Finding]:
    if not installation.folder(hermes.root_home()).exists():
        return
    if not installation.points_here():
        yield doctor.fail("The plugin does not point to this installation and data folder.", _CONNECT)
    elif not snapshot.holds(peers.load()):
        fix = f"Make its folder writable, then run `{program.NAME} connect hermes` or start the bridge."
        yield doctor.fail(f"The snapshot {snapshot.path()} is missing, broken or out of date.", fix)
    elif not installation.client_works():
        yield doctor.warn(f"Client {CLIENT} is revoked or changed, so /identity may not work.", _CONNECT)
    else:
        yield doctor.ok("The snapshot is up to date, and the plugin's token is good for identity only.")


@doctor.check("account", Account, "user_id", "platform")
def account_of_a_client(account: Account) -> Iterator[doctor.Finding]:
    if account.platform == resolver.BRIDGE and clients.find(account.user_id) is None:
        detail = f"No client is named {account.user_id}, so this account maps nobody."
        yield doctor.warn(detail, f"Give a name that `{program.NAME} client list` shows.", name=account.user_id)


@doctor.check("fallback", IdentitySettings, "fallback_peer")
def fallback_peer(settings: IdentitySettings) -> Iterator[doctor.Finding]:
    """A peer of that look may have been made after the fallback was set."""
    if clash := lookalike_of(settings.fallback_peer):
        yield doctor.warn(clash.cause, clash.remedy)


@doctor.check("honcho")
def honcho_profiles() -> Iterator[doctor.Finding]:
    users = {profile: folder for profile, folder in hermes.profiles().items() if honcho.is_chosen(folder)}
    if not users:
        yield doctor.ok("No profile keeps its memory in Honcho.")
    for profile, folder in users.items():
        yield from doctor.run(profile, partial(_honcho_profile, profile, folder))


def _honcho_profile(profile: str, folder: Path) -> list[doctor.Finding]:
    file, settings = honcho.file_of(folder), honcho.settings(profile, folder)
    findings: list[doctor.Finding] = []
    if settings.get("enabled") is not False:
        findings += _why_off(profile, folder, settings)
        findings += [doctor.warn(detail, f"In {file}, {fix}.", name=key) for key, detail, fix in _risks(settings)]
    return findings or [doctor.ok(f"{file} has no risky setting.")]


def _why_off(profile: str, folder: Path, settings: dict[str, Any]) -> Iterator[doctor.Finding]:
    if honcho.lacks_provider(folder):
        option = "" if profile == "default" else f" -p {profile}"
        yield doctor.fail(
            f"Profile {profile} chooses Honcho, but its provider is not installed, so that memory is off.",
            f"Run `hermes{option} plugins install honcho`, then `hermes gateway restart`.",
            name="provider",
        )
    if settings.get("peerName"):
        return
    plugin_gives_one = peers.peer_of("", "") and not installation.fault_in(folder)
    if not plugin_gives_one and features.installed().needs_honcho_peer:
        yield doctor.fail(
            f"Nothing gives the terminal or the bridge's tasks a peer in profile {profile}, so Honcho is off for them.",
            f'Set "peerName" to your peer in {honcho.file_of(folder)}. Or map the terminal to it in the admin, '
            f"and run `{program.NAME} connect hermes`.",
            name="peer",
        )


def _risks(settings: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    installed = features.installed()
    if honcho.gives_notes_to_strangers(settings):
        yield (
            "sessionStrategy",
            "Hermes uploads your memories/USER.md into each empty Honcho session as that user's, a stranger's too.",
            honcho.PER_SESSION,
        )
    if (settings.get("writeFrequency") or "async") == "async" and not installed.keeps_memory_provider:
        yield "writeFrequency", "Each API turn leaves a thread behind in the gateway.", 'set "writeFrequency": "turn"'
    pin = "pinUserPeer" if "pinUserPeer" in settings else "pinPeerName"
    if settings.get(pin):
        yield pin, "Everyone whom the bridge does not map shares the one pinned peer's memory.", f'remove "{pin}"'
    if settings.get("peerName") and not installed.needs_honcho_peer:
        yield (
            "peerName",
            f"An API caller with no peer of its own reads and writes the memory of {settings['peerName']}.",
            'remove "peerName" once the terminal is mapped to your peer in the admin',
        )
    aliases = settings.get("userPeerAliases")
    if not isinstance(aliases, dict):
        return
    if qualified := [alias for alias in aliases if ":" in alias and alias[0] != "@"]:
        yield (
            "userPeerAliases",
            f"The alias {qualified[0]} never matches: Hermes compares bare ids.",
            "remove it, and map that account in the admin",
        )
